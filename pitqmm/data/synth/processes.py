"""Running an external encoder so that neither it nor its temporary files outlive this process."""

import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

from pitqmm.common.errors import PitqmmError
from pitqmm.data.synth import watchdog


@dataclass(frozen=True)
class Workspace:
    """A temporary directory, and the pipe to the watchdog process that deletes it if this process is killed."""

    directory: Path
    watchdog_pipe: IO[bytes]

    def run_command(self, command: Sequence[str], timeout: float) -> tuple[int, str]:
        """Return the exit status, and stdout and stderr together. Raise after `timeout` seconds."""
        log_path = self.directory / "log.txt"
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )
        try:
            self.watchdog_pipe.write(b"%d\n" % process.pid)
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise PitqmmError(f"{command[0]} took over {timeout:g} s and was stopped; raise --time-limit") from None
        finally:
            if process.returncode is None:
                watchdog.kill_process_group(process.pid)
                process.wait()
            self.watchdog_pipe.write(b"0\n")
        return status, log_path.read_text(errors="replace")

    def run_encoder(self, command: Sequence[str], timeout: float) -> str:
        """Return the encoder's output, or raise if it fails.

        V-PCC's encoder exits with 0 when its video encoder fails, so a line that starts with "error" is a failure too.
        """
        status, output = self.run_command(command, timeout)
        lines = output.strip().splitlines()
        errors = [line for line in lines if re.match(r"\s*(command line )?error\b", line, re.IGNORECASE)]
        if status or errors:
            message = (errors or lines[-1:] or ["nothing"])[0].strip()
            raise PitqmmError(
                f"{command[0]} failed, with status {status}, and said: {message}; check its release and options"
            )
        return output


@contextmanager
def create_workspace() -> Iterator[Workspace]:
    """Yield a workspace that is deleted on exit from the block, or when this process dies."""
    temporary_directory = tempfile.TemporaryDirectory(prefix="pitqmm")
    command = [sys.executable, "-I", "-S", watchdog.__file__, temporary_directory.name]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin
        with temporary_directory:
            yield Workspace(Path(temporary_directory.name), process.stdin)
        process.kill()


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise SystemExit(128 + signal), so that cleanup is complete when the process exits.

    A signal that is ignored, as under nohup, or that already has a handler, is left as it is.
    """

    def raise_exit(signal_number: int, _frame: object) -> NoReturn:
        raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    candidates = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main_thread and hasattr(signal, name)]
    handled_signals = [candidate for candidate in candidates if signal.getsignal(candidate) == signal.SIG_DFL]
    for handled_signal in handled_signals:
        signal.signal(handled_signal, raise_exit)
    try:
        yield
    finally:
        for handled_signal in handled_signals:
            signal.signal(handled_signal, signal.SIG_DFL)
