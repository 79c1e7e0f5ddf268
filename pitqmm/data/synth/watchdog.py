"""A script that cleans up after a parent process that exits without doing so, as on SIGKILL or `os._exit`.

Usage: watchdog.py DIRECTORY. Each line on stdin is the process ID of the running encoder, or 0 for none. At end of
file, which means that the parent has exited, it kills that encoder and deletes DIRECTORY.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def kill_process_group(process_id: int) -> None:
    """Kill a session leader and its children. On Windows, only the process itself."""
    with suppress(OSError):
        if os.name == "posix":
            os.killpg(process_id, signal.SIGKILL)
        else:
            os.kill(process_id, signal.SIGTERM)


if __name__ == "__main__":
    if encoder_id := [0, *map(int, sys.stdin)][-1]:
        kill_process_group(encoder_id)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
