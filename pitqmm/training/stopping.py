"""Graceful shutdown between steps, on a signal or when the launcher exits."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_STOPPED = 75
"""The exit status of a run that saved its state and can be resumed (EX_TEMPFAIL)."""
SHUTDOWN_TIMEOUT_SECONDS = 120
PARENT_PID_VARIABLE = "PITQMM_PARENT_PID"
"""Holds the process id of the `pitqmm` command that started the launcher, if there is one."""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Stopped(Exception):
    """A rank received a stop request, and all ranks have saved their state."""


@contextmanager
def handle_stop_requests() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM, SIGUSR1 or the launcher's exit sets. A second SIGINT raises immediately."""
    stop_event = threading.Event()

    def handle_signal(signal_number: int, frame: object) -> None:
        if signal_number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.write(2, b"\nStopping as soon as the state can be saved. Press Ctrl-C again to exit immediately.\n")
        stop_event.set()

    previous_handlers = {signal_number: signal.signal(signal_number, handle_signal) for signal_number in _STOP_SIGNALS}
    if "LOCAL_SIZE" in os.environ:
        threading.Thread(target=_monitor_launcher, args=(stop_event, _get_ancestor_pids()), daemon=True).start()
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _get_ancestor_pids() -> list[int]:
    """Return the process ids of the node launcher, the `deepspeed` command and, if there is one, `pitqmm`."""
    import psutil  # from the `train` extra, which importing this module must not require

    return [process.pid for process in psutil.Process().parents()[: 3 if PARENT_PID_VARIABLE in os.environ else 2]]


def _monitor_launcher(stop_event: threading.Event, initial_pids: list[int]) -> None:
    """Set `stop_event` when an ancestor exits, and terminate this process if it is still running after the timeout."""
    # An orphaned process is reparented, which changes its list of ancestors.
    while (
        _get_ancestor_pids() == initial_pids
        and int(os.environ.get(PARENT_PID_VARIABLE, initial_pids[0])) in initial_pids
    ):
        time.sleep(0.5)
    stop_event.set()
    time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
    print(
        f"error: the launcher exited, and the ranks did not save within {SHUTDOWN_TIMEOUT_SECONDS} s", file=sys.stderr
    )
    os._exit(1)
