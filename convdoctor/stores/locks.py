"""Advisory locks, and finding the processes that have a file open."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from convdoctor.support import system

UNNAMED = "a process that cannot be named"
_CLOCK_SLACK_SECONDS = 60


@contextmanager
def locked(path: Path, kind: system.LockKind = "flock", create: bool = True) -> Iterator[bool]:
    """Hold the lock on `path` if it is free, and say whether it was. A missing file that is not created is free.

    A file that was created for the purpose stays: removing it would let two processes lock different files.
    """
    try:
        descriptor = os.open(path, os.O_RDWR | system.O_BINARY | (os.O_CREAT if create else 0), 0o600)
    except FileNotFoundError:
        descriptor = None
    try:
        yield descriptor is None or system.try_lock(descriptor, kind)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def holders(paths: Collection[str | Path], writers_only: bool = False) -> list[str]:
    """Return the other processes that have one of these files open, each as `name (pid N)`.

    Only a hint: it misses other users' processes, other containers, and writers that open, append and close.
    """
    pids = dict.fromkeys(pid for pid in system.pids_with_open(paths, writers_only) if pid != os.getpid())
    return [name for pid in pids if (name := process_named(pid))]


def process_named(pid: int, pid_file: Path | None = None) -> str | None:
    """Return `name (pid N)` if such a process is running.

    One that is younger than the `pid_file` has only reused the pid.
    """
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE or (pid_file and _is_older(pid_file, process.create_time())):
            return None
        return f"{process.name()} (pid {pid})"
    except (ValueError, OverflowError, psutil.ZombieProcess):
        return None
    except psutil.NoSuchProcess:
        return f"pid {pid}" if system.is_pid_taken(pid) else None
    except (psutil.Error, OSError):
        return f"pid {pid}"


def _is_older(pid_file: Path, started: float) -> bool:
    return system.KEEPS_START_TIMES and pid_file.stat().st_mtime + _CLOCK_SLACK_SECONDS < started


def byte_range_holder(path: Path, offset: int) -> str | None:
    """Return the other process that has locked one byte of a file.

    Where the system does not tell, one that has it open.
    """
    if not system.SEES_LOCK_OWNERS:
        return next(iter(holders([path])), None) or _unnamed_writer(path) if path.exists() else None
    if (pid := system.lock_owner(path, offset)) is None:
        return None
    return (pid > 0 and process_named(pid)) or UNNAMED


def _unnamed_writer(path: Path) -> str | None:
    return UNNAMED if system.is_open_for_writing(path) else None
