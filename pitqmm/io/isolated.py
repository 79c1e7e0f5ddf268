"""Running a reader in a process of its own.

One wrong byte in a LAZ, Draco or OpenEXR file can make its native decoder take gigabytes of memory or run on and on.
In the caller's process that would end a whole batch; here it is an error about one file.
"""

import os
import pickle
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

from pitqmm.common.errors import PitqmmError
from pitqmm.io.faults import damaged
from pitqmm.io.part import Part, Wanted

# A floor, and a share for each byte of the file; both are far above what whole files need.
_SECONDS = (30, 5e-6)
_BYTES = (1 << 30, 2000)


def read_isolated(module: str, path: Path, wanted: Wanted) -> list[Part]:
    """What `read` of `module` returns or raises."""
    return call_isolated(module, "read", (path, wanted), path.stat().st_size)


def call_isolated(module: str, function: str, arguments: tuple[Any, ...], size: int) -> Any:
    """What `function` of `module` returns or raises. Time and memory limits grow with the input's `size` in bytes."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as child:
        assert child.stdin and child.stdout
        timer = threading.Timer(_SECONDS[0] + _SECONDS[1] * size, child.kill)
        timer.start()
        try:
            with child.stdin:
                pickle.dump((module, function, arguments, _BYTES[0] + _BYTES[1] * size), child.stdin)
            outcome = pickle.load(child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise damaged("its decoder crashed, ran out of memory or did not finish") from None
        finally:
            timer.cancel()
            child.kill()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve() -> None:
    module, function, arguments, memory = pickle.load(sys.stdin.buffer)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the reply
    try:
        reader = import_module(module)
        if sys.platform == "linux":
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
                resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        outcome = getattr(reader, function)(*arguments)
    except MemoryError:
        outcome = damaged("its decoder asked for more memory than is free, or than a file of its size can need")
    except (PitqmmError, OSError, ImportError) as error:
        outcome = error
    with replies:
        pickle.dump(outcome, replies, protocol=5)


if __name__ == "__main__":
    _serve()
