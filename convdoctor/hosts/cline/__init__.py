"""Cline CLI: a folder for each session, with its messages, a manifest and perhaps a compaction. Mirrors 3.0.76."""

from __future__ import annotations

import os
import re
from base64 import b64decode
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from convdoctor.dialects.dialect import string
from convdoctor.errors import UnrecognisedStore, not_understood
from convdoctor.hostkit.healing import (
    answer_open_calls,
    drop_blank_text,
    drop_unsigned_reasoning,
    each_part,
    replace_bad_arguments,
    well_formed,
)
from convdoctor.hostkit.host import Sample, folder_from
from convdoctor.hostkit.json_log import plain_patches
from convdoctor.hostkit.overwriting import OverwritingHost
from convdoctor.hostkit.routes import Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hostkit.wire_forms import as_chat_messages, with_results_apart
from convdoctor.hosts.cline.compaction import replaced_count
from convdoctor.hosts.cline.documents import document_or_damage, malformed_messages
from convdoctor.hosts.cline.shape import ClineShape
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Json, Record, dig
from convdoctor.options import Options
from convdoctor.stores.inputs import depends_on
from convdoctor.stores.locks import process_named
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_TESTED_VERSION = "3.0.76"
_TESTED_PROVIDERS = ("anthropic", "openai-compatible")
_VENDORS = ("anthropic", "openai-native")
"""The providers that are the model's own maker. Any other is treated as a custom server."""

