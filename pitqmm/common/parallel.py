"""Ordered maps that work a bounded distance ahead of their consumer, so that memory stays flat."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

from pitqmm.common.errors import PitqmmError


def cores() -> int:
    """The cores that this process may use, which under SLURM are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R, None, None]:
    return _map(ThreadPoolExecutor(workers), function, items, ahead=workers + 1)


def map_in_processes[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[R, None, None]:
    """`function` must be importable. The workers leave Ctrl-C to their parent, and end when it ends."""
    if workers == 1:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from _map(pool, function, items, ahead=4 * workers)
    except BrokenExecutor:
        raise PitqmmError("a worker process died, most often for lack of memory; try fewer --workers") from None


def _map[T, R](pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[R, None, None]:
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
