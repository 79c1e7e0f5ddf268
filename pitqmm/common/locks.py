"""Locks that keep a second job out of an output directory.

A lock is an flock and a lease. The flock rejects a second job at once, but some file systems have none, and Lustre's
`localflock` grants one to each node. The lease is a marker file that its holder renews, which works across nodes.
"""

import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import guard_writes, writing

log = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def acquire_lock(lock_file: Path, error_message: str, wait: bool = False) -> Iterator[None]:
    """Hold a lock. If another job has it, `wait` for it, or fail with `error_message`.

    If another job takes the lock over, as it may while this one is suspended, this job's next write raises an error.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        with writing(lock_file.parent):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(lock_file, fallback_to_soft=False).acquire(timeout=-1 if wait else 0))
            except Timeout:
                raise PitqmmError(error_message) from None
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                lock_file.touch()  # the parts of a shard job find one another by their lock files
            stack.enter_context(_acquire_lease(lock_file, error_message, wait))
        yield


@contextmanager
def _acquire_lease(lock_file: Path, error_message: str, wait: bool) -> Iterator[None]:
    """A marker expires after `LEASE_SECONDS` without renewal, or at once if its process on this host has exited."""
    from filelock import SoftFileLease, Timeout

    marker = lock_file.with_name(f"{lock_file.name}.lease")
    lease = SoftFileLease(
        marker, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 6, thread_local=False
    )

    def describe_holder() -> str:
        return f"process {owner.pid} on {owner.hostname}" if (owner := lease.owner) else "another job"

    def check_lease() -> None:
        # The heartbeat reports a takeover only after two intervals, so the marker is read as well.
        if lease.compromise or not marker.exists() or ((owner := lease.owner) and owner.token != lease.token):
            cause = f"{describe_holder()} holds it now" if marker.exists() else "the marker was deleted"
            raise PitqmmError(
                f"{marker}: this job lost its lease ({cause}), so it writes nothing more; "
                "run the same command again once no other job uses this directory"
            )

    try:
        acquired = lease.acquire(timeout=0)
    except Timeout:
        if not wait:
            log.info(f"{marker}: waiting up to {LEASE_SECONDS:g} s to see whether {describe_holder()} is still running")
        try:
            acquired = lease.acquire(timeout=-1 if wait else 1.25 * LEASE_SECONDS, poll_interval=LEASE_SECONDS / 240)
        except Timeout:
            raise PitqmmError(f"{error_message} ({describe_holder()} keeps renewing the marker {marker})") from None
    with acquired, guard_writes(check_lease):
        yield
