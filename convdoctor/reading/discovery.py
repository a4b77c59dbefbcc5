"""Finding the stores that the user named, and the host that reads each."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from convdoctor.dialects.histories import history_path, is_message
from convdoctor.errors import ConvdoctorError, UnreadableStore, UnrecognisedStore, UsageError, not_checked
from convdoctor.hostkit.host import Host, Sample
from convdoctor.hosts import host_class, hosts_for_file, known_hosts
from convdoctor.hosts.general.unread import UnreadProgram, refuse_unread_file
from convdoctor.model.records import Json
from convdoctor.options import ExactId, Options, is_prefix_of, without_padding
from convdoctor.reading.config import Configs
from convdoctor.reading.plugins import asked, plugin_hosts
from convdoctor.stores import forms
from convdoctor.stores.addresses import BACKUP_MARKER, address_of, from_sqlite_url, is_pattern, is_stream, is_url, shown
from convdoctor.stores.sqlite_files import is_sqlite
from convdoctor.stores.view import View
from convdoctor.support.parallel import spread
from convdoctor.support.phrases import count
from convdoctor.syntax.jsontext import try_loads

_NEVER_SEARCHED = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".hypothesis"})
_FILES_A_BATCH = 200
_BATCHES_WORTH_WORKERS = 10
"""Recognising a file takes so little time that workers pay only for this many."""
_FEW_IDS = 8
_FEW_BYTES = 64
_SHOWS_THE_IDS = "`convdoctor list` with the same store shows the ids."
_TRACE_KEYS = frozenset({"traceId", "trace_id", "observations"})
_SQLITE = b"SQLite format 3\0"
_SQLITE_SIDE_FILE = re.compile(r"(.+)-(wal|shm|journal)")

Outcome: TypeAlias = Host | ConvdoctorError


class File(NamedTuple):
    path: str
    options: Options
    host_name: str | None
    """If it is set, no other host is asked about the file."""


class Store(NamedTuple):
    host: Host
    named: bool
    """The user named it, so failing to recognise it is an error. In a folder it would be passed over."""
    only: Collection[str] | None = None


@dataclass(repr=False, eq=False)
class Search:
    """The stores that were found, and what was found beside them."""

    stores: list[Store] = field(default_factory=list)
    passed_over: int = 0
    nearly_empty: list[str] = field(default_factory=list)
    """Those of the files passed over that may be all that is left of a conversation."""
    failures: list[ConvdoctorError] = field(default_factory=list)
    git_ignored: list[str] = field(default_factory=list)


def find_stores(view: View, names: Sequence[str], options: Options, workers: int = 1) -> Search:
    """Find stores by files, folders, URLs or conversation ids. With no name, look where hosts keep their stores."""
    finder = Finder(view, options, workers)
    for name in names:
        finder.add(from_sqlite_url(name))
    if not names:
        finder.add_default_locations()
    if options.conversation:
        finder.narrow(options.conversations, ", ".join(map(shown, names)))
    return finder.search


def default_locations(name: str | None = None) -> Iterator[tuple[type[Host], list[Path]]]:
    """Yield each host of a known program, plug-ins too, with where it keeps its stores."""
    for host in known_hosts(name):
        yield host, list(host.default_locations())
    for host in plugin_hosts(name=name):
        yield host, asked(host, lambda plugin: list(plugin.default_locations())) or []


class Finder:
    def __init__(self, view: View, options: Options, workers: int) -> None:
        self.view = view
        self.options = options
        self.workers = workers
        self.search = Search()
        self._configs = Configs(options)
        self._seen: set[tuple[str, str]] = set()

    def add(self, name: str) -> None:
        if os.path.isdir(name):
            self._add_files(list(self._files_in(name, self.options.host, self._configs)))
        elif is_pattern(name):
            self._add_matches(name)
        elif not (is_url(name) or name == "-" or os.path.lexists(name)):
            self._add_by_id(name)
        else:
            options = self._configs.without_path if is_url(name) or is_stream(name) else self._configs.for_file(name)
            if not (options.pass_over and options.excludes(name)):
                for outcome in _try_store(File(name, options, options.host), self.view):
                    self._take(outcome, named=not options.pass_over)

    def add_default_locations(self) -> None:
        self._add_files(list(self.default_files()))

    def default_files(self) -> Iterator[File]:
        """A host's own folder is no part of any project, so only a configuration that the user names applies."""
        self.options = self._configs.without_path
        for host, locations in default_locations(self.options.host):
            for place in map(str, locations):
                if os.path.isdir(place):
                    yield from self._files_in(place, host.name)
                elif os.path.exists(place):
                    yield File(place, self.options, host.name)

    def stores_among(self, files: Sequence[File]) -> Search:
        """Return the stores of these files that no earlier call has returned, and the failures since that call."""
        self._add_files(files)
        search, self.search = self.search, Search()
        return search

    def _add_matches(self, pattern: str) -> None:
        """Add what a scan of the folder above the first wildcard would find, as far as it matches."""
        from glob import glob

        matches = set(map(Path, map(os.path.normpath, glob(pattern, recursive=True, include_hidden=True))))
        if not matches:
            self.search.failures.append(UnreadableStore(pattern, "no file matches this pattern", "Check the pattern."))
            return

        def is_wanted(path: str) -> bool:
            return not matches.isdisjoint((Path(path), *Path(path).parents))

        folder = os.path.dirname(re.split(r"[*?[]", pattern)[0]) or os.curdir
        before = len(self.search.git_ignored)
        files = [file for file in self._files_in(folder, self.options.host, self._configs) if is_wanted(file.path)]
        self.search.git_ignored[before:] = filter(is_wanted, self.search.git_ignored[before:])
        self._add_files(files)

    def _add_by_id(self, name: str) -> None:
        elsewhere = Finder(self.view, self.options, self.workers)
        if len(name) >= 4 and not {"/", os.sep, "."} & set(name):
            elsewhere.add_default_locations()
        if stores := elsewhere.matching([name])[0]:
            self.search.stores += stores
        else:
            cause = "there is no such file, folder or conversation"
            advice = "Check the name, or run `convdoctor scan` alone to look where hosts keep their stores."
            if "://" in name:
                cause, advice = (
                    "is not a kind of URL that convdoctor can read",
                    "Give a path, or a sqlite:/// or postgresql:// URL.",
                )
            self.search.failures.append(UnreadableStore(shown(name), cause, advice))

    def _files_in(self, folder: str, host_name: str | None, configs: Configs | None = None) -> Iterator[File]:
        from convdoctor.support.repositories import ignored_by_git, repository_of

        def refuse(error: OSError) -> None:
            self.search.failures.append(_unreadable(error.filename, error))

        ignored = ignored_by_git(folder) if configs and repository_of(folder) else set()
        for parent, folders, files in os.walk(folder, onerror=refuse):
            if configs and parent != folder and ".git" in (*folders, *files):
                ignored |= ignored_by_git(parent)
            if ignored:
                self._leave_out(ignored, parent, folders, files)
            if BACKUP_MARKER in files:
                folders.clear()
                continue
            options = configs.for_folder(parent) if configs else self.options
            searched = sorted(set(folders) - _NEVER_SEARCHED)
            folders[:] = [name for name in searched if not options.excludes(os.path.join(parent, name))]
            for name in sorted(files):
                path = os.path.normpath(os.path.join(parent, name))
                if os.path.isfile(path) and not name.startswith(".convdoctor-") and not options.excludes(path):
                    yield File(path, options.for_path(path), host_name)

    def _leave_out(self, ignored: set[str], parent: str, *lists_of_names: list[str]) -> None:
        for names in lists_of_names:
            going = {name for name in names if os.path.normpath(os.path.join(parent, name)) in ignored}
            self.search.git_ignored += (
                os.path.normpath(os.path.join(parent, name)) for name in sorted(going - _NEVER_SEARCHED)
            )
            names[:] = [name for name in names if name not in going]

    def _add_files(self, files: Sequence[File]) -> None:
        """Add the stores among these files. A program that is not read yet is named once, however many files it has."""
        unread: dict[str, list[UnreadProgram]] = {}
        batches = [files[start : start + _FILES_A_BATCH] for start in range(0, len(files), _FILES_A_BATCH)]
        for outcomes in spread(_try_stores, batches, self.workers, least=_BATCHES_WORTH_WORKERS):
            for outcome in outcomes:
                if isinstance(outcome, UnreadProgram):
                    unread.setdefault(outcome.cause, []).append(outcome)
                else:
                    self._take(outcome, named=False)
        for first, *others in unread.values():
            more = f" The same holds for {count(len(others), 'other file')} of the folder." if others else ""
            self.search.failures.append(UnreadProgram(first.place, first.cause, first.next_step + more))

    def _take(self, outcome: Outcome, named: bool) -> None:
        if isinstance(outcome, UnrecognisedStore) and not named:
            self.search.passed_over += 1
            if is_nearly_empty(outcome.place):
                self.search.nearly_empty.append(outcome.place)
        elif isinstance(outcome, ConvdoctorError):
            self.search.failures.append(outcome)
        elif (key := (outcome.name, address_of(outcome.store))) not in self._seen:
            self._seen.add(key)
            self.search.stores.append(Store(outcome, named))

    def matching(self, prefixes: Sequence[str]) -> tuple[list[Store], list[str]]:
        """Return the conversations with these ids or unique prefixes, by store, and the prefixes that fit none."""
        matches: dict[str, list[tuple[int, str]]] = {prefix: [] for prefix in prefixes}
        for number, store in enumerate(self.search.stores):
            try:
                for prefix, id in _ids_in(self.view, store.host, prefixes):
                    matches[prefix].append((number, id))
            except ConvdoctorError as error:
                if store.named or not isinstance(error, UnrecognisedStore):
                    self.search.failures.append(error)
            self.view.release()
        chosen: dict[int, dict[str, None]] = {}
        for prefix, found in matches.items():
            found = [match for match in found if match[1] == prefix] or found
            if len(ids := sorted({id for _, id in found})) > 1:
                raise UsageError(prefix, f"begins {len(ids)} ids: {', '.join(ids[:8])}", "Give more of the id.")
            for number, id in found:
                chosen.setdefault(number, {})[id] = None
        stores = [self.search.stores[number]._replace(only=frozenset(ids)) for number, ids in sorted(chosen.items())]
        return stores, [prefix for prefix, found in matches.items() if not found]

    def narrow(self, prefixes: Sequence[str], place: str) -> None:
        self.search.stores, missing = self.matching(prefixes)
        # A list of ids is older than the store, so one that was deleted since must not stop the others.
        gone = [str(id) for id in missing if isinstance(id, ExactId)]
        if (missing := [id for id in missing if not isinstance(id, ExactId)]) and not self.search.failures:
            more = f" ({len(missing) - 1} more of those given were not found either)" if missing[1:] else ""
            raise UsageError(place, f"no conversation has the id or prefix {missing[0]}{more}", _SHOWS_THE_IDS)
        if gone:
            causes = dict.fromkeys(gone, "no conversation with this id was found")
            self.search.failures.append(not_checked(place, causes, _SHOWS_THE_IDS))


