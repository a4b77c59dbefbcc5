"""Loaded by every Python that `.ci/without-proc` starts. It takes away what Linux has and macOS lacks."""

import errno
import fcntl
import multiprocessing
import os
import sys
from importlib.machinery import PathFinder

multiprocessing.set_start_method("spawn")


def without_leases(descriptor, command, *arguments, real=fcntl.fcntl):
    if command == fcntl.F_SETLEASE:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    return real(descriptor, command, *arguments)


class PsutilFinder:
    """Points psutil at the moved /proc once it is imported, since a test checks that a scan does not import it."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "psutil":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_point(module):
            load(module)
            module.PROCFS_PATH = os.environ["MOVED_PROC"]

        spec.loader.exec_module = load_and_point
        return spec


if "PROCESS_LIST_HIDDEN" not in os.environ:
    fcntl.fcntl = without_leases
    sys.meta_path.insert(0, PsutilFinder)