_MESSAGES_SUFFIX = ".messages.json"
_MESSAGES_START = rb'\W*"version":\s*1,\s*("updated_at":[^,]*,\s*)?"agent":[^,]*,\s*"sessionId"'
_COMPACTION_OR_MANIFEST = (
    rb'"source_message_count"\s*:|"session_id"\s*:(?s:.{0,2000})"workspace_root"\s*:(?s:.{0,2000})"enable_spawn"'
)
_OVERWRITES = "do not resume this session: Cline opens it as an empty chat, and overwrites the file at the next prompt"
_IGNORES_SUMMARY = "Cline ignores this summary and sends the whole history"
_LARGEST_IMAGE = 5 << 20
_IMAGE_TYPES = {b"\x89PN": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF": "image/gif", b"RIF": "image/webp"}
_SHAPE = ClineShape()


def _mended_image(part: Part) -> Part:
    """Replace an image that is too large with a note, and give any other the type that its first bytes show."""
    if part.kind != "image":
        return part
    if part.size > _LARGEST_IMAGE:
        note = "[media omitted: invalid or exceeds size limit]"
        return part.sent_as(kind="text", content=note, fields={}, media_type="")
    try:
        real_type = _IMAGE_TYPES.get(b64decode(part.content[:4]), part.media_type)
    except ValueError:
        return part
    return part if real_type == part.media_type else part.sent_as(media_type=real_type)


class Cline(OverwritingHost[None]):
    name = "cline"
    speaks = Speaks()
    sending = (
        answer_open_calls("Tool execution was interrupted before a result was produced."),
        replace_bad_arguments(lambda text: {"rawInvalidInput": text}),
        each_part(well_formed),
        each_part(_mended_image),
        drop_blank_text,
        Step(drop_unsigned_reasoning, only=("anthropic",)),
    )

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        """Accept any of a session's three files. One that is empty or all NUL bytes is recognised by its path."""
        if re.match(_MESSAGES_START, sample.head):
            return cls(sample.path, options)
        if host := cls._for_file_name(sample, options):
            return host
        if "/.cline/data/logs/" in sample.full_path:
            cause = "is one of Cline's logs; a session does not resume from it"
            raise UnrecognisedStore(sample.path, cause, "`convdoctor scan --host cline` finds the sessions.")
        return None

    @classmethod
    def _for_file_name(cls, sample: Sample, options: Options) -> Self | None:
        stem = re.sub(r"(\.messages|\.compaction)?\.json$", "", sample.path)
        if stem == sample.path:
            return None
        is_named_after_folder = os.path.basename(stem) == Path(os.path.abspath(stem)).parent.name
        if sample.path.endswith(_MESSAGES_SUFFIX) and (is_named_after_folder or options.host == cls.name):
            return cls(sample.path, options)
        is_side_file = re.search(_COMPACTION_OR_MANIFEST, sample.head[:8000])
        if (is_named_after_folder or is_side_file) and os.path.isfile(stem + _MESSAGES_SUFFIX):
            return cls(stem + _MESSAGES_SUFFIX, options)
        if is_side_file:
            cause = "belongs to a Cline session whose messages are not in the same folder"
            raise UnrecognisedStore(sample.path, cause, f"Give the folder that holds its {_MESSAGES_SUFFIX} file.")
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
        """The path that the session's three files share, without their suffixes."""
        return self.store.removesuffix(".json").removesuffix(".messages")

    def ids(self, view: View, prefix: str = "") -> list[str]:
        id = os.path.basename(self._stem)
        return [id] if id.startswith(prefix) else []

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        (id,) = self.ids(view)
        if only is not None and id not in only:
            return
        transcript = self.transcript(id)
        manifest_path = f"{self._stem}.json"
        depends_on(manifest_path)
        manifest = try_loads(view.file(manifest_path).whole()) if os.path.isfile(manifest_path) else None
        document: Record | Damage = document_or_damage(view.file(self.store), "fatal", _OVERWRITES)
        if isinstance(document, Damage):
            transcript.damage.append(document)
            document = Record({"messages": []})

        stored = _messages_in(document, self.store, transcript)
        transcript.uses(dig(manifest, ("model",)), dig(document.value, ("origin", "version")))
        history = _note_history(transcript, stored)
        _note_route(transcript, _latest_provider(stored, manifest))
        if stored:
            history = self._after_compaction(view, transcript, history)
        transcript.messages = with_results_apart(history)

        project = dig(manifest, ("cwd",))
        transcript.about.project = project if isinstance(project, str) else None
        transcript.about.updated = dig(document.value, ("updated_at",))
        transcript.about.secondary = dig(document.value, ("agent",)) not in (None, "lead")
        yield transcript.conversation()

    def _after_compaction(self, view: View, transcript: Transcript, history: list[Message]) -> list[Message]:
        """Replace the start of the history with the compaction's messages, if there is one that Cline accepts."""
        path = f"{self._stem}.compaction.json"
        depends_on(path)
        if not os.path.isfile(path):
            return history
        document = document_or_damage(view.file(path), "lossy", _IGNORES_SUMMARY)
        if isinstance(document, Damage):
            if document.kind != "encoding":
                # If a torn summary were closed, it would replace messages that it no longer covers.
                document = document._replace(effect="harmless", fix=None)
            transcript.damage.append(document)
            return history
        values = [message.slots[0].value for message in history]
        count = replaced_count(document.value, values, is_tested_version=transcript.version == _TESTED_VERSION)
        if count is None:
            problem = f"the messages that were summarised have changed since, so {_IGNORES_SUMMARY}"
            transcript.damage.append(Damage("header", "harmless", document.locate(), problem))
            return history
        summary = _messages_in(document, path, transcript)
        transcript.left_out(history[:count])
        transcript.about.compacted = bool(summary)
        transcript.about.first_prompt = history[0].text if count else None
        return summary + history[count:]

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        if transcript.route.dialect == "chat":
            return OnWire(as_chat_messages(messages, "Tool result media:"), is_grouped=True)
        return OnWire(messages)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(changes)

    def writer(self, conversation: str) -> str | None:
        path = Path(f"{self._stem}.json")
        manifest = try_loads(path.read_bytes()) if os.access(path, os.R_OK) else None
        pid = dig(manifest, ("pid",))
        if dig(manifest, ("status",)) not in ("running", "idle") or type(pid) is not int or pid <= 0:
            return None
        process = process_named(pid)
        return process if process and "cline" in process else None

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        if conversation.about.secondary or conversation.id.startswith("-"):
            return None
        return ["cline", "--id", conversation.id]


def _messages_in(document: Record, path: str, transcript: Transcript) -> list[Message]:
    """Decode the messages of a session or a compaction, and note those that are malformed."""
    listed = dig(document.value, ("messages",))
    if not isinstance(listed, list):
        raise not_understood(path, "it holds no list of Cline messages", "Do not resume it; restore it from a backup.")
    transcript.damage += malformed_messages(document)
    return [_SHAPE.read(document, ("messages", index)) for index in range(len(listed))]


def _note_history(transcript: Transcript, stored: list[Message]) -> list[Message]:
    """Note the models, replies and errors. Return the messages other than those that are only displayed."""
    history = []
    for message in stored:
        slot = message.slots[0]
        value = slot.value
        transcript.uses(dig(value, ("modelInfo", "id")))
        if dig(value, ("metadata", "displayOnly")) is not True:
            history.append(message)
            if message.role == "assistant" and "modelInfo" in value:
                transcript.replied(message.time, slot)
        elif dig(value, ("metadata", "displayRole")) == "error":
            transcript.failed(message.text, message.time, slot.record, slot.path)
    return history


def _latest_provider(stored: list[Message], manifest: Json) -> str:
    for message in reversed(stored):
        if provider := dig(message.slots[0].value, ("modelInfo", "provider")):
            return string(provider)
    return string(dig(manifest, ("provider",)))


def _note_route(transcript: Transcript, provider: str) -> None:
    custom_provider = "" if provider in _VENDORS else provider
    dialect = "anthropic" if provider == "anthropic" else "chat"
    transcript.goes_to(Route(custom_provider, transcript.model or "", dialect))
    transcript.is_tested_version = transcript.version == _TESTED_VERSION and provider in _TESTED_PROVIDERS
