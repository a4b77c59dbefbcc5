"""The files around a rollout: its parent and forks, its lock and the display index.

They are found relative to the rollout, so repairing a copy never touches the user's own Codex folder.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from convdoctor.hostkit.host import folder_from
from convdoctor.model.records import Json, dig
from convdoctor.stores import forms
from convdoctor.stores.inputs import depends_on_more_than_files
from convdoctor.syntax.jsontext import try_loads

ROLLOUT_FOLDERS = ("sessions", "archived_sessions")

_THREAD_ID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_ENDINGS = (".jsonl", ".jsonl.zst")
_LONGEST_HEADER = 1 << 20


def is_thread_id(text: str) -> bool:
    return re.fullmatch(_THREAD_ID, text) is not None


def id_in_name(path: str) -> str | None:
    found = re.findall(_THREAD_ID, os.path.basename(path))
    return found[-1] if found else None


def home_of(path: str) -> Path | None:
    """Return the Codex folder that contains this rollout, if the rollout is in its usual place."""
    for form in (os.path.abspath, os.path.realpath):
        folder = Path(form(path)).parent
        if folder.name == "archived_sessions":
            return folder.parent
        if folder.parts[-4:-3] == ("sessions",) and "".join(folder.parts[-3:]).isdigit():
            return folder.parents[3]
    return None


def _rollouts_around(path: str) -> Iterator[str]:
    if home := home_of(path):
        for top in ROLLOUT_FOLDERS:
            for folder, _, names in os.walk(home / top):
                yield from _rollouts_among(folder, names)
    else:
        with suppress(OSError):
            yield from _rollouts_among(os.path.dirname(path), os.listdir(os.path.dirname(path) or "."))


def _rollouts_among(folder: str, names: list[str]) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(names) if name.endswith(_ENDINGS)]


def _header(path: str) -> Json:
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            plain = forms.is_plain(file.read(4))
            file.seek(0)
            head = file.readline(_LONGEST_HEADER) if plain else forms.decoded(file, _LONGEST_HEADER)[0]
            if plain and not head.strip():
                head = file.readline(_LONGEST_HEADER)
    except (OSError, ValueError):
        return None
    return dig(try_loads(head.partition(b"\n")[0].decode("utf-8", "replace").strip("\0\ufeff")), ("payload",))


def find_rollout(beside: str, thread: str) -> str | None:
    """Find the file that Codex would open for this thread. Copies may be renamed, so their headers are read too."""
    depends_on_more_than_files()
    home = home_of(beside)
    likely_folders = _likely_folders(home, thread) if home else []
    for folder in likely_folders:
        with suppress(OSError):
            if found := _path_with_id(thread, _rollouts_among(str(folder), os.listdir(folder))):
                return found
    paths = list(_rollouts_around(beside))
    by_content = (path for path in paths if not home and dig(_header(path), ("id",)) == thread)
    return _path_with_id(thread, paths) or next(by_content, None)


def _path_with_id(thread: str, paths: list[str]) -> str | None:
    endings = tuple(thread + ending for ending in _ENDINGS)
    return next((path for path in paths if path.endswith(endings) and os.path.isfile(path)), None)


def _likely_folders(home: Path, thread: str) -> list[Path]:
    """List the folders for the date in the id and the days around it, to avoid a walk of the whole tree."""
    try:
        created = datetime.fromtimestamp(int(thread[:8] + thread[9:13], 16) / 1000, UTC)
        return [home / "sessions" / f"{created + timedelta(days):%Y/%m/%d}" for days in (0, -1, 1)]
    except (ValueError, OverflowError, OSError):
        return []


def forks_of(path: str, thread: str) -> list[str]:
    """List the rollouts whose history begins in this file."""
    names = [name for name in {thread, id_in_name(path)} if name and is_current(path, name)]
    return [other for other in _rollouts_around(path) if names and _parent_of(other) in names]


def is_current(path: str, thread: str) -> bool:
    """Tell whether this file is the thread's rollout, and not a copy next to it."""
    found = find_rollout(path, thread)
    return found is not None and os.path.realpath(found) == os.path.realpath(path)


def _parent_of(path: str) -> str | None:
    parent = dig(_header(path), ("history_base", "thread_id"))
    return parent if isinstance(parent, str) else None


def parents_beside(path: str) -> frozenset[str | None]:
    """Return the threads that have a fork in this file's folder."""
    depends_on_more_than_files()
    folder = os.path.dirname(os.path.abspath(path))
    return _parents_in(folder, os.stat(folder).st_mtime_ns)


@lru_cache(maxsize=1)
def _parents_in(folder: str, modified: int) -> frozenset[str | None]:
    """Read the headers in a folder. `modified` is only there to invalidate the cache."""
    return frozenset(map(_parent_of, _rollouts_around(os.path.join(folder, "any"))))


def lock_file(path: str, thread: str) -> Path | None:
    """Return the thread's lock file. A copy has none, and neither has a version that takes no locks."""
    home = home_of(path)
    if home and is_thread_id(thread) and (home / "thread-writer-locks").is_dir():
        return home / "thread-writer-locks" / f"{thread}.lock"
    return None


def index_files(path: str) -> list[Path]:
    """List the display indexes of this rollout's Codex folder. The number in a name is the schema's version."""
    home = home_of(path)
    if home is None:
        return []
    folders = [home, _configured_index_folder(home)]
    if home.resolve() == folder_from("CODEX_HOME", ".codex").resolve() and os.environ.get("CODEX_SQLITE_HOME"):
        folders.append(folder_from("CODEX_SQLITE_HOME"))
    return sorted({file.resolve() for folder in folders if folder for file in folder.glob("thread_history_*.sqlite")})


def _configured_index_folder(home: Path) -> Path | None:
    """Read `sqlite_home`, but only for the Codex folder in use. In a copy it points at the original's index."""
    import tomllib

    try:
        folder = tomllib.loads((home / "config.toml").read_text(encoding="utf-8")).get("sqlite_home")
    except (OSError, ValueError):
        return None
    in_use = home.resolve() == folder_from("CODEX_HOME", ".codex").resolve()
    return home / os.path.expanduser(folder) if isinstance(folder, str) and in_use else None
