"""Claude Code's transcripts: a tree of records, one a line, of which one branch is sent.

Mirrors 1.0.128 to 2.1.358, as seen by resuming them against a test provider.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Host, Sample, check_mostly_readable, folder_from
from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.history import conversation_of
from convdoctor.hosts.claude_code.log import Log
from convdoctor.hosts.claude_code.versions import Version, written_by
from convdoctor.hosts.claude_code.writing import patches_for
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.inputs import depends_on_more_than_files
from convdoctor.stores.view import View
from convdoctor.support.limits import LARGE_FILE
from convdoctor.syntax.jsontext import try_loads

_BOOKKEEPING = {
    "summary": "leafUuid",
    "last-prompt": "leafUuid",
    "file-history-snapshot": "snapshot",
    "queue-operation": "operation",
}
"""The types of record that a transcript may begin with, each with a key that such a record has."""

_OPENING = rb'\0*\{("parentUuid": ?(null|"[\w-]+"), ?"isSidechain"|"type": ?"queue-operation", ?"operation")'
"""A record with a pasted image is longer than the sample, so it has to be recognised by its first keys."""


class ClaudeCode(Host[Chain]):
    name = "claude-code"
    reload_command = "/resume {id}"

    def __init__(self, store: str, options: Options, head: bytes = b"") -> None:
        super().__init__(store, options)
        session = _first_string(head, "sessionId")
        stem = Path(store).name.partition(".")[0]
        # The host finds a conversation by its file's name; the records of a fork may still name the original.
        named = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|agent-[\w-]+", stem)
        if named:
            self._id = stem
        elif re.match(rb'[^\n]*?"isSidechain": ?true', head) and (agent := _first_string(head, "agentId")):
            self._id = f"agent-{agent}"
        else:
            self._id = session or stem
        self._session = session if self._id.startswith("agent-") else self._id
        self._unloads: bool | None = None

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        if Path(sample.path).parts[-3:-1] == ("subagents", "model-calls"):
            cause = "is Claude Code's log of side requests, such as compactions, and is never resumed"
            raise UnrecognisedStore(
                sample.path, cause, "Give the session's own transcript, which is beside its folder."
            )
        head = sample.head
        opened = any(re.match(_OPENING, line) for line in head.split(b"\n", 8))
        # Qwen Code links its records in the same way, but keeps `parts` in its messages.
        is_foreign = b'"parts"' in head and any(dig(v, ("message", "parts")) is not None for v in sample.objects)
        known = not is_foreign and (opened or any(map(_is_own_record, sample.objects)))
        is_requested = options.host == cls.name and b'"parentUuid"' in head
        return cls(sample.path, options, head) if known or is_requested else None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        return [folder_from("CLAUDE_CONFIG_DIR", ".claude") / "projects"]

    def ids(self, view: View, prefix: str = "") -> list[str]:
        return [self._id] if self._id.startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        if only is None or self._id in only:
            yield self._conversation(view)

    def _conversation(self, view: View) -> Conversation:
        source = view.file(self.store)
        if self._unloads is None:  # Decide only once, because the gate compares parts from before and after a repair.
            self._unloads = source.size >= LARGE_FILE
        version = Version.named(self.options.host_version or written_by(source))
        log = Log(source, self._unloads, reads_joined=version.does("reads-joined-lines"))
        chain = Chain(log, version)
        lost_lines = sum(not bad.found.records for bad in log.bad_lines)
        # A new conversation whose only message is torn is still reported as damaged.
        check_mostly_readable(self, unreadable=lost_lines, readable=max(len(log.entries), 1))
        if not log.entries and not log.bad_lines and not source.patched:
            raise UnrecognisedStore(self.store, "holds no messages, only bookkeeping", "Give another transcript.")
        conversation = conversation_of(self._id, chain, self.options, lambda: self.writer(self._id))
        log.close()
        return conversation

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return patches_for(self.state_of(conversation), changes)

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        return [entry.uuid for entry in self.state_of(conversation).linked]

    def writer(self, conversation: str) -> str | None:
        """Find the process in `sessions/<pid>.json`, which 2.1 keeps while it runs. A copy elsewhere has no writer."""
        depends_on_more_than_files()
        above = Path(os.path.realpath(self.store)).parents
        for folder in (parent.parent / "sessions" for parent in above if parent.name == "projects"):
            for path, pid_file in _pid_files_in(folder):
                if pid_file.get("sessionId") == self._session and (process := _process_of(path, pid_file)):
                    return process
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["claude", "--resume", self._session] if self._session and self._session[0] != "-" else None


def _first_string(head: bytes, key: str) -> str | None:
    found = re.search(rb'"%s": ?"([\w-]+)"' % key.encode(), head)
    return found[1].decode() if found else None


def _is_own_record(value: dict[str, Json]) -> bool:
    kind = str(value.get("type"))
    if "parentUuid" in value and "uuid" in value:
        return "isSidechain" in value or (kind in ("user", "assistant") and dig(value, ("message", "content")))
    return _BOOKKEEPING.get(kind) in value or (kind.startswith("api-request") and "sessionId" in value)


def _pid_files_in(folder: Path) -> Iterator[tuple[Path, dict[str, Json]]]:
    for path in folder.glob("*.json"):
        try:
            pid_file = try_loads(path.read_bytes()) if path.is_file() else None
        except OSError:
            continue
        if isinstance(pid_file, dict):
            yield path, pid_file


def _process_of(path: Path, pid_file: dict[str, Json]) -> str | None:
    """Return the live process that a pid file names. A crash leaves the file behind, and the pid may be reused."""
    from convdoctor.stores.locks import process_named
    from convdoctor.support.system import process_start_ticks

    pid = pid_file.get("pid")
    started = str(pid_file.get("procStart"))
    if type(pid) is not int or pid <= 0:
        return None
    ticks = process_start_ticks(pid)
    return None if ticks and started.isdigit() and started != ticks else process_named(pid, path)
