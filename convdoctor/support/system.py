"""Everything that differs between operating systems. No other module asks which one it runs on."""

from __future__ import annotations

import errno
import io
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from stat import S_IWGRP, S_IWOTH
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from subprocess import Popen

IS_WINDOWS = sys.platform == "win32"
IS_MACOS = sys.platform == "darwin"
SEES_LOCK_OWNERS = sys.platform == "linux" and os.path.exists("/proc/locks")
"""Whether `lock_owner` can answer. Elsewhere its None does not mean that the lock is free."""
KEEPS_START_TIMES = sys.platform != "linux"
"""Whether a process's start time is fixed. Linux counts it from the boot time, which moves when the clock is set."""
REPLACES_OPEN_FILES = not IS_WINDOWS
"""Whether a file can be renamed over while a process, this one included, has it open."""
O_BINARY: int = getattr(os, "O_BINARY", 0)
"""The flag without which `os.open` translates line endings on Windows."""
STAT_CHANGE_FIELDS = ("st_ino", "st_size", "st_mtime_ns", *(() if IS_WINDOWS else ("st_ctime_ns",)))
"""What shows that a file has changed. On Windows, `stat` and `fstat` can disagree about what `st_ctime` means."""

_COPYFILE_ACL = 0x1
_COPYFILE_XATTR = 0x4
_MACOS_PATH_MAX = 1024

LockKind: TypeAlias = Literal["flock", "lockf"]
"""The two kinds do not see each other on Linux, so a host's lock must be taken as the host takes it."""


