"""What tests must do differently from one operating system to another."""

import os
import shlex
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and "WINECONFIGDIR" in os.environ
NAMES_HOLDERS = not IS_WINE and "PROCESS_LIST_HIDDEN" not in os.environ
"""Whether the system tells which process has a file open."""

needs_posix_modes = pytest.mark.skipif(IS_WINDOWS, reason="needs POSIX modes and links")
needs_proc = pytest.mark.skipif(IS_WINDOWS or not os.path.exists("/proc/locks"), reason="needs /proc and file leases")


def set_home(monkeypatch, folder):
    """platformdirs asks Windows itself for the state folder, unless the last of these overrides it."""
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA", "APPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(folder))


def holder_named(process):
    """What a refusal says of a process that has the store open."""
    return f"pid {process.pid}" if NAMES_HOLDERS else "is in use by a process"


def words_of(command):
    """A printed command, as the shell that it is meant for splits it."""
    if IS_WINDOWS:
        lexer = shlex.shlex(command.replace("''", "\0"), posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        return [word.replace("\0", "'") for word in lexer]
    return shlex.split(command)
