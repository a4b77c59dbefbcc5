"""Cline CLI: a folder for each session, with its messages, a manifest and perhaps a compaction. Mirrors 3.0.76."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from convdoctor.errors import UnrecognisedStore
from convdoctor.hostkit.host import Sample, folder_from
from convdoctor.hostkit.overwriting import OverwritingHost
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import dig
from convdoctor.options import Options
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_MESSAGES = ".messages.json"
_OWN = rb'\W*"version":\s*1,\s*("updated_at":[^,]*,\s*)?"agent":[^,]*,\s*"sessionId"'
_BESIDE = rb'"source_message_count"\s*:|"session_id"\s*:(?s:.{0,2000})"workspace_root"\s*:(?s:.{0,2000})"enable_spawn"'


class Cline(OverwritingHost[None]):
    name = "cline"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Any of the three files stands for the session. One that was zeroed or emptied is known by its place."""
        stem = re.sub(r"(\.messages|\.compaction)?\.json$", "", sample.path)
        in_place = stem != sample.path and os.path.basename(stem) == Path(os.path.abspath(stem)).parent.name
        if re.match(_OWN, sample.head) or (sample.path.endswith(_MESSAGES) and (in_place or options.host == cls.name)):
            return cls(sample.path, options)
        is_beside = stem != sample.path and re.search(_BESIDE, sample.head[:8000])
        if (in_place or is_beside) and os.path.isfile(stem + _MESSAGES):
            return cls(stem + _MESSAGES, options)
        if is_beside:
            cause = "belongs to a Cline session whose messages are not beside it"
            raise UnrecognisedStore(sample.path, cause, f"Give the folder that holds its {_MESSAGES} file.")
        if "/.cline/data/logs/" in os.path.abspath(sample.path).replace(os.sep, "/"):
            cause = "is one of Cline's logs; a session does not resume from it"
            raise UnrecognisedStore(sample.path, cause, "`convdoctor scan --host cline` finds the sessions.")
        return None

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        if os.environ.get("CLINE_SESSION_DATA_DIR"):
            return [folder_from("CLINE_SESSION_DATA_DIR")]
        if os.environ.get("CLINE_DATA_DIR"):
            return [folder_from("CLINE_DATA_DIR") / "sessions"]
        return [folder_from("CLINE_DIR", ".cline") / "data" / "sessions"]

    @property
    def _stem(self) -> str:
        return self.store.removesuffix(".json").removesuffix(".messages")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        return [id for id in [os.path.basename(self._stem)] if id.startswith(prefix)]

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        from convdoctor.hosts.cline.session import conversation_in

        if only is None or self.ids(view)[0] in only:
            yield conversation_in(view, self.store, self._stem, self.options)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        from convdoctor.hostkit.json_log import plain_patches

        return plain_patches(changes)

    def writer(self, conversation: str) -> str | None:
        from convdoctor.stores.locks import process_named

        path = Path(f"{self._stem}.json")
        manifest = try_loads(path.read_bytes()) if os.access(path, os.R_OK) else None
        if dig(manifest, ("status",)) not in ("running", "idle") or type(pid := dig(manifest, ("pid",))) is not int:
            return None
        return name if pid > 0 and "cline" in (name := process_named(pid) or "") else None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return (
            None if conversation.about.secondary or conversation.id[:1] == "-" else ["cline", "--id", conversation.id]
        )
