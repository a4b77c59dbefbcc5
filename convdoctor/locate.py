"""From what the user named to stores, each with the host that reads it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from convdoctor.errors import ConvdoctorError, UnreadableStore, UnrecognisedStore, UsageError
from convdoctor.hosts import host_classes
from convdoctor.hosts.host import Host, Sample
from convdoctor.hosts.wire import history_path, is_message
from convdoctor.options import Options
from convdoctor.parallel import spread
from convdoctor.stores import forms
from convdoctor.stores.addresses import BACKUP_MARKER, address_of, is_stream, is_url, shown
from convdoctor.stores.database import Database
from convdoctor.stores.view import View

_NEVER_SEARCHED = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".hypothesis"})
_SQLITE = b"SQLite format 3\0"


class Store(NamedTuple):
    host: Host
    named: bool
    """The user named it, so failing to recognise it is an error. In a folder it would be passed over."""
    only: Collection[str] | None = None


@dataclass(repr=False, eq=False)
class Search:
    stores: list[Store] = field(default_factory=list)
    passed_over: int = 0
    failures: list[ConvdoctorError] = field(default_factory=list)


def find_stores(view: View, names: Sequence[str], options: Options, workers: int = 1) -> Search:
    """Each name is a file, a folder, a URL or a conversation's id. With none, look where hosts keep their stores."""
    finder = _Finder(view, options, workers)
    for name in names:
        finder.add(name)
    if not names:
        finder.add_usual_places()
    if options.conversation:
        finder.narrow(options.conversation, ", ".join(map(shown, names)))
    return finder.search


class _Finder:
    def __init__(self, view: View, options: Options, workers: int) -> None:
        self.view, self.options, self.workers = view, options, workers
        self.search = Search()
        self._seen: set[tuple[str, str]] = set()

    def add(self, name: str) -> None:
        options = self.options
        if os.path.isdir(name):
            self._add_files(list(self._files_in(name)), options.host)
        elif not (is_url(name) or name == "-" or os.path.lexists(name)):
            self._add_by_id(name)
        elif not (options.pass_over and options.excludes(name)):
            self._take(_try_store(name, options, options.host, self.view), named=not options.pass_over)

    def add_usual_places(self) -> None:
        for host in host_classes(name=self.options.host):
            for place in map(str, host.usual_places()):
                if os.path.exists(place):
                    self._add_files(list(self._files_in(place)) if os.path.isdir(place) else [place], host.name)

    def _add_by_id(self, name: str) -> None:
        elsewhere = _Finder(self.view, self.options, self.workers)
        if len(name) >= 4 and not {"/", os.sep, "."} & set(name):
            elsewhere.add_usual_places()
        if stores := elsewhere.matching(name):
            self.search.stores += stores
        else:
            cause = "there is no such file, folder or conversation"
            advice = "Check the name, or run `convdoctor scan` alone to look where hosts keep their stores."
            if "://" in name:
                cause, advice = "is no kind of URL that can be read", "Give a path or a postgresql:// URL."
            self.search.failures.append(UnreadableStore(shown(name), cause, advice))

    def _files_in(self, folder: str) -> Iterator[str]:
        def refuse(error: OSError) -> None:
            self.search.failures.append(_unreadable(error.filename, error))

        for parent, folders, files in os.walk(folder, onerror=refuse):
            folders[:] = [] if BACKUP_MARKER in files else sorted(set(folders) - _NEVER_SEARCHED)
            for name in [] if BACKUP_MARKER in files else sorted(files):
                path = os.path.normpath(os.path.join(parent, name))
                if os.path.isfile(path) and not name.startswith(".convdoctor-") and not self.options.excludes(path):
                    yield path

    def _add_files(self, paths: Sequence[str], host_name: str | None) -> None:
        for outcome in spread(partial(_try_store, options=self.options, host_name=host_name), paths, self.workers):
            self._take(outcome, named=False)

    def _take(self, outcome: Host | ConvdoctorError, named: bool) -> None:
        if isinstance(outcome, UnrecognisedStore) and not named:
            self.search.passed_over += 1
        elif isinstance(outcome, ConvdoctorError):
            self.search.failures.append(outcome)
        elif (key := (outcome.name, address_of(outcome.store))) not in self._seen:
            self._seen.add(key)
            self.search.stores.append(Store(outcome, named))

    def matching(self, prefix: str) -> list[Store]:
        """The conversation with this id or unique prefix, in each store that has it."""
        matches: list[tuple[Store, str]] = []
        for store in self.search.stores:
            try:
                matches += [(store, name) for name in store.host.ids(self.view, prefix)]
            except ConvdoctorError as error:
                if store.named or not isinstance(error, UnrecognisedStore):
                    self.search.failures.append(error)
            self.view.release()
        matches = [match for match in matches if match[1] == prefix] or matches
        if len(names := sorted({name for _, name in matches})) > 1:
            raise UsageError(prefix, f"begins {len(names)} ids: {', '.join(names[:8])}", "Give more of the id.")
        return [store._replace(only=[name]) for store, name in matches]

    def narrow(self, prefix: str, place: str) -> None:
        self.search.stores = self.matching(prefix)
        if not self.search.stores and not self.search.failures:
            advice = "`convdoctor scan --format json` lists the ids."
            raise UsageError(place, f"no conversation's id begins with {prefix}", advice)


def _try_store(name: str, options: Options, host_name: str | None, view: View | None = None) -> Host | ConvdoctorError:
    view = view or View()
    try:
        return open_store(view, name, options.for_path(name), host_name)
    except ConvdoctorError as error:
        return error
    finally:
        view.release()


def open_store(view: View, name: str, options: Options, host_name: str | None = None) -> Host:
    head = b"" if is_url(name) else _head(view, name)
    if is_url(name) or head.startswith(_SQLITE):
        if not is_url(name) and (is_stream(name) or view.file(name).form != forms.PLAIN):
            raise UnreadableStore(name, "is a compressed or piped SQLite database", "Save it as a plain file first.")
        database = view.database(name)
        for host in host_classes("database", host_name or ("table" if options.columns else None)):
            found = host.for_database(database, options)
            if found and (not options.table or found.reads_table(options.table)):
                return found
        raise _unrecognised_database(database, host_name)
    sample = Sample(name, head)
    # No known host stores bare wire messages, and asking them all takes longer than scanning a small file.
    is_bare = not host_name and any(is_message(value) or history_path(value) is not None for value in sample.opening)
    for host in host_classes("file", "request" if is_bare else host_name):
        if found := host.for_file(sample, options):
            return found
    cause = "is empty" if not head.strip() else f"is no {host_name or 'conversation'} store"
    if head.lstrip().startswith((b"```", b"//", b"/*")) and b'"role"' in head:
        raise UnrecognisedStore(name, "begins with a code fence or a comment, which JSON has not", "Take that out.")
    raise UnrecognisedStore(name, cause, "Give a host's own file or folder, a JSON or JSONL history, or a database.")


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


def _unrecognised_database(database: Database, host_name: str | None) -> UnrecognisedStore:
    tables = "".join(f"\n  {table.name}({', '.join(table.columns)})" for table in database.tables.values())
    advice = (
        f"Its tables are:{tables or ' none.'}\n"
        "Name the table and its columns: --table NAME --column role=NAME --column content=NAME, or "
        "--column message=NAME for a column of JSON messages. "
        "Further fields are tool_calls, tool_call_id, conversation and order."
    )
    return UnrecognisedStore(database.name, f"no table is recognised as holding {host_name or 'chat'} messages", advice)
