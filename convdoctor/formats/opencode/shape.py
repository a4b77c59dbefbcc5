"""opencode's parts. Each is a row of its own, and a `tool` part is a call and its result together."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.dialects.dialect import TEXT, WHOLE, media_at_url, media_kind, string
from convdoctor.dialects.shape import Shape, remove_message
from convdoctor.errors import Declined
from convdoctor.formats.opencode.reasoning import CHAT_KEYS, signature_path, signature_paths_of
from convdoctor.model.changes import Change, Cut, Put, Spawn
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Fields, Message, Part, Slot
from convdoctor.model.records import Json, JsonPath, Record, dig

KNOWN_TYPES = frozenset({
    "text", "tool", "reasoning", "file", "compaction", "subtask",
    "step-start", "step-finish", "snapshot", "patch", "agent", "retry",
})  # fmt: skip
_CALL: Fields = {"id": ("callID",), "name": ("tool",), "content": ("state", "input")}
_THINKING: Fields = {"content": ("text",), "signature": ("metadata", "anthropic", "signature")}
_STATE = ("state",)
_FIXED_TEXTS = {"compaction": "What did we do so far?", "subtask": "The following tool was executed by the user"}
_INLINED = ("text/plain", "application/x-directory")
"""The types of file whose content is already in a text part beside them."""


class PartShape(Shape):
    """A part does not know its message's role, so the caller gives that."""

    name = "opencode"

    def __init__(self, step: Sequence[Record]) -> None:
        self._step = step
        """The rows that are sent as one message."""

    def decode(self, value: Json, slot: Slot) -> Message:
        return Message("assistant", _parts(value, slot) if isinstance(value, dict) else [], (slot,))

    def new_result(self, call: Part, text: str) -> Json:
        raise Declined("a result is kept in the row of its call")

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "result" and field in ("id", "name"):
            return []  # A result shares its id and name with its call.
        if field == "media":
            record = slot.record
            media_type, data = value
            url = f"data:{media_type};base64,{data}"
            return [Put(record, (*part.path, "mime"), media_type), Put(record, (*part.path, "url"), url)]
        return super().set(slot, part, field, value)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        """Change a reasoning key, whose value is spread over the step's rows. No other key that is sent is stored."""
        if key in CHAT_KEYS and value is REMOVE:
            return [Cut(row, CHAT_KEYS[key]) for row in self._step if dig(row.value, CHAT_KEYS[key]) is not None]
        if key in ("reasoning_content", "reasoning", "reasoning_text") and value is REMOVE:
            return [Cut(row, ()) for row in self._step if row.value.get("type") == "reasoning"]
        if key == "reasoning_content":
            return [Spawn(slot.record, (), {"type": "reasoning", "text": value, "time": {"start": 0, "end": 0}})]
        return super().set_key(slot, path, key, value)

    def drop(self, slot: Slot, part: Part) -> list[Change]:
        """Drop a part. Reasoning loses only its signature, so its text and the metadata that shows the API remain."""
        if part.kind == "reasoning" and (paths := signature_paths_of(slot.value)):
            return [Cut(slot.record, path) for path in paths]
        return [remove_message(slot)] if part.kind == "result" else super().drop(slot, part)

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.kind in ("call", "result"):
            raise Declined("a call and its result are kept in one row, which cannot become two texts")
        if part.kind == "text" and "content" in part.fields:
            return self.set(slot, part, "content", text)
        if not part.path:
            return [Put(slot.record, (), self.text_block(text, role))]
        output = string(dig(slot.value, ("state", "output")))
        return [Cut(slot.record, part.path), Put(slot.record, ("state", "output"), f"{output}\n{text}".lstrip("\n"))]

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        return []


def _parts(value: dict[str, Json], slot: Slot) -> list[Part]:
    kind = string(value.get("type"))
    if kind == "text":
        return [] if value.get("ignored") else [_signed(Part("text", slot, (), TEXT, string(value.get("text"))), value)]
    if kind == "tool":
        return _exchange(value, slot)
    if kind == "reasoning":
        return [_reasoning(value, slot)]
    if kind == "file" and value.get("mime") not in _INLINED:
        return [_file(value, slot, ())]
    return [Part("text", content=_FIXED_TEXTS[kind])] if kind in _FIXED_TEXTS else []


def _file(value: Json, slot: Slot, path: JsonPath) -> Part:
    mime, name = string(dig(value, ("mime",))), string(dig(value, ("filename",)))
    part = media_at_url(media_kind(mime), slot, path, ("url",), dig(value, ("url",)), name)
    if path or not part.media_type:  # an attachment is sent with its `mime`, a user's file with its URL's type
        part.media_type = mime
    return part


def _reasoning(value: dict[str, Json], slot: Slot) -> Part:
    signed = dig(value, ("metadata", "anthropic")) or dig(value, ("metadata", "bedrock"))
    if redacted := dig(signed, ("redactedData",)):
        return Part("reasoning", slot, name="redacted_thinking", signature=string(redacted))
    return _signed(Part("reasoning", slot, (), _THINKING, string(value.get("text")), name="thinking"), value)


def _signed(part: Part, value: dict[str, Json]) -> Part:
    if path := signature_path(value):
        part.fields, part.signature = {**part.fields, "signature": path}, string(dig(value, path))
    return part


def _exchange(value: dict[str, Json], slot: Slot) -> list[Part]:
    """Return the call and the result of a `tool` part."""
    state = value.get("state")
    if not isinstance(state, dict) or dig(value, ("metadata", "providerExecuted")):
        return []
    call = Part("call", slot, (), _CALL, state.get("input"), string(value.get("callID")), string(value.get("tool")))
    result = _result(call, state, slot)
    return [_signed(call, value), result] if result else []


def _result(call: Part, state: dict[str, Json], slot: Slot) -> Part | None:
    def stored(path: JsonPath, failed: bool = False) -> Part:
        output = string(dig(state, path))
        return Part("result", slot, _STATE, {"content": path}, output, call.id, call.name, failed=failed)

    def made_up(text: str, failed: bool = False) -> Part:
        return Part("result", slot, _STATE, {}, text, call.id, call.name, failed=failed)

    status = state.get("status")
    if status in ("pending", "running"):
        return made_up("[Tool execution was interrupted]", failed=True)
    if status == "error":
        has_output = dig(state, ("metadata", "interrupted")) and isinstance(dig(state, ("metadata", "output")), str)
        return stored(("metadata", "output")) if has_output else stored(("error",), failed=True)
    if status != "completed":
        return None
    if dig(state, ("time", "compacted")):
        return made_up("[Old tool result content cleared]")
    if not state.get("attachments") or not isinstance(state["attachments"], list):
        return stored(("output",))
    children = _output_and_attachments(state, slot)
    return Part("result", slot, _STATE, {"content": ("output",)}, None, call.id, call.name, children=children)


def _output_and_attachments(state: dict[str, Json], slot: Slot) -> list[Part]:
    output = string(state.get("output"))
    parts = [Part("text", slot, (*_STATE, "output"), WHOLE, output)] if output else []
    for index, attachment in enumerate(state["attachments"]):
        file = _file(attachment, slot, (*_STATE, "attachments", index))
        if not file.url or file.url.startswith("data:"):  # A link is not sent.
            parts.append(file)
    return parts