def _ids_in(view: View, host: Host, prefixes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each prefix with each id that it may mean.

    For many prefixes, list the ids once instead of querying each.
    """
    whole = set(host.ids(view)) if len(prefixes) > _FEW_IDS else set()

    def meant_by(prefix: str) -> list[str]:
        if prefix in whole:
            return [str(prefix)]
        found = host.ids(view, str(prefix))
        # A host may also find a conversation by another name than the start of its id.
        return [
            id for id in found if is_prefix_of(prefix, id) or not (id.startswith(prefix) or type(prefix) is ExactId)
        ]

    for prefix in prefixes:
        ids = meant_by(prefix)
        if not ids and without_padding(prefix) != prefix:
            ids = meant_by(without_padding(prefix))
        yield from ((prefix, id) for id in ids)


def _try_stores(files: Sequence[File]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    latest: Host | None = None
    for file in files:
        if not (latest and latest.has_file(file.path)):
            outcomes += (found := _try_store(file))
            latest = next((outcome for outcome in found if isinstance(outcome, Host)), latest)
    return outcomes


def _try_store(file: File, view: View | None = None) -> Sequence[Outcome]:
    """Find the hosts of one file.

    A database may hold the stores of several hosts, and tables that none of them reads.
    """
    name, options, host_name = file
    view = view or View()
    try:
        if is_database(name):
            from convdoctor.reading.claims import stores_in

            return stores_in(view.database(name), options, host_name)
        return [_host_of_file(view, name, options, host_name)]
    except ConvdoctorError as error:
        return [error]
    finally:
        view.release()


def is_database(name: str) -> bool:
    """Call this before any plain `open`, because closing one of SQLite's files drops this process's locks on it."""
    if (side := _SQLITE_SIDE_FILE.fullmatch(name)) and os.path.isfile(side[1]) and is_sqlite(side[1]):
        raise UnrecognisedStore(name, "is a working file of a SQLite database", f"Give {side[1]} instead.")
    return is_url(name) or (os.path.isfile(name) and is_sqlite(name))


def _host_of_file(view: View, name: str, options: Options, host_name: str | None) -> Host:
    head = _head(view, name)
    if head.startswith(_SQLITE):
        if is_stream(name) or view.file(name).form != forms.PLAIN:
            raise UnreadableStore(name, "is a compressed or piped SQLite database", "Save it as a plain file first.")
        raise UnreadableStore(name, "is a damaged SQLite database", "Restore it from a backup.")
    sample = Sample(name, head)
    if options.has_layout and (described := _described_file(sample, options)):
        return described
    is_bare = not host_name and any(map(_is_bare, sample.opening))
    for host in hosts_for_file(sample, is_bare, host_name):
        if found := host.for_file(sample, options):
            return found
    for host in plugin_hosts("file", host_name):
        if found := asked(host, lambda plugin: plugin.for_file(sample, options)):
            return found
    refuse_unread_file(sample)
    if host_name in (None, "request") and (found := host_class("request").for_file(sample, options)):
        return found
    raise _why_no_host_reads(name, head, host_name)


def _why_no_host_reads(name: str, head: bytes, host_name: str | None) -> UnreadableStore | UnrecognisedStore:
    has_messages = b'"role"' in head or (b'"conversations"' in head and b'"from"' in head)  # The latter is ShareGPT.
    if head and not head.strip(b"\0") and name.endswith((".json", ".jsonl")):
        return UnreadableStore(name, "is filled with NUL bytes, as after a power cut", "Restore it from a backup.")
    if re.search(rb"(?m)^<{7} ", head) and name.endswith((".json", ".jsonl")) and has_messages:
        return UnreadableStore(name, "has the marker of a merge conflict", "Resolve the conflict.")
    cause = "is empty" if not head.strip() else f"is not a {host_name or 'conversation'} store"
    if head.lstrip().startswith((b"```", b"//", b"/*")) and has_messages:
        return UnrecognisedStore(
            name, "begins with a code fence or a comment, which JSON does not allow", "Take that out."
        )
    return UnrecognisedStore(name, cause, "Give a host's own file or folder, a JSON or JSONL history, or a database.")


def _described_file(sample: Sample, options: Options) -> Host | None:
    """A project's configured layout is for some of its stores, and the others are read as usual."""
    from convdoctor.layouts.files import LayoutFile, may_describe
    from convdoctor.layouts.loading import given_layout

    layout = given_layout(options)
    if layout.file and may_describe(layout, sample):
        return LayoutFile.with_layout(sample.path, options, layout)
    if "layout" in options.configured:
        return None
    what = "JSON with the keys that its paths begin with" if layout.file else "a database"
    raise UnrecognisedStore(sample.path, f"is not what {layout.source_name} describes: {what}", "Check both names.")


def is_nearly_empty(name: str) -> bool:
    """Tell whether this is a JSON file that is empty, or is cut off too early to show what it held."""
    try:
        is_small = name.endswith((".json", ".jsonl")) and os.path.isfile(name) and os.path.getsize(name) < _FEW_BYTES
        if not is_small:
            return False
        text = Path(name).read_bytes()
    except OSError:
        return False
    is_closed = 0 < text.count(b"{") + text.count(b"[") == text.count(b"}") + text.count(b"]")
    return try_loads(text) is None and not is_closed  # A small file of settings may have comments.


def _is_bare(value: Json) -> bool:
    """Tell whether this is a plain message or request.

    A tracer's record has `input` too, as a Responses request does.
    """
    is_traced = isinstance(value, dict) and "input" in value and not _TRACE_KEYS.isdisjoint(value)
    return is_message(value) or (history_path(value) is not None and not is_traced)


def _head(view: View, name: str) -> bytes:
    try:
        if is_stream(name):
            head = view.file(name).read(0, Sample.SIZE)
        elif not os.path.isfile(name) and os.path.exists(name):
            raise UnrecognisedStore(name, "is not a regular file", "Give a file, a folder, or - for standard input.")
        else:
            with open(name, "rb") as file:
                head = file.read(Sample.SIZE)
                if not forms.is_plain(head):
                    file.seek(0)
                    head = forms.decoded(file, Sample.SIZE)[0][: Sample.SIZE]
    except OSError as error:
        raise _unreadable(name, error) from None
    except ValueError as error:
        raise UnreadableStore(name, f"cannot be read: {error}", "Restore it from a backup.") from None
    return head.removeprefix(b"\xef\xbb\xbf")


def _unreadable(name: str, error: OSError) -> UnreadableStore:
    return UnreadableStore(name, f"cannot be read: {error.strerror}", "Check the path and its permissions.")
