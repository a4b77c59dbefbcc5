"""The healing steps that a layout can name in `heals`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby
from zlib import crc32

from convdoctor.hostkit import healing
from convdoctor.hostkit.healing import HealingStep
from convdoctor.layouts.stored import Projected
from convdoctor.model.messages import MEDIA, Message, Part, merged

_USUAL_ID = re.compile(r"[\w-]{0,40}", re.ASCII)


def _with_usual_id(part: Part) -> Part:
    if part.kind not in ("call", "result") or _USUAL_ID.fullmatch(part.id):
        return part
    return healing.with_id(part, f"call_{crc32(ascii(part.id).encode()):08x}")


def join_parallel_calls(messages: list[Message], dialect: str) -> list[Message]:
    """Where each call is a record of its own, adjacent ones were made in one reply."""
    runs = groupby(messages, lambda message: bool(message.of("call")))
    return [message for has_calls, run in runs for message in ([_as_one_reply(list(run))] if has_calls else run)]


def _as_one_reply(messages: list[Message]) -> Message:
    reply = merged(messages)
    reply.form = messages[0].form
    return reply


def _drop_blank_replies(messages: list[Message], dialect: str) -> list[Message]:
    return [message for message in messages if message.role != "assistant" or not _is_blank(message)]


def _is_blank(message: Message) -> bool:
    return all(part.kind == "text" and part.blank for part in message.parts)


def _drop_messages_without_parts(messages: list[Message], dialect: str) -> list[Message]:
    """Drop a message in which the layout finds nothing. One that stores an empty text stays."""

    def has_no_parts(message: Message) -> bool:
        record = message.slots[0].record if message.slots else None
        return isinstance(record, Projected) and not record.pieces and _is_blank(message)

    return [message for message in messages if not has_no_parts(message)]


def _drop_text_beside_calls(messages: list[Message], dialect: str) -> list[Message]:
    texts = [part for message in messages if message.of("call") for part in message.of("text")]
    return healing.without(messages, texts)


def _drop_reasoning(messages: list[Message], dialect: str) -> list[Message]:
    return healing.without(messages, [part for message in messages for part in message.of("reasoning")])


def _without_attachments(part: Part) -> Part:
    kept = [child for child in part.children if child.kind not in MEDIA]
    return part if len(kept) == len(part.children) else part.sent_as(children=kept)


HEALING_STEPS: Mapping[str, HealingStep] = {
    "answer-open-calls": healing.answer_open_calls("No result."),
    "drop-blank-replies": _drop_blank_replies,
    "drop-blank-text": healing.drop_blank_text,
    "drop-messages-without-parts": _drop_messages_without_parts,
    "drop-open-calls": healing.drop_open_calls,
    "drop-orphan-results": healing.drop_orphan_results,
    "drop-reasoning": _drop_reasoning,
    "drop-repeated-results": healing.drop_repeated_results,
    "drop-result-attachments": healing.each_part(_without_attachments),
    "drop-text-beside-calls": _drop_text_beside_calls,
    "drop-unsigned-reasoning": healing.drop_unsigned_reasoning,
    "move-late-results": healing.move_late_results,
    "replace-bad-arguments": healing.replace_bad_arguments(),
    "replace-bad-call-ids": healing.each_part(_with_usual_id),
}
