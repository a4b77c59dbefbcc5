"""goose: every session in one SQLite database, with a row for each message. Mirrors 1.52.0."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

from convdoctor.dialects.dialect import TEXT, media_kind, string
from convdoctor.errors import not_understood
from convdoctor.formats.part_rows import PartList, PartRowsHost
from convdoctor.hostkit.healing import (
    drop_blank_text,
    drop_open_calls,
    drop_orphan_results,
    drop_repeated_results,
    drop_unsigned_reasoning,
    each_part,
    replace_bad_arguments,
)
from convdoctor.hostkit.host import folder_from
from convdoctor.hostkit.passed_reasoning import ReasoningInBlocks
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hostkit.table_layouts import SessionTable
from convdoctor.hostkit.transcript import OnWire, Step, Transcript
from convdoctor.hostkit.wire_forms import media_behind_results, with_reasoning_content
from convdoctor.model.changes import Put
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.messages import Fields, Message, Part, Slot, merged
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.database import Database, Row, RowRecord
from convdoctor.support.system import IS_WINDOWS
from convdoctor.syntax.jsontext import try_loads

_TESTED_SCHEMA = 16
_REQUIRED_KEYS = {
    "text": ("text",), "image": ("data", "mimeType"), "document": ("data",),
    "toolRequest": ("id", "toolCall"), "toolResponse": ("id", "toolResult"),
    "thinking": ("thinking", "signature"), "redactedThinking": ("data",),
    "toolConfirmationRequest": (), "actionRequired": (), "systemNotification": (), "error": ("kind",),
}  # fmt: skip
"""The types of part that goose loads under `_TESTED_SCHEMA`, each with the keys that it requires."""
_PROVIDERS = {
    "anthropic": KnownProvider("anthropic", "anthropic"),
    "openai": KnownProvider("openai"),
    "google": KnownProvider("gemini", "gemini"),
    "aws_bedrock": KnownProvider("bedrock", "bedrock"),
}
_RESPONSES_MODELS = r"(?i)(^|[-/])(o\d+($|-)|gpt-[56]($|[-.]))"
_CALL: Fields = {"id": ("id",), "name": ("toolCall", "value", "name"), "content": ("toolCall", "value", "arguments")}
_CHAT_SIGNATURE = ("metadata", "extra_content", "google", "thought_signature")
_MEDIA: Fields = {"content": ("data",), "media_type": ("mimeType",)}
_THINKING: Fields = {"content": ("thinking",), "signature": ("signature",)}


class GooseParts(PartList, ReasoningInBlocks):
    name = "goose"
    blocks_at = ()

    def parts_of(self, block: dict[str, Json], slot: Slot, index: int) -> list[Part]:
        kind = block.get("type")
        path = (index,)
        if kind == "toolRequest":
            return [_call(block, slot, path)]
        if kind == "toolResponse":
            return [_result(block, slot, path)]
        if kind == "redactedThinking":
            return [Part("reasoning", slot, path, name="redacted_thinking", signature=string(block.get("data")))]
        if kind == "thinking":
            signature = string(block.get("signature"))
            return [Part("reasoning", slot, path, _THINKING, block.get("thinking"), name=kind, signature=signature)]
        return _content(block, slot, path)

    def reasoning_block(self, text: str) -> Json:
        return {"type": "thinking", "thinking": text, "signature": ""}

    def new_result(self, call: Part, text: str) -> Json:
        return {"type": "toolResponse", "id": call.id, "toolResult": {"status": "error", "error": text}}


def _call(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    id = string(block.get("id"))
    call = dig(block, ("toolCall", "value"))
    if not isinstance(call, dict):  # goose could not parse the model's call, and stored an error instead.
        return Part("call", slot, path, {"id": ("id",), "content": ("toolCall",)}, {}, id, "unparseable_tool_call")
    part = Part("call", slot, path, _CALL, call.get("arguments"), id, string(call.get("name")))
    if signature := dig(block, _CHAT_SIGNATURE):
        part.fields = {**_CALL, "signature": _CHAT_SIGNATURE}
        part.signature = string(signature)
    return part


def _result(block: dict[str, Json], slot: Slot, path: JsonPath) -> Part:
    id = string(block.get("id"))
    value = dig(block, ("toolResult", "value"))
    if value is None:
        error = string(dig(block, ("toolResult", "error")))
        return Part("result", slot, path, {"id": ("id",), "content": ("toolResult", "error")}, error, id)
    items_path = ("toolResult", "value") if isinstance(value, list) else ("toolResult", "value", "content")
    children = []
    if isinstance(items := dig(block, items_path), list):
        for index, item in enumerate(items):
            children += _content(item, slot, (*path, *items_path, index))
    return Part("result", slot, path, {"id": ("id",)}, None if children else "", id, children=children)


def _content(block: Json, slot: Slot, path: JsonPath) -> list[Part]:
    """Decode text or media. Other blocks, and those that are meant only for the user, are not sent."""
    audience = dig(block, ("annotations", "audience"))
    if isinstance(audience, list) and "assistant" not in audience:
        return []
    kind = dig(block, ("type",))
    if kind == "text":
        return [Part("text", slot, path, TEXT, string(block.get("text")))]
    if kind == "resource" and isinstance(text := dig(block, ("resource", "text")), str):
        return [Part("text", slot, path, {"content": ("resource", "text")}, text)]
    if kind in ("image", "document"):
        media_type = string(block.get("mimeType"))
        part_kind = "image" if kind == "image" else media_kind(media_type)
        return [Part(part_kind, slot, path, _MEDIA, string(block.get("data")), media_type=media_type)]
    return []


def _with_plain_name(part: Part) -> Part:
    if part.kind != "call":
        return part
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.name)
    return part if name == part.name else part.sent_as(name=name)


def _wrapped_arguments(text: str) -> Json:
    return {"value": text} if text else {}


def _with_neighbours_merged(messages: Sequence[Message]) -> list[Message]:
    """Merge consecutive prompts, such as a prompt and the context stored after it, and consecutive replies."""
    sent: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        neighbours = list(run)
        sent += neighbours if role == "tool" else [merged(neighbours)]
    return sent


def _with_split_replies_joined(messages: Sequence[Message]) -> list[Message]:
    """Join the calls of one reply again. goose stores each in a row of its own, with a copy of the reasoning."""
    sent: list[Message] = []
    reply_at = None  # This is the index of the last reply, as long as only results follow it.
    for message in messages:
        if reply_at is not None and _continues(sent[reply_at], message):
            sent[reply_at] = merged([sent[reply_at], message.with_parts(message.of("call"))])
            continue
        if message.role != "tool":
            reply_at = len(sent) if message.role == "assistant" else None
        sent.append(message)
    return sent


def _continues(reply: Message, message: Message) -> bool:
    if message.role != "assistant" or not message.of("call") or message.of("text"):
        return False
    reasoning = _reasoning_content(message)
    return bool(reasoning) and reasoning == _reasoning_content(reply)


def _reasoning_content(reply: Message) -> str:
    return "".join(part.text for part in reply.of("reasoning"))


def _is_hidden(record: RowRecord) -> bool:
    return dig(try_loads(record.row.get("metadata_json")), ("agentVisible",)) is False


class Goose(PartRowsHost):
    name = "goose"
    layout = SessionTable("messages", "session_id", "content_json", "created_timestamp", ties=("id",))
    requires: ClassVar = {"sessions": ("id", "working_dir"), "messages": ("role",)}
    shape = GooseParts()
    message_id = "message_id"
    speaks = Speaks(providers=_PROVIDERS, responses_models=_RESPONSES_MODELS)
    sending = (
        drop_blank_text,
        drop_orphan_results,
        drop_repeated_results,
        drop_open_calls,
        replace_bad_arguments(_wrapped_arguments),
        Step(each_part(_with_plain_name), only=("chat",)),
        Step(drop_unsigned_reasoning, unless=("chat",)),
    )

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        if os.environ.get("GOOSE_PATH_ROOT"):
            data = folder_from("GOOSE_PATH_ROOT") / "data"
        elif IS_WINDOWS:
            data = folder_from("APPDATA", "AppData", "Roaming") / "Block" / "goose" / "data"
        else:
            data = folder_from("XDG_DATA_HOME", ".local", "share") / "goose"
        return [data / "sessions" / "sessions.db"]

    def fill(self, transcript: Transcript, session: Row, records: Sequence[RowRecord]) -> None:
        transcript.goes_to(self._route_of(session))

        hidden = set(filter(_is_hidden, records))
        transcript.messages = list(self.messages_in(record for record in records if record not in hidden))
        transcript.left_out(self.messages_in(record for record in records if record in hidden))
        for message in transcript.messages:
            if message.role == "assistant":
                transcript.replied(message.time)
        transcript.about.project = string(session["working_dir"]) or None
        transcript.about.compacted = bool(records) and records[0] in hidden
        for record in records:  # goose loads the hidden rows too.
            transcript.damage += self._unloadable_parts(record)

    def _route_of(self, session: Row) -> Route:
        provider = string(session.get("provider_name"))
        model = string(dig(try_loads(session.get("model_config_json")), ("model_name",)))
        if provider == "openai" and re.search(_RESPONSES_MODELS, model):
            return Route(provider, model, "responses")
        return Route(provider, model, self.speaks.dialect_for(provider))

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        dialect = transcript.route.dialect
        messages = _with_neighbours_merged(messages)
        if dialect == "chat":
            messages = _with_split_replies_joined(messages)
        if dialect in ("chat", "gemini"):
            messages = media_behind_results(messages, "Image from the tool:")
        if dialect == "chat":
            return OnWire(with_reasoning_content(messages, _reasoning_content), is_grouped=True)
        return OnWire(messages)

    def _unloadable_parts(self, record: RowRecord) -> Iterator[Damage]:
        for index, block in enumerate(record.value):
            kind = string(dig(block, ("type",)))
            if kind in _REQUIRED_KEYS and all(block.get(key) is not None for key in _REQUIRED_KEYS[kind]):
                continue
            # Versions of goose with another schema know other types of part.
            schema = self._schema_version(record.database)
            if schema > _TESTED_SCHEMA:
                raise not_understood(
                    self.store, f'it has a part of type "{kind}" in a layout that convdoctor does not know'
                )
            if schema == _TESTED_SCHEMA:
                as_text = Put(record, (index,), self.shape.text_block(to_text(block), "user"))
                problem = (
                    "lacks a key that goose needs" if kind in _REQUIRED_KEYS else "has a type that goose does not know"
                )
                message = f'this "{kind}" part {problem}, so the session does not load'
                fix = Fix("keep the part as text", [Mend(changes=[as_text])])
                yield Damage("malformed", "fatal", record.locate((index,)), message, fix)

    def _schema_version(self, database: Database) -> int:
        table = self.table("schema_version")
        versions = database.sorted_values(table, "version") if table in database.tables else []
        return int(max(versions, default=0))

    def new_cells(self, message: Json) -> dict[str, Any]:
        return {**super().new_cells(message), "metadata_json": '{"userVisible":true,"agentVisible":true}'}

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["goose", "session", "--resume", "--session-id", conversation.id]