def try_lock(descriptor: int, kind: LockKind) -> bool:
    """Take an exclusive advisory lock without waiting, and say whether it was free."""
    # Not portalocker: it takes 55 ms to import, in every repair, and would replace only these two calls.
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            (fcntl.flock if kind == "flock" else fcntl.lockf)(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno != errno.EBADF:  # NFS locks only a descriptor that may write, and ours only reads
            raise
    return True


def lock_owner(path: Path, offset: int) -> int | None:
    """Return the pid of another process that has locked this byte of the file. It is 0 or less if the pid is hidden.

    The file is not opened, because closing it would drop this process's own locks on it, including a host's.
    """
    try:
        inode, table = path.stat().st_ino, Path("/proc/locks").read_text(encoding="ascii")
    except OSError:
        return None
    for fields in map(str.split, table.splitlines()):
        pid, file, start, end = fields[-4:]
        covered = int(start) <= offset and (end == "EOF" or offset <= int(end))
        if file.endswith(f":{inode}") and covered and int(pid) != os.getpid():
            return int(pid)
    return None


def pids_with_open(paths: Collection[str | Path], writers_only: bool) -> Iterator[int]:
    """Yield the processes that can be seen to have one of these files open. Only Linux tells readers from writers."""
    if sys.platform == "win32":  # there, psutil's `open_files` is slow, and can hang or crash
        from convdoctor.support.windows_api import pids_using

        for path in paths:
            with suppress(OSError):
                yield from pids_using(path)
    else:
        import psutil

        wanted = {real_path(path) for path in paths}
        with suppress(OSError, IndexError):  # psutil raises these where a sandbox hides the list of processes
            for process in psutil.process_iter():
                with suppress(psutil.Error, OSError):
                    modes = [getattr(file, "mode", "") for file in process.open_files() if file.path in wanted]
                    if any(not writers_only or mode != "r" for mode in modes):
                        yield process.pid


class Program(NamedTuple):
    """A running process, with its working folder and the environment that it was started with."""

    pid: int
    folder: str
    environment: dict[str, str]


def running_programs(is_wanted: Callable[[list[str]], bool]) -> Iterator[Program]:
    """Find the processes whose command line is wanted. Those of other users and containers cannot be seen."""
    import psutil

    with suppress(OSError, IndexError):  # psutil raises these where a sandbox hides the list of processes
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if is_wanted(process.cmdline()):
                    yield Program(process.pid, process.cwd(), process.environ())


def is_pid_taken(pid: int) -> bool:
    """Tell whether the system answers to this pid, which it may do although it lists no processes."""
    if IS_WINDOWS:  # it lists them all, and signal 0 is Ctrl-C there
        return False
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


def is_open_for_writing(path: str | Path) -> bool | None:
    """Do what `has_writer` does, if that is possible without opening the file, which would drop SQLite's locks."""
    if sys.platform == "win32":
        from convdoctor.support import windows_api

        return windows_api.has_writer(path)
    return None


def is_held_in_place(path: Path) -> bool:
    """Tell whether a process, be it only a reader, keeps the file from being replaced or removed."""
    if sys.platform == "win32":
        from convdoctor.support import windows_api

        return windows_api.is_held_in_place(path)
    return False


def has_writer(file: io.FileIO) -> bool | None:
    """Tell whether any process at all has this file open for writing. None where the system cannot tell.

    Linux grants a read lease only while there is no writer. `file` must be read-only.
    """
    if sys.platform != "linux":
        return is_open_for_writing(str(file.name))
    import fcntl

    descriptor = file.fileno()
    try:
        # An opener in the next instant would have the kernel send SIGIO, which kills. SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def write_without_waiting(descriptor: int, line: bytes) -> None:
    """Raises `BlockingIOError` if a pipe or a socket is full. Windows cannot tell that, so it waits."""
    if sys.platform != "win32":
        import select

        waiting = select.poll()
        waiting.register(descriptor, select.POLLOUT)
        if not waiting.poll(0):
            raise BlockingIOError(errno.EAGAIN, "its reader has stalled")
    os.write(descriptor, line)


def sync(descriptor: int) -> None:
    """Flush a file to the storage medium."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system supports it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    """Make the creation, renaming and removal of a folder's entries durable."""
    if IS_WINDOWS:  # it cannot open a folder, and journals its renames
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def copy_owner(like: os.stat_result, descriptor: int) -> None:
    """Give an open file the owner and group of `like`. Failing is better than locking a host out of its file."""
    own = os.fstat(descriptor)
    if sys.platform != "win32" and (own.st_uid, own.st_gid) != (like.st_uid, like.st_gid):
        os.fchown(descriptor, like.st_uid, like.st_gid)


def copy_extended_attributes(source: Path, target: Path) -> None:
    """Copy the extended attributes, which carry access lists and security labels."""
    if sys.platform == "linux":
        with suppress(OSError):  # not every file system has them, and not every user may set them
            for name in os.listxattr(source):
                os.setxattr(target, name, os.getxattr(source, name))
    elif sys.platform == "darwin":
        import ctypes

        ctypes.CDLL(None).copyfile(bytes(source), bytes(target), None, _COPYFILE_ACL | _COPYFILE_XATTR)
    elif sys.platform == "win32":
        from convdoctor.support.windows_api import copy_access_list

        with suppress(OSError):
            copy_access_list(source, target)


def real_path(path: str | Path) -> str:
    """Resolve links. If the file system ignores case, also use its own spelling of the path."""
    resolved = os.path.realpath(path)
    if sys.platform == "darwin":  # Python's keeps the case that it is given, and the C library's does not
        import ctypes

        spelled = ctypes.create_string_buffer(_MACOS_PATH_MAX)
        realpath = ctypes.CDLL(None).realpath
        realpath.restype = ctypes.c_void_p
        if realpath(os.fsencode(resolved), spelled):
            return os.fsdecode(spelled.value)
    return resolved


def path_from_url(path: str) -> str:
    """Convert the path of a `file:` URL, which has a slash before a drive letter."""
    return re.sub(r"^/(?=[A-Za-z]:)", "", path) if IS_WINDOWS else path


def is_owned_by_user(path: Path) -> bool:
    """Tell whether the file belongs to the user who runs this process.

    Never on Windows, whose `stat` names no owner.
    """
    return sys.platform != "win32" and path.stat().st_uid == os.getuid()


def others_may_write(path: Path) -> bool:
    """Tell whether a user whose processes we cannot see may write the file. Windows replaces no open file anyway."""
    stat = os.stat(path)
    if sys.platform == "win32" or os.geteuid() == 0:
        return False
    return stat.st_uid != os.geteuid() or bool(stat.st_mode & (S_IWGRP | S_IWOTH))


def process_start_ticks(pid: int) -> str | None:
    """Return when the process started, in clock ticks since boot, as Linux prints it. It tells a reused pid apart."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    except (OSError, IndexError):
        return None


def raise_open_file_limit() -> None:
    """Raise the soft limit to the hard one. Shells start with 1,024 or 256, and a connection takes two."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and refuses more than its OPEN_MAX.
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def available_cores() -> int:
    """Return the processor cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prepare_output() -> None:
    """Make any text printable. Windows would give a pipe or a file a legacy code page, which lacks most characters."""
    encoding = "utf-8" if IS_WINDOWS and not os.environ.get("PYTHONIOENCODING") else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def expand_paths(words: list[str], text_options: Collection[str]) -> list[str]:
    """Expand `~`, `*` and `?` where the shell leaves that to the program, but not in the values of `text_options`."""
    if not IS_WINDOWS:
        return words
    from glob import glob

    expanded = []
    for before, word in pairwise(["", *words]):
        if before in text_options or word.startswith("-") or "://" in word:
            expanded.append(word)
            continue
        path = os.path.expanduser(word) if re.match(r"~($|[/\\])", word) else word
        found = glob(path.replace("[", "[[]"), recursive=True) if "*" in path or "?" in path else []
        expanded += sorted(found) or [path]
    return expanded


def split_command(command: str) -> list[str]:
    """Return the words of a command in an environment variable. Raises ValueError for an unclosed quote."""
    if not IS_WINDOWS:
        return shlex.split(command)
    return [word[1:-1] if word[0] in "'\"" else word for word in shlex.split(command, posix=False)]


def shell_quote(word: str, escape: bool = False) -> str:
    """Quote a word for a POSIX shell or PowerShell. With `escape`, spell out unprintable characters."""
    if IS_WINDOWS:
        return _powershell_quote(word, escape)
    if not escape:
        return shlex.quote(word)
    raw = word.encode("utf-8", "replace") if re.search("[\ud800-\udc7f\udd00-\udfff]", word) else os.fsencode(word)
    return "$'" + "".join(chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}" for b in raw) + "'"


def _powershell_quote(word: str, escape: bool) -> str:
    """Quote for PowerShell, which treats typographic quotes as plain ones, and splits a bare `-a.b` in two."""
    if escape:
        spelled = (c if c.isprintable() or ord(c) > 0xFFFF else f"$([char]{ord(c):#x})" for c in word)
        return '"' + "".join(f"`{c}" if c in set('`$"“”„') else c for c in spelled) + '"'
    if re.fullmatch(r"--?[\w-]*|[\w./\\][\w./\\:=-]*", word):
        return word
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"


def passable_text(text: str) -> str:
    """On Windows, replace double quotes with single ones, because PowerShell 5.1 breaks an argument at them."""
    return text.replace('"', "'") if IS_WINDOWS else text


def command_in_folder(folder_word: str, command: str) -> str:
    """Build a command line that changes folder first.

    Windows PowerShell 5.1 has no `&&`, and its `cd` takes wildcards.
    """
    if not IS_WINDOWS:
        return f"cd {folder_word} && {command}"
    return f"cd {'-LiteralPath ' if re.search('[][`]', folder_word) else ''}{folder_word}; {command}"


def process_arguments(words: list[str]) -> list[str] | str:
    """Return what `Popen` needs so that the program gets exactly these words. Raises ValueError if it cannot get them.

    npm installs programs on Windows as `.cmd` files, whose arguments cmd.exe reads: it would obey `&` and `%NAME%`.
    """
    if not IS_WINDOWS or not words[0].lower().endswith((".cmd", ".bat")):
        return words
    if any("\n" in word or "\r" in word for word in words):
        raise ValueError("is a batch file, to which Windows cannot pass an argument with a line break")
    shell = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(_batch_quote, words))}"'


def _batch_quote(word: str) -> str:
    """Quote for cmd.exe.

    Doubling keeps a quote inside the string, and an empty slice of %cd% keeps `%` from expanding.
    """
    if re.fullmatch(r"[\w./\\:@+-]+", word):
        return word
    word = re.sub(r'\\+(?="|$)', r"\g<0>\g<0>", word)
    return '"' + word.replace('"', '""').replace("%", "%%cd:~,%") + '"'


def gets_keyboard_signals() -> bool:
    """Tell whether Ctrl-C at the terminal signals this process, and with it the children in its group."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def wait_for_stop_or_exit(process: Popen[bytes]) -> int | None:
    """Wait for the child. Return its `returncode`, or None if it was only stopped."""
    if sys.platform == "win32":
        return process.wait()
    _, status = os.waitpid(process.pid, os.WUNTRACED)
    if not os.WIFSTOPPED(status):
        process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode


def send_signal(process: Popen[bytes], number: int) -> None:
    """Send a signal. `Popen.send_signal` would poll first, and so take the status away from `wait_for_stop_or_exit`."""
    if process.returncode is None:
        with suppress(OSError):
            os.kill(process.pid, number)


def suspend_self(child: Popen[bytes]) -> None:
    """Stop as for Ctrl-Z. Once continued, continue the stopped child too."""
    if sys.platform != "win32":
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        send_signal(child, signal.SIGCONT)
