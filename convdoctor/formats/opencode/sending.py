"""How opencode turns a session's rows into messages, mends them, and lays them out for each API."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from convdoctor.dialects import DIALECTS
from convdoctor.dialects.dialect import string
from convdoctor.formats.opencode.reasoning import has_lost_signature, item_keys, signed_chat_keys
from convdoctor.formats.opencode.session import Turn
from convdoctor.formats.opencode.shape import KNOWN_TYPES, PartShape
from convdoctor.hostkit.healing import map_parts, well_formed, with_id
from convdoctor.hostkit.passed_reasoning import as_items
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hostkit.wire_forms import chat_reply, media_behind_results
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Record
from convdoctor.stores.database import RowRecord

CLAUDE_DIALECTS = ("anthropic", "bedrock")
_PROVIDERS_WITH_ONLY_SIGNED_REASONING = ("openrouter", "github-copilot")


def loaded_messages(turns: Sequence[Turn], route: Route) -> list[Message]:
    """Return the messages as opencode loads them for the route's model, before any healing."""
    messages = [message for turn in turns if not turn.is_left_out for message in messages_of(turn, route)]
    # opencode moves the media before it heals, so the healing for Mistral also sees the added user message.
    if route.dialect == "chat" or (route.dialect == "gemini" and not route.model_matches("gemini-3")):
        return media_behind_results(messages, "Attached media from tool result:")
    return messages


def messages_of(turn: Turn, route: Route) -> Iterator[Message]:
    """Yield a message for each step of a turn, followed by that step's results."""
    role = "assistant" if turn.get("role") == "assistant" else "user"
    for parts in _steps_for_model(turn, route):
        if said := [part for part in parts if part.kind != "result"]:
            yield Message(role, said, _slots_of(said), "string" if route.dialect == "chat" else "list", time=turn.time)
        for part in parts:
            if part.kind == "result" and part.slot:
                yield Message("tool", [part], (part.slot,), time=turn.time)


def _slots_of(parts: Sequence[Part]) -> tuple[Slot, ...]:
    return tuple(dict.fromkeys(part.slot for part in parts if part.slot))


def _stored_steps(turn: Turn) -> list[list[Part]]:
    steps: list[list[Record]] = []
    for record in turn.parts:
        if not steps or record.value.get("type") == "step-start":
            steps.append([])
        steps[-1].append(record)
    return [_parts_of(step) for step in steps]


def _parts_of(step: Sequence[Record]) -> list[Part]:
    shape = PartShape(step)
    return [part for record in step for part in shape.read(record).parts]


def _steps_for_model(turn: Turn, route: Route) -> list[list[Part]]:
    steps = _stored_steps(turn)
    if any(part.signature or part.kind == "reasoning" for step in steps for part in step):
        convert = partial(_from_same_model, route=route) if turn.is_from(route) else _from_other_model
        steps = [list(filter(None, map(convert, step))) for step in steps]
    if any(string(record.value.get("type")) not in KNOWN_TYPES for record in turn.parts):
        # The unknown part may be the content, so the message must not be judged as empty.
        steps = [[part for part in step if part.kind != "text" or not part.blank] for step in steps]
    return steps


def _from_same_model(part: Part, route: Route) -> Part | None:
    if part.kind != "reasoning":
        return part
    if route.dialect == "gemini":
        return part.sent_as(name="thought") if part.size else None
    return None if has_lost_signature(part.raw) else part


def _from_other_model(part: Part) -> Part | None:
    if part.kind == "reasoning":
        return None if part.blank else well_formed(part.sent_as(kind="text", name="", signature=""))
    return part.sent_as(signature="") if part.signature else part


def _turn_of(slot: Slot, transcript: Transcript) -> Turn:
    assert isinstance(slot.record, RowRecord)
    turns_by_id: dict[str, Turn] = transcript.state
    return turns_by_id[slot.record.row["message_id"]]


