"""What the user can tell us about a store, where detection would otherwise decide."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any


class ExactId(str):
    """A conversation's whole id. Unlike a plain string, it is never taken for the start of another id."""

    __slots__ = ()


_SHORTEST_NUMERIC_PREFIX = 8


def is_prefix_of(prefix: str, id: str) -> bool:
    """Tell whether `prefix` can stand for `id`. `chat-3` does not stand for `chat-30`, which is another number."""
    if prefix == id:
        return True
    if isinstance(prefix, ExactId) or not id.startswith(prefix):
        return False
    last_digits = len(prefix) - len(prefix.rstrip("0123456789"))
    return not (0 < last_digits < _SHORTEST_NUMERIC_PREFIX and id[len(prefix) :].isdecimal())


def without_padding(name: str) -> str:
    """Strip the spaces that programs such as psql print around an id. Use this only if no id has them."""
    return ExactId(name.strip()) if isinstance(name, ExactId) else name


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """Most fields are the command-line option of the same name."""

    host: str | None = None
    host_version: str | None = None
    provider: str | None = None
    model: str | None = None
    dialect: str | None = None
    conversation: str | Sequence[str] | None = None
    """Ids, or unique prefixes of ids. An `ExactId` only matches itself."""
    window: int | None = None
    tools: Sequence[Any] | None = None
    """The tools on offer, in any dialect."""
    table: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    layout: str | os.PathLike[str] | None = None
    """The file that describes the store."""
    layout_text: str | None = None
    """Such a file's content, as a journal has kept it."""
    at_rest: float = 15 * 60
    """Seconds without a new record, after which a last turn is taken to have stopped."""
    since: datetime | None = None
    """Only conversations updated since this time are checked. A host may leave the others out of its query."""
    error: str | None = None
    """A provider's rejection, as the user pasted it."""
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    unsent: bool = False
    """Whether hosts also decode the messages that they would not send, into `About.unsent`."""
    fingerprints: bool = True
    """Whether a scan gives each finding a fingerprint."""
    pass_over: bool = False
    """Named files are treated like those found in a folder, and finding no store is no failure."""
    removal_asked: bool = False
    """The user asked for records to be taken out, so a row may be deleted from a table of no known host."""
    config: str | os.PathLike[str] | None = None
    """The configuration file to use, in place of the one that lies above a store."""
    config_file: str | None = None
    """The configuration file that was applied."""
    configured: frozenset[str] = frozenset()
    """The names of the options whose values came from `config_file`, not from the user."""
    root: str = ""
    """The folder that the patterns of `exclude` and `per_path_ignores` are relative to."""
    exclude: Sequence[str] = ()
    also_exclude: Sequence[str] = ()
    """The patterns of `--exclude`. They are relative to the current folder."""
    per_path_ignores: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def conversations(self) -> Sequence[str]:
        return [self.conversation] if isinstance(self.conversation, str) else self.conversation or ()

    @property
    def has_layout(self) -> bool:
        return bool(self.layout or self.layout_text)

    def excludes(self, path: str) -> bool:
        if any(
            _matches(path, pattern, os.getcwd())
            for given in self.also_exclude
            for pattern in {given, *given.split(",")}
            if pattern
        ):
            return True
        return any(_matches(path, pattern, self.root) for pattern in self.exclude)

    def for_path(self, path: str) -> Options:
        more = [
            rule for key, rules in self.per_path_ignores.items() if _matches(path, key, self.root) for rule in rules
        ]
        return replace(self, ignore=(*self.ignore, *more)) if more else self


def _matches(path: str, pattern: str, root: str) -> bool:
    """Match a path or one of its folders. A pattern without a slash matches a name at any depth."""
    if os.path.isabs(pattern):
        glob = os.path.normpath(pattern)
        if any(fnmatchcase(os.path.abspath(path), each) for each in (glob, os.path.join(glob, "*"))):
            return True
    steps = os.path.abspath(path).removeprefix(os.path.join(root, "")).split(os.sep)
    pattern = pattern.removeprefix("./").rstrip("/")
    names = ["/".join(steps[:depth]) for depth in range(1, len(steps) + 1)] + ([] if "/" in pattern else steps)
    pattern = pattern.removeprefix("/")  # As in .gitignore, a leading slash can also mean the root.
    return any(fnmatchcase(name, glob) for name in names for glob in (pattern, pattern.replace("**/", "")))
