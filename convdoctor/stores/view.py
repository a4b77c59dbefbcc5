"""All that a command has opened, and the overlay on which a repair is planned."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Self, TypeAlias

from convdoctor.errors import UnreadableStore
from convdoctor.model.changes import BytePatch, Patch, RowPatch
from convdoctor.stores.addresses import STDIN, address_of, is_stream, is_url, shown
from convdoctor.stores.inputs import depends_on, depends_on_more_than_files, depends_on_sqlite
from convdoctor.stores.source import Piece, Source
from convdoctor.support.limits import MAX_DECODED_BYTES, MIB

if TYPE_CHECKING:
    from convdoctor.stores.database import Database

Mark: TypeAlias = tuple[dict[str, list[Piece]], dict[str, list[RowPatch]]]


class View:
    """Hosts open every file and database through a view, and so read the planned state as they would the real one."""

    def __init__(self) -> None:
        self.files: dict[str, Source] = {}
        self.databases: dict[str, Database] = {}
        self._urls: dict[str, str] = {}
        self._patched: set[str] = set()
        self._in_use: set[str] = set()

    @classmethod
    def knowing(cls, store: str) -> Self:
        """Make a view that has the password in this store's name, since reports show the name without it."""
        view = cls()
        if is_url(store):
            view._urls[address_of(store)] = store
        return view

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._in_use |= {*self.files, *self.databases}
        self.release()

    def file(self, path: str | os.PathLike[str]) -> Source:
        name = os.fspath(path)
        address = address_of(name)
        depends_on(name)
        if address not in self.files:
            self.files[address] = Source(name, address, _piped(name) if is_stream(name) else None)
        self._in_use.add(address)
        if self.files[address].stat is None:  # It was piped in.
            depends_on_more_than_files()
        return self.files[address]

    def database(self, path: str | os.PathLike[str]) -> Database:
        """Open a SQLite file or a PostgreSQL URL.

        Once it has been opened, its address is enough, without the password.
        """
        name = os.fspath(path)
        address = address_of(name)
        if is_url(name):
            depends_on_more_than_files()
        else:
            depends_on_sqlite(address)
            depends_on(name)  # It may be a link.
        if address not in self.databases:
            self.databases[address] = self._open_database(name, address)
        self._in_use.add(address)
        return self.databases[address]

    def _open_database(self, name: str, address: str) -> Database:
        if is_url(name):
            from convdoctor.stores.postgres import Postgres

            return Postgres(shown(name), address, self._urls.setdefault(address, name))
        from convdoctor.stores.sqlite import Sqlite

        return Sqlite(name, address)

    def fresh(self) -> View:
        """Return a view of the stores as they are, which knows the passwords that this one was given."""
        view = View()
        view._urls = self._urls
        return view

    def patch(self, patches: Iterable[Patch]) -> None:
        by_file: dict[str, list[BytePatch]] = {}
        for patch in patches:
            self._patched.add(patch.address)
            if isinstance(patch, BytePatch):
                by_file.setdefault(patch.address, []).append(patch)
            elif isinstance(patch, RowPatch):
                self.databases[patch.address].patch([patch])
        for address, byte_patches in by_file.items():
            self.files[address].patch(byte_patches)

    def patched(self) -> list[Source | Database]:
        files = [self.files[address] for address in sorted(self._patched & self.files.keys())]
        databases = [self.databases[address] for address in sorted(self._patched & self.databases.keys())]
        return [*(file for file in files if file.patched), *(database for database in databases if database.patches)]

    def mark(self) -> Mark:
        patched = self.patched()
        return (
            {store.address: store.pieces for store in patched if isinstance(store, Source)},
            {store.address: list(store.patches) for store in patched if not isinstance(store, Source)},
        )

    def reset(self, mark: Mark) -> None:
        """Take back every patch since `mark`."""
        pieces, patches = mark
        for store in self.patched():
            if isinstance(store, Source):
                store.lay(pieces.get(store.address))
            else:
                store.lay(patches.get(store.address, []))

    def discard_patches(self) -> None:
        self.reset(({}, {}))
        self._in_use |= self._patched
        self._patched = set()
        self.release()

    def read_anew(self, addresses: Iterable[str]) -> None:
        """See what has been written to these stores since they were opened. Files must have no patches left."""
        for address in addresses:
            if address in self.databases:
                self.databases[address].close()
            elif address in self.files:
                self.files.pop(address).close()
                self._patched.discard(address)

    def release(self) -> None:
        """Close what is open, and forget what has no patch, so that any number of stores can pass through."""
        for address in self._in_use:
            for opened in (self.files, self.databases):
                if address in opened:
                    opened[address].close()
                    piped = address in self.files and self.files[address].stat is None  # it cannot be read twice
                    if address not in self._patched and not piped:
                        del opened[address]
        self._in_use.clear()


def _piped(name: str) -> bytes:
    if name == STDIN:
        return _read_within_limit(name, sys.stdin.buffer) if sys.stdin else b""
    with open(name, "rb") as pipe:
        return _read_within_limit(name, pipe)


def _read_within_limit(name: str, pipe: IO[bytes]) -> bytes:
    """Read in pieces, because one call would reserve memory for the whole limit."""
    data, limit = io.BytesIO(), f"{MAX_DECODED_BYTES // MIB} MiB"
    try:
        while data.tell() <= MAX_DECODED_BYTES and (chunk := pipe.read(MIB)):
            data.write(chunk)
    except MemoryError:
        cause = f"does not fit in memory, where piped input is held (up to {limit})"
        raise UnreadableStore(name, cause, "Give it as a file.") from None
    if data.tell() > MAX_DECODED_BYTES:
        raise UnreadableStore(name, f"is over {limit}", "Give it as a file.")
    return data.getvalue()
