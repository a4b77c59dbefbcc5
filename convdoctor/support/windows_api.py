"""The Windows calls that the standard library lacks. Only `system` imports this module."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import wintypes
from pathlib import Path

assert sys.platform == "win32"

_READ_DATA = 0x1
_READ_ATTRIBUTES = 0x80
_DELETE = 0x10000
_SHARE_READ = 0x1
_SHARE_WRITE = 0x2
_SHARE_DELETE = 0x4
_OPEN_EXISTING = 3
_ERROR_SHARING_VIOLATION = 32
_FILE_PROCESS_IDS_USING_FILE_INFORMATION = 47
_DACL_SECURITY_INFORMATION = 0x4
_LARGEST_SECURITY_DESCRIPTOR = 1 << 17

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateFileW.restype = wintypes.HANDLE


class _ProcessIds(ctypes.Structure):
    _fields_ = (("count", wintypes.ULONG), ("pids", ctypes.c_size_t * 1024))


@contextmanager
def _opened(path: str | Path, access: int, sharing: int) -> Iterator[wintypes.HANDLE]:
    handle = wintypes.HANDLE(_kernel32.CreateFileW(str(path), access, sharing, None, _OPEN_EXISTING, 0, None))
    if handle.value == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    try:
        yield handle
    finally:
        _kernel32.CloseHandle(handle)


def has_writer(path: str | Path) -> bool:
    """Tell whether anyone has the file open for writing, by trying to open it without sharing write access."""
    return _is_refused(path, _READ_DATA, _SHARE_READ | _SHARE_DELETE)


def is_held_in_place(path: Path) -> bool:
    """Tell whether a process has the file open without letting others delete or rename it."""
    return _is_refused(path, _DELETE, _SHARE_READ | _SHARE_WRITE | _SHARE_DELETE)


def _is_refused(path: str | Path, access: int, sharing: int) -> bool:
    try:
        with _opened(path, access, sharing):
            return False
    except OSError as error:
        if error.winerror != _ERROR_SHARING_VIOLATION:
            raise
        return True


def pids_using(path: str | Path) -> list[int]:
    """Return the processes that have the file open, this one among them. Empty where the file system does not tell."""
    found, status = _ProcessIds(), (ctypes.c_size_t * 2)()
    with _opened(path, _READ_ATTRIBUTES, _SHARE_READ | _SHARE_WRITE | _SHARE_DELETE) as handle:
        failed = ctypes.WinDLL("ntdll").NtQueryInformationFile(
            handle, status, ctypes.byref(found), ctypes.sizeof(found), _FILE_PROCESS_IDS_USING_FILE_INFORMATION
        )
    return [] if failed else list(found.pids[: found.count])


def copy_access_list(source: Path, target: Path) -> None:
    advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
    descriptor, needed = ctypes.create_string_buffer(_LARGEST_SECURITY_DESCRIPTOR), ctypes.byref(wintypes.DWORD())
    if not (
        advapi32.GetFileSecurityW(str(source), _DACL_SECURITY_INFORMATION, descriptor, len(descriptor), needed)
        and advapi32.SetFileSecurityW(str(target), _DACL_SECURITY_INFORMATION, descriptor)
    ):
        raise ctypes.WinError(ctypes.get_last_error())
