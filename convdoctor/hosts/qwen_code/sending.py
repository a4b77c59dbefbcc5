"""What Qwen Code sends for a chain of records."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.dialects.gemini import Gemini
from convdoctor.hostkit.healing import (
    HealingStep,
    answer_open_calls,
    drop_blank_text,
    drop_orphan_results,
    drop_repeated_results,
    each_part,
    move_late_results,
    replace_bad_arguments,
    with_id,
    without,
)
from convdoctor.hostkit.outgoing import outgoing
from convdoctor.hostkit.turns import Turns
from convdoctor.hosts.qwen_code.chain import Chain, summary_in
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.pairing import pair
from convdoctor.model.records import Json, Record, dig
from convdoctor.options import Options

_DIALECTS = {"anthropic": "anthropic", "gemini": "gemini", "vertex-ai": "gemini", "openai-responses": "responses"}
_SUMMARY = ("systemPayload", "compressedHistory")


class _Contents(Gemini):
    """Gemini's layout under another name, since each result is a message of its own."""

    name = "qwen-code"


_SHAPE = _Contents()


def conversation_of(id: str, chain: Chain, options: Options) -> Conversation:
    turns, messages, unsent = Turns(), list[Message](), list[Message]()
    last, compacted = dict[str, Json](), False
    for pieces in map(chain.by_id.__getitem__, chain.path):
        record, last = pieces[0], pieces[0].value
        turns.use(version=last.get("version"))
        if summary := summary_in(last):
            unsent += messages
            messages, compacted = [_SHAPE.read(record, (*_SUMMARY, index)) for index in range(len(summary))], True
        elif last["type"] == "system":
            _read_telemetry(record, turns)
        elif said := [_SHAPE.read(piece, ("message",)) for piece in pieces if _is_sent(piece.value)]:
            messages.append(message := merged(said))
            message.time = last.get("timestamp")
            if last["type"] == "assistant" and last.get("model"):
                turns.use(last["model"])
                turns.replied(message.slots[0], message.time)
    turns.follow(options)
    conversation = outgoing(id, messages, _steps(turns.dialect), turns.dialect)
    turns.describe(conversation, was_run=turns.version == "0.24.4" and turns.dialect in ("chat", "anthropic"))
    about = conversation.about
    about.project = cwd if isinstance(cwd := last.get("cwd"), str) else None
    about.updated, about.secondary, about.compacted = last.get("timestamp"), bool(last.get("isSidechain")), compacted
    about.unsent, about.first_prompt = unsent if options.unsent else [], unsent[0].text if unsent else None
    conversation.behaviour.open_call = "sent"
    conversation.damage, conversation.host_state = chain.damage, chain
    return conversation


def _is_sent(record: Json) -> bool:
    return isinstance(dig(record, ("message", "parts")), list) and record.get("subtype") != "realtime_message"


def _read_telemetry(record: Record, turns: Turns) -> None:
    """Subagents and side queries log here too."""
    event = dig(record.value, ("systemPayload", "uiEvent"))
    name = dig(event, ("event.name",))
    if name not in ("qwen-code.api_response", "qwen-code.api_error") or event.get("subagent_name"):
        return
    if not str(event.get("prompt_id")).startswith("side-query"):
        turns.use(event.get("model"), _DIALECTS.get(str(event.get("auth_type")), "chat"))
        turns.failed(event.get("error_message"), record.value.get("timestamp"), record)


def _steps(dialect: str) -> Iterator[HealingStep]:
    if dialect != "gemini":
        yield from (_drop_calls_without_own_id, each_part(_with_plain_output))
    yield from (drop_repeated_results, drop_orphan_results, move_late_results, drop_blank_text, replace_bad_arguments())
    yield answer_open_calls("Tool execution result was not recorded.")
    if dialect == "anthropic":
        yield each_part(lambda part: with_id(part, re.sub(r"[^A-Za-z0-9_-]", "_", part.id)))
        yield _drop_earlier_empty_thinking


def _drop_earlier_empty_thinking(messages: list[Message], dialect: str) -> list[Message]:
    """Leave out thinking that has no text, even if it is signed, from every reply but the last."""
    replies = [message for message in messages if message.role == "assistant"]
    return without(messages, [part for reply in replies[:-1] for part in reply.of("reasoning") if not part.text])


def _drop_calls_without_own_id(messages: list[Message], dialect: str) -> list[Message]:
    """A call whose id is blank or was used before is left out, with its result."""
    first: dict[str, Part] = {}
    calls = [part for message in messages for part in message.of("call")]
    dropped = [call for call in calls if not call.id or first.setdefault(call.id, call) is not call]
    results = pair(messages, dialect).result_of if dropped else {}
    return without(messages, [*dropped, *(results[call] for call in dropped if call in results)])


def _with_plain_output(part: Part) -> Part:
    """Other APIs than Gemini's get the response's `output` or `error`, and then its media."""
    if part.kind != "result":
        return part
    output, error = dig(part.content, ("output",)), dig(part.content, ("error",))
    text = output if isinstance(output, str) else error if isinstance(error, str) else part.text
    children = [Part("text", content=text), *part.children] if text and part.children else part.children
    return part.sent_as(content=None if children else text, children=children, failed=bool(error))
