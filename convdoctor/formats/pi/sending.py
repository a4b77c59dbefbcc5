"""How pi's library converts and mends messages for each API. Mirrors pi-ai 0.73.1 and 1.10.0."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby

from convdoctor.formats.pi.reasoning import chat_keys, responses_items, with_native_reasoning
from convdoctor.formats.pi.tree import Author, Entry
from convdoctor.hostkit.healing import map_parts, well_formed, with_id, without
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import OnWire, Step, Transcript, TranscriptStep
from convdoctor.hostkit.wire_forms import as_string, chat_reply, media_behind_results
from convdoctor.model.messages import Kind, Message, Part, merged

NO_RESULT = "No result provided"
CLAUDE_DIALECTS = ("anthropic", "bedrock")
_CONVERTED_KINDS: tuple[Kind, ...] = ("call", "result", "reasoning", "opaque")


def for_model(entries: Iterable[tuple[Entry, Message]], route: Route, thinking_as_text: bool) -> list[Message]:
    """Return the messages as the route's model gets them, before any healing.

    Another model's replies lose their signatures, and their call ids are converted. A failed reply is left without
    parts: it is not sent, but it still ends the turn before it.
    """
    messages: list[Message] = []
    new_ids: dict[str, str] = {}
    author = Author.of(route)
    for entry, message in entries:
        if entry.failed:
            message = message.with_parts([])
        elif entry.role == "assistant" and entry.author != author:
            parts = (_from_other_model(part, route, new_ids, thinking_as_text) for part in message.parts)
            message = message.with_parts(list(filter(None, parts)))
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
        return _unsigned(part)
    new_ids[part.id] = _converted_id(part.id, route)
    fields = {name: path for name, path in part.fields.items() if name != "signature"}
    return part.sent_as(id=new_ids[part.id], signature="", fields=fields)


def _unsigned(part: Part) -> Part:
    return part.sent_as(signature="") if part.signature else part


def _converted_id(id: str, route: Route) -> str:
    if route.dialect == "chat" and "|" not in id:
        return id[:40] if route.provider == "openai" else id
    if route.dialect in ("chat", "responses"):
        id = id.partition("|")[0]
    longest = 40 if route.dialect == "chat" else 64
    return re.sub(r"[^a-zA-Z0-9_-]", "_", id)[:longest]


def answer_calls_left_open(messages: list[Message], dialect: str) -> list[Message]:
    """Make up a result for each call that has none before the next turn. A later result is still sent as well."""
    sent: list[Message] = []
    open_calls: list[Part] = []
    for message in messages:
        if message.role == "tool":
            open_calls = [call for call in open_calls if call.id != message.parts[0].id]
        else:
            if open_calls:
                sent += map(_made_up_result, open_calls)
            open_calls = message.of("call") if message.role == "assistant" else []
        sent.append(message)
    sent += map(_made_up_result, open_calls)
    return sent


def _made_up_result(call: Part) -> Message:
    return Message("tool", [Part("result", content=NO_RESULT, id=call.id, name=call.name, failed=True)])


def _drop_blank_text(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Drop blank text from replies, and for Claude from all messages. Gemini gets it back if it is signed."""
    dialect = transcript.route.dialect
    blanks = {
        part
        for message in messages
        for part in message.parts
        if part.blank and part.kind == "text" and (message.role == "assistant" or dialect in CLAUDE_DIALECTS)
    }
    if dialect == "gemini":
        blanks = {part for part in blanks if not part.signature}
    return without(messages, blanks)


def _fill_missing_arguments(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, _with_arguments, ("call",))


def _with_arguments(part: Part) -> Part:
    return part.sent_as(content={}) if part.content is None else part


def remove_lone_surrogates(messages: list[Message], dialect: str) -> list[Message]:
    return map_parts(messages, lambda part: well_formed(part, ""), ("text", "reasoning", "result"))


CONVERTER_STEPS = (
    TranscriptStep(_drop_blank_text),
    Step(_fill_missing_arguments, only=("anthropic", "gemini")),
    remove_lone_surrogates,
)
"""What the library's converter for each API mends, in every program that is built on it."""


def on_the_wire(
    messages: Sequence[Message],
    route: Route,
    keeps_blank_thinking: bool = True,
    sends_item_ids: bool = True,
    repeats_item_ids: bool = False,
) -> OnWire:
    """Lay the messages out as they are in the request.

    With `keeps_blank_thinking`, Claude gets back thinking that has a signature but no text.
    """
    converted = map_parts(messages, partial(_wire_part, route, keeps_blank_thinking), _CONVERTED_KINDS)
    if route.dialect == "chat":
        converted = [_chat_reply(message, route) if message.role == "assistant" else message for message in converted]
    sent = [message for message in converted if message.parts]
    if route.dialect == "chat":
        sent = media_behind_results(sent, "Attached image(s) from tool result:")
    elif route.dialect == "responses":
        sent = responses_items(sent, sends_item_ids, repeats_item_ids)
    else:
        sent = _with_results_merged(sent)
    return OnWire(sent, is_grouped=True)


def _with_results_merged(messages: Sequence[Message]) -> list[Message]:
    """Put adjacent results into one user message. pi merges nothing else, which matters for the indexes in errors."""
    sent: list[Message] = []
    for is_tool, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        sent += [merged(run, "user")] if is_tool else run
    return sent


def _chat_reply(reply: Message, route: Route) -> Message:
    """Lay out a reply for Chat Completions. Signatures become keys, and DeepSeek always gets `reasoning_content`."""
    sent = chat_reply(reply, keeps_reasoning=False)
    sent.extra = {"reasoning_content": ""} if "deepseek" in route.model.lower() else None
    if any(part.signature for part in reply.parts):
        sent.parts = [_unsigned(part) for part in sent.parts]
        sent.extra = {**(sent.extra or {}), **chat_keys(reply)}
    return sent


def _wire_part(route: Route, keeps_blank_thinking: bool, part: Part) -> Part | None:
    if part.kind == "call":
        return with_id(part, _wire_id(part.id, route))
    if part.kind == "result":
        return _wire_result(with_id(part, _wire_id(part.id, route)), route.dialect)
    if part.kind == "reasoning":
        return _wire_reasoning(part, route.dialect, keeps_blank_thinking)
    return None  # pi leaves out a block that it does not know.


def _wire_result(result: Part, dialect: str) -> Part:
    if result.children and any(child.kind == "image" for child in result.children):
        return result
    result = as_string(result)
    if not result.size and dialect in ("chat", "responses"):
        return result.sent_as(content="(see attached image)")  # pi says this even if there is no image.
    return result


def _wire_reasoning(part: Part, dialect: str, keeps_blank_thinking: bool) -> Part | None:
    if dialect == "gemini":
        return part.sent_as(name="thought") if part.signature or not part.blank else None
    if dialect not in CLAUDE_DIALECTS or part.name == "redacted_thinking":
        return part
    is_signed = bool(part.signature.strip())
    if part.blank:
        return part if keeps_blank_thinking and is_signed else None
    return part if is_signed else part.sent_as(kind="text", name="")


def _wire_id(id: str, route: Route) -> str:
    if route.dialect == "responses":
        return id.partition("|")[0]
    if route.provider == "mistral" and not (len(id) == 9 and id.isalnum()):
        import hashlib

        # pi also derives nine characters from the id, but with a hash of its own.
        return hashlib.sha256(id.encode("utf-8", "replace")).hexdigest()[:9]
    return id
