"""Autolith, a Common Lisp agent. Mirrors the loader of 0.36.2, and the records that 0.59 adds.

A conversation is a folder of s-expression segments, of which only the newest is replayed.
Its records hold Responses items, which are sent as Chat Completions unless the user names another route.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Host, Sample, folder_from
from convdoctor.hosts.autolith.files import files_of, first_number, installed_id, segments_in
from convdoctor.hosts.autolith.resuming import SPEAKS, resumed
from convdoctor.hosts.autolith.writing import patches_for
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.support.system import SEES_LOCK_OWNERS, is_owned_by_user

_OPENING = rb"(?i)(?>(?:\s+|;.*)*)\(:(?:CONVERSATION\s+:|(?:MESSAGE|PROVIDER[\w-]*|TOOL-RESULT|SUMMARY)\s+:SEQ\s)"
_ID = rb'(?i)\(:CONVERSATION\s[^"]*?:ID\s+(?:#\d+=)?(?:#A\(\(\d+\)\s+BASE-CHAR\s+\.\s+)?"([^"\\]+)"'


def _id_in(head: bytes) -> str | None:
    found = re.search(_ID, head[:4096])
    return found[1].decode("utf-8", "replace") if found else None


class Autolith(Host[bool]):
    name = "autolith"
    speaks = SPEAKS
    _has_later_records = False

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        path = sample.path
        has_records = b"(:" in sample.head[:4096] and re.match(_OPENING, sample.head)
        if not has_records and not path.endswith(".sexp"):
            return None
        folder = os.path.dirname(path) or os.curdir
        beside = segments_in(folder)
        is_own_folder = installed_id(folder) or os.path.basename(os.path.abspath(folder)) == _id_in(sample.head)
        if first_number(path) is not None and (is_own_folder or (has_records and len(beside) > 1)):
            return cls(folder, options)
        if not has_records:
            return None
        is_backup = Path(path).absolute().parent.name == "conversations" and ".sexp." in path
        if is_backup or (beside and is_own_folder):
            raise UnrecognisedStore(path, "is a file that Autolith ignores", "To examine it, copy it elsewhere.")
        # A file in the old layout belongs to the folder of the same name, if later segments were written there.
        segment_folder = path.removesuffix(".sexp")
        return cls(segment_folder if segments_in(segment_folder) else path, options)

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        data = folder_from("XDG_DATA_HOME", ".local", "share") / "autolith"
        return [data / "conversations", data / "tasks"]

    def _id(self, view: View) -> str:
        stated = (_id_in(view.file(path).read(0, 4096)) for path in reversed(files_of(self.store)))
        return installed_id(self.store) or next(filter(None, stated), None) or Path(self.store).absolute().stem

    def ids(self, view: View, prefix: str = "") -> list[str]:
        name = self._id(view)
        as_displayed = f"{name[:1]}-{name[1:]}"
        return [name] if name.startswith(prefix) or as_displayed.startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        name = self._id(view)
        if only is None or name in only:
            conversation = resumed(name, view, self, self._has_later_records)
            self._has_later_records = self.state_of(conversation)
            yield conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return patches_for(changes)

    def _leases(self, conversation: str) -> set[Path]:
        """List the possible lease files: in this user's state folder, and in the one next to the store."""
        states = {folder_from("XDG_STATE_HOME", ".local", "state")}
        above = Path(os.path.abspath(self.store)).parents
        states |= {folder.parent / "state" for folder in above if folder.parts[-2:] == (".local", "share")}
        name = f"{os.path.basename(conversation)}.lock".replace("\0", "")
        return {(state / "autolith" / "conversation-leases" / name).resolve() for state in states}

    def writer(self, conversation: str) -> str | None:
        from convdoctor.stores.locks import byte_range_holder

        return next(filter(None, (byte_range_holder(lease, 0) for lease in self._leases(conversation))), None)

    def is_stopped(self, conversation: str) -> bool:
        """Tell whether a lease file exists and is not locked. Only Linux shows who holds a lock."""
        return SEES_LOCK_OWNERS and any(map(Path.exists, self._leases(conversation))) and not self.writer(conversation)

    @contextmanager
    def lock(self, conversation: str) -> Iterator[bool]:
        from convdoctor.stores.locks import locked

        with ExitStack() as held:
            taken = [
                held.enter_context(locked(path, "lockf", _may_create(path))) for path in self._leases(conversation)
            ]
            yield all(taken)

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return None if conversation.about.secondary else ["autolith", "resume", conversation.id]


def _may_create(lease: Path) -> bool:
    """Tell whether this user may create the lease file. One that another user created would lock the host out."""
    return lease.parent.is_dir() and is_owned_by_user(lease.parent)