def _without(messages: list[Message], gone: Collection[Part]) -> list[Message]:
    """Drop these parts with their slots, since each part is a row of its own. Drop a message that is left empty."""
    if not gone:
        return messages
    kept = []
    for message in messages:
        parts = [part for part in message.parts if part not in gone]
        if len(parts) == len(message.parts):
            kept.append(message)
        elif parts:
            kept.append(Message(message.role, parts, _slots_of(parts), message.form, time=message.time))
    return kept


def _empty_texts(messages: Sequence[Message]) -> list[Part]:
    return [part for message in messages for part in message.parts if not part.size and part.kind == "text"]


def pad_text_beside_signed_reasoning(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Replace empty text in a signed turn with a space, which keeps the reasoning around it in its place."""
    if transcript.route.dialect == "gemini":
        return messages
    padded = {part for part in _empty_texts(messages) if part.slot and _is_signed(_turn_of(part.slot, transcript))}
    if not padded:
        return messages
    return map_parts(messages, lambda part: part.sent_as(content=" ") if part in padded else part)


def _is_signed(turn: Turn) -> bool:
    return any(part.kind == "reasoning" and part.signature for step in _stored_steps(turn) for part in step)


def drop_empty_text(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Drop empty text from the user's messages, and for Claude from all messages."""
    if transcript.route.dialect in CLAUDE_DIALECTS:
        return _without(messages, set(_empty_texts(messages)))
    return _without(messages, set(_empty_texts([message for message in messages if message.role == "user"])))


def drop_unsigned_thinking(messages: list[Message], dialect: str) -> list[Message]:
    unsigned = {
        part for message in messages for part in message.parts if part.kind == "reasoning" and not part.signature
    }
    return _without(messages, unsigned)


def is_mistral(transcript: Transcript) -> bool:
    return transcript.route.provider == "mistral" or transcript.route.model_matches("(mis|devs|codes|pix|mix)tral")


def is_claude(transcript: Transcript) -> bool:
    return "claude" in transcript.route.model


def make_ids_for_mistral(messages: list[Message], dialect: str) -> list[Message]:
    def converted(part: Part) -> Part:
        return with_id(part, re.sub(r"[^a-zA-Z0-9]", "", part.id)[:9].ljust(9, "0"))

    return map_parts(messages, converted, ("call", "result"))


def make_ids_for_claude(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, lambda part: with_id(part, re.sub(r"[^a-zA-Z0-9_-]", "_", part.id)) if part.id else part)


def replace_lone_surrogates(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, well_formed, ("text", "reasoning", "result"))


def add_reply_after_results(messages: list[Message], dialect: str) -> list[Message]:
    """Put a reply between a result and a user message, because Mistral rejects the one directly after the other."""
    sent: list[Message] = []
    for message in messages:
        if message.role == "user" and sent and sent[-1].role == "tool":
            sent.append(Message("assistant", [Part("text", content="Done.")], form="string"))
        sent.append(message)
    return sent


def on_the_wire(messages: list[Message], transcript: Transcript) -> list[Message]:
    dialect = transcript.route.dialect
    if dialect == "responses":
        return as_items(messages, item_keys)
    if dialect == "chat":
        return [_chat_reply(message, transcript) if message.role == "assistant" else message for message in messages]
    return DIALECTS[dialect].arrange(messages)


def _chat_reply(reply: Message, transcript: Transcript) -> Message:
    route = transcript.route
    sent = chat_reply(reply, keeps_reasoning=route.model_matches("deepseek"), no_text="string")
    signed_keys = None
    if any("metadata" in slot.value for slot in reply.slots) and _turn_of(reply.slots[0], transcript).is_from(route):
        signed_keys = signed_chat_keys(reply)
    if signed_keys or route.provider in _PROVIDERS_WITH_ONLY_SIGNED_REASONING:
        sent.extra = signed_keys
    if sent.of("call"):  # Beside calls, an empty text and no text are both sent as "".
        sent.parts = [part for part in sent.parts if part.kind != "text" or part.size]
    return sent
