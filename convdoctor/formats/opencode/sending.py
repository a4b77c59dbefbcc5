"""From a session's rows to the messages of each API."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.dialect import string
from convdoctor.formats.opencode.reasoning import has_lost_signature, item_keys, signed_chat_keys
from convdoctor.formats.opencode.session import Turn
from convdoctor.formats.opencode.shape import KNOWN_TYPES, PartShape
from convdoctor.hostkit.healing import well_formed, with_id
from convdoctor.hostkit.passed_reasoning import as_items
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.wire_forms import chat_reply, media_behind_results
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Record

_SIGNED_REASONING_ONLY = ("openrouter", "github-copilot")


def _is_mistral(route: Route) -> bool:
    return route.provider == "mistral" or route.model_matches("(mis|devs|codes|pix|mix)tral")


def is_left_out(turn: Turn) -> bool:
    """A failed reply is, unless it was aborted after it had said or done something."""
    if turn.get("role") != "assistant" or not turn.get("error"):
        return turn.get("role") not in ("user", "assistant")
    has_content = any(part.value.get("type") not in ("step-start", "reasoning") for part in turn.parts)
    return not (turn.get("error", "name") == "MessageAbortedError" and has_content)


def is_foreign(turn: Turn, route: Route) -> bool:
    """Whether another model than the next request's wrote it."""
    return (turn.get("providerID"), turn.get("modelID")) != (route.provider, route.model)


def messages_of(turn: Turn, route: Route) -> Iterator[Message]:
    """Each step of a reply is a message, followed by its results."""
    rows: list[list[Record]] = [[]]
    has_unknown = any(string(record.value.get("type")) not in KNOWN_TYPES for record in turn.parts)
    for record in turn.parts:
        if record.value.get("type") == "step-start":
            rows.append([])
        rows[-1].append(record)
    steps = [_parts_of(step) for step in rows]
    role, time = "assistant" if turn.get("role") == "assistant" else "user", turn.record.row["time_created"]
    foreign, has_metadata = is_foreign(turn, route), any("metadata" in record.value for record in turn.parts)
    signed = route.dialect != "gemini" and any(p.kind == "reasoning" and p.signature for step in steps for p in step)
    for step in steps:
        parts = [part for stored in step if (part := _sent(stored, role, route, foreign, signed))]
        if has_unknown:  # that part may be the content, so the message must not be judged as empty
            parts = [part for part in parts if part.kind != "text" or not part.blank]
        if said := [part for part in parts if part.kind != "result"]:
            slots = tuple(dict.fromkeys(part.slot for part in said if part.slot))
            message = Message(role, said, slots, "string" if route.dialect == "chat" else "list", time=time)
            if role == "assistant" and route.dialect == "chat" and has_metadata and not foreign:
                message.extra = signed_chat_keys(message)
            yield message
        yield from (Message("tool", [p], (p.slot,), time=time) for p in parts if p.kind == "result" and p.slot)


def _parts_of(step: Sequence[Record]) -> list[Part]:
    shape = PartShape(step)
    return [part for record in step for part in shape.read(record).parts]


def _sent(part: Part, role: str, route: Route, foreign: bool, signed: bool) -> Part | None:
    if foreign and part.signature and part.kind != "reasoning":
        part = part.sent_as(signature="")
    if part.kind == "reasoning" and route.dialect == "gemini" and not foreign:
        return part.sent_as(name="thought") if part.size else None
    if part.kind == "reasoning" and not foreign and has_lost_signature(part.raw):
        return None
    if not route.heals and not (part.kind == "reasoning" and foreign):
        return part
    filters_blanks = route.dialect in ("anthropic", "bedrock")
    if part.kind == "text" and not part.size:
        if signed:  # a space keeps the signed reasoning around it in its place
            return part.sent_as(content=" ")
        return None if role == "user" or filters_blanks else part
    if part.kind == "reasoning" and foreign:
        return None if part.blank else well_formed(part.sent_as(kind="text", name="", signature=""))
    if part.kind == "reasoning" and filters_blanks and not part.signature:
        return None
    if part.kind in ("call", "result"):
        part = with_id(part, _wire_id(part.id, route))
    return part if part.kind not in ("text", "reasoning", "result") else well_formed(part)


def _wire_id(id: str, route: Route) -> str:
    if _is_mistral(route):
        return re.sub(r"[^a-zA-Z0-9]", "", id)[:9].ljust(9, "0")
    return re.sub(r"[^a-zA-Z0-9_-]", "_", id) if "claude" in route.model else id


def on_the_wire(turns: Sequence[Turn], route: Route) -> list[Message]:
    messages = [message for turn in turns if not is_left_out(turn) for message in messages_of(turn, route)]
    if route.dialect == "chat" or (route.dialect == "gemini" and not route.model_matches("gemini-3")):
        messages = media_behind_results(messages, "Attached media from tool result:")
    if route.dialect == "responses":
        return as_items(messages, item_keys)
    if route.dialect != "chat":
        return DIALECTS[route.dialect].arrange(messages)
    sent: list[Message] = []
    for message in messages:
        if message.role == "user" and sent and sent[-1].role == "tool" and _is_mistral(route) and route.heals:
            sent.append(Message("assistant", [Part("text", content="Done.")], form="string"))
        if message.role == "assistant":
            signed, message = message.extra, chat_reply(message, route.model_matches("deepseek"), no_text="string")
            if signed or route.provider in _SIGNED_REASONING_ONLY:
                message.extra = signed
            if message.of("call"):  # an empty text beside calls is the same "" as none
                message.parts = [part for part in message.parts if part.kind != "text" or part.size]
        sent.append(message)
    return sent
