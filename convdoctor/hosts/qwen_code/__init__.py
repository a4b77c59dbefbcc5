"""Qwen Code: records that are linked like Claude Code's, around Gemini messages. Mirrors 0.24.4."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Host, Sample, folder_from, matching
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_OPENING = (
    rb'\0*\{"uuid": ?"[\w-]+", ?"parentUuid": ?(null|"[\w-]+"), ?"sessionId"[^{]*'
    rb'("provenance"|"systemPayload"|"message": ?\{"role": ?"\w+", ?"parts")'
)
"""A record with a pasted image is longer than the sample, so it has to be known by how it begins."""
_SIDE_FILE = r"/\.qwen/(tmp|debug)/|/openai-\d{4}-\d\d-\d\dT[\w.-]+\.json$"


class QwenCode(Host):
    name = "qwen-code"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        if re.match(_OPENING, sample.head) or (b'"parentUuid"' in sample.head and any(map(_is_own, sample.objects))):
            return cls(sample.path, options)
        if re.search(_SIDE_FILE, os.path.abspath(sample.path).replace(os.sep, "/")):
            cause = "is a log or a copy that Qwen Code keeps; a session does not resume from it"
            advice = "`convdoctor scan --host qwen-code` finds the sessions. To check this file, add --host request."
            raise UnrecognisedStore(sample.path, cause, advice)
        return None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        variable = "QWEN_RUNTIME_DIR" if os.environ.get("QWEN_RUNTIME_DIR") else "QWEN_HOME"
        return matching(folder_from(variable, ".qwen") / "projects", "*/chats")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        return [id for id in [Path(self.store).name.partition(".")[0]] if id.startswith(prefix)]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        from convdoctor.hosts.qwen_code.chain import Chain
        from convdoctor.hosts.qwen_code.sending import conversation_of

        (id,) = self.ids(view)
        if only is None or id in only:
            yield conversation_of(id, Chain(view.file(self.store)), self.options)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        from convdoctor.hosts.qwen_code.writing import patches_for

        return patches_for(self.state_of(conversation), changes)

    def linked_ids(self, conversation: Conversation) -> Sequence[str]:
        return list(self.state_of(conversation).path)

    def advice(self, conversation: Conversation) -> str | None:
        """Name a Qwen Code that has the session open. It only appends, so it is no reason to refuse a repair."""
        from convdoctor.stores.locks import process_named

        status = Path(self.store).parent / f"{conversation.id}.runtime.json"
        with suppress(OSError):
            pid = dig(try_loads(status.read_bytes()), ("pid",))
            if type(pid) is int and pid > 0 and process_named(pid, status):
                return f"Qwen Code (pid {pid}) still has the old history in memory. Quit it and resume the session."
        return None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return (
            None
            if conversation.about.secondary or conversation.id[:1] == "-"
            else ["qwen", "--resume", conversation.id]
        )


def _is_own(record: dict[str, Json]) -> bool:
    has_content = "systemPayload" in record or isinstance(dig(record, ("message", "parts")), list)
    return has_content and {"uuid", "parentUuid", "sessionId"} <= record.keys()
