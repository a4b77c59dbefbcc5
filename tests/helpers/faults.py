"""Faults beneath the file interface, so that the code under test is the code that ships."""

import errno
import multiprocessing
import os
import signal
from contextlib import ExitStack, contextmanager
from unittest import mock

from convdoctor.stores.postgres_writer import PostgresWriter
from convdoctor.stores.sqlite_writer import SqliteWriter

CALLS = ("write", "fsync", "replace", "mkdir", "unlink", "chmod", "utime")
KILL = 9
"""SIGKILL. Windows has no name for it, but ends the process as abruptly, with that exit status."""


@contextmanager
def before_each_step(action):
    """Calls `action(name, arguments)` ahead of every write, sync, rename and SQL statement of a run."""

    def hooked(name, real):
        def call(*arguments, **keywords):
            if not busy:
                busy.append(name)
                try:
                    action(name, arguments)
                finally:
                    busy.clear()
            return real(*arguments, **keywords)

        return call

    busy = []
    with ExitStack() as patches:
        for name in CALLS:
            patches.enter_context(mock.patch.object(os, name, hooked(name, getattr(os, name))))
        for writer in (SqliteWriter, PostgresWriter):
            patches.enter_context(mock.patch.object(writer, "_execute", hooked("sql", writer._execute)))
        yield


@contextmanager
def at_step(number, action, kinds=None):
    """Yields a list that holds the step's name once `action` has been called there. Only `kinds` count, if given."""
    steps, reached = [], []

    def count(name, _):
        if kinds and name not in kinds:
            return
        steps.append(name)
        if len(steps) == number:
            reached.append(name)
            action()

    with before_each_step(count):
        yield reached


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def killed_at_step(number, job, kinds=None):
    """Runs `job`, which must pickle, in a process that is killed outright at that step. False if it had fewer steps."""
    context = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    child = context.Process(target=_run_until_killed, args=(number, job, kinds))
    child.start()
    child.join()
    assert child.exitcode in (0, KILL, -KILL)
    return child.exitcode != 0


def _run_until_killed(number, job, kinds):
    with at_step(number, lambda: os.kill(os.getpid(), KILL), kinds):
        job()
