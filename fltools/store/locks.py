"""Let one process at a time work on a key."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

QUIET_SECONDS = 60.0


@contextmanager
def holding(lock: BaseFileLock) -> Iterator[None]:
    """Wait for a lock, and say what for if that takes long."""
    try:
        lock.acquire(timeout=QUIET_SECONDS)
    except Timeout:
        print(
            f"Waiting for the process that holds {lock.lock_file}. If it has ended, or its "
            "machine is down, delete that file.",
            file=sys.stderr,
            flush=True,
        )
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def exclusively(lock: Path) -> Iterator[None]:
    """Wait for ``lock``, which a killed process gives up at once.

    Locks only save work, since writes are atomic. So a folder that cannot hold one is no error.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            # A soft lock is a file, which would outlive a job that is killed on another machine.
            stack.enter_context(holding(FileLock(lock, fallback_to_soft=False)))
        yield
