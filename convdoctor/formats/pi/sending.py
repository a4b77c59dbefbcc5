"""From pi's messages to those of each API. Mirrors pi-ai 0.73.1 and 1.10.0."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from convdoctor.formats.pi.reasoning import chat_keys, responses_items, with_native_reasoning
from convdoctor.formats.pi.tree import Author, Entry
from convdoctor.hostkit.healing import well_formed, with_id
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.wire_forms import as_string, chat_reply, media_behind_results
from convdoctor.model.messages import Message, Part, merged

NO_RESULT = "No result provided"


class Habits(NamedTuple):
    """Where the versions of pi, and the programs built on it, differ in what they send."""

    keeps_blank_thinking: bool = True
    """For Claude: thinking that has a signature but no text."""
    sends_item_ids: bool = True


def for_model(entries: Iterable[tuple[Entry, Message]], route: Route, thinking_as_text: bool) -> list[Message]:
    """Another model's turns lose their signatures, and their call ids are converted. Failed replies are left empty."""
    messages: list[Message] = []
    new_ids: dict[str, str] = {}
    author = Author.of(route)
    for entry, message in entries:
        if entry.failed:
            message = message.with_parts([])
        elif entry.role == "assistant" and entry.author != author:
            parts = (_from_other_model(part, route, new_ids, thinking_as_text) for part in message.parts)
            message = message.with_parts([part for part in parts if part])
        elif entry.role == "assistant" and route.dialect == "responses":
            message = with_native_reasoning(message)
        elif new_ids and message.role == "tool":
            message = message.with_parts([with_id(part, new_ids.get(part.id, part.id)) for part in message.parts])
        messages.append(message)
    return messages


def _from_other_model(part: Part, route: Route, new_ids: dict[str, str], thinking_as_text: bool) -> Part | None:
    if part.kind == "reasoning":
        return part.sent_as(kind="text", name="", signature="") if thinking_as_text and not part.blank else None
    if part.kind != "call":
        return part.sent_as(signature="") if part.signature else part
    new = new_ids[part.id] = _converted_id(part.id, route)
    fields = {name: path for name, path in part.fields.items() if name != "signature"}
    return part.sent_as(id=new, signature="", fields=fields)


def _converted_id(id: str, route: Route) -> str:
    if route.dialect == "chat" and "|" not in id:
        return id[:40] if route.provider == "openai" else id
    id = id.partition("|")[0] if route.dialect in ("chat", "responses") else id
    return re.sub(r"[^a-zA-Z0-9_-]", "_", id)[: 40 if route.dialect == "chat" else 64]


def with_stubs(messages: Sequence[Message], text: str = NO_RESULT) -> list[Message]:
    """A call with no result before the next turn gets one. A result that comes later is sent all the same."""
    sent: list[Message] = []
    owed: list[Part] = []
    for message in (*messages, None):
        if message and message.role == "tool":
            owed = [call for call in owed if call.id != message.parts[0].id]
        else:
            sent += [Message("tool", [Part("result", content=text, id=c.id, name=c.name, failed=True)]) for c in owed]
            owed = message.of("call") if message and message.role == "assistant" else []
        if message:
            sent.append(message)
    return sent


def on_the_wire(messages: Sequence[Message], route: Route, habits: Habits, keep_blanks: bool = False) -> list[Message]:
    """The messages with the boundaries that they have in the request."""
    dialect, sent = route.dialect, []
    for message in messages:
        each = (p if keep_blanks and is_blank_text(p) else _sent(p, message.role, route, habits) for p in message.parts)
        parts = [part for part in each if part]
        if dialect == "chat" and message.role == "assistant":
            message = _chat_reply(message.with_parts(parts), route)
            sent += [message] if message.parts else []
        elif parts:
            sent.append(message if parts == message.parts else message.with_parts(parts))
    if dialect == "chat":
        return media_behind_results(sent, "Attached image(s) from tool result:")
    if dialect == "responses":
        return responses_items(sent, habits.sends_item_ids)
    # Results share one user message. No other neighbours are merged, which matters to the indexes in errors.
    runs = [list(run) for _, run in groupby(sent, lambda message: message.role == "tool" or message)]
    return [merged(run, "user" if run[0].role == "tool" else None) for run in runs]


def _chat_reply(reply: Message, route: Route) -> Message:
    """Signatures are sent only as the reply's reasoning keys. DeepSeek always gets `reasoning_content`."""
    sent = chat_reply(reply, keeps_reasoning=False)
    sent.extra = {"reasoning_content": ""} if "deepseek" in route.model.lower() else None
    if any(part.signature for part in reply.parts):
        sent.parts = [part.sent_as(signature="") if part.signature else part for part in sent.parts]
        sent.extra = {**(sent.extra or {}), **chat_keys(reply)}
    return sent


def is_blank_text(part: Part) -> bool:
    return part.kind == "text" and part.blank


def _sent(part: Part, role: str, route: Route, habits: Habits) -> Part | None:
    kind, dialect = part.kind, route.dialect
    if kind == "opaque":
        return None
    if dialect == "gemini" and (kind == "reasoning" or (kind == "text" and part.signature)):
        is_sent = part.signature or not part.blank
        return well_formed(part.sent_as(name="thought") if kind == "reasoning" else part, "") if is_sent else None
    if is_blank_text(part) and (dialect in ("anthropic", "bedrock") or role == "assistant"):
        return None
    if kind == "reasoning" and part.fields and dialect in ("anthropic", "bedrock"):
        if part.blank and not (habits.keeps_blank_thinking and part.signature.strip()):
            return None
        if not part.signature.strip():
            part = part.sent_as(kind="text", name="")
    if kind == "call" or kind == "result":
        part = with_id(part, _wire_id(part.id, route))
    if kind == "call":
        return part.sent_as(content={}) if part.content is None and dialect in ("anthropic", "gemini") else part
    if kind == "result" and not any(child.kind == "image" for child in part.children):
        part = as_string(part)
        if not part.size and dialect in ("chat", "responses"):
            part = part.sent_as(content="(see attached image)")  # pi's words, image or not
    return well_formed(part, "")


def _wire_id(id: str, route: Route) -> str:
    if route.dialect == "responses":
        return id.partition("|")[0]
    if route.provider == "mistral" and not (len(id) == 9 and id.isalnum()):
        import hashlib

        # pi derives nine characters too, by a hash of its own.
        return hashlib.sha256(id.encode("utf-8", "replace")).hexdigest()[:9]
    return id
