"""What pydantic-ai does to its messages in memory before it sends them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import groupby, takewhile
from typing import NamedTuple

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import with_stub_results, without
from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items, summary_of
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hosts.pydantic_ai.shape import json_text, pieces_of
from convdoctor.model.messages import Message, Part
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import dig
from convdoctor.syntax.jsontext import try_loads

_REASONING_MODELS = r"^(o\d|gpt-([5-9]|\d\d)|codex)"
_HOLDS_SYSTEM_PROMPTS = "pydantic_ai_standing_prompt_planted"
_INTERRUPTED = "The tool call was interrupted before a result was produced."


class State(NamedTuple):
    """What the healing steps need to know."""

    heals: bool
    """The file was written by a version that mends calls and results."""
    ends_on_reply: bool
    """The last stored message is a reply that was not interrupted."""


def since_compaction(stored: list[Message], provider: str, dialect: str) -> list[Message]:
    """Cut the history at this provider's last compaction. The opening system prompts stay, unless it holds them."""
    if dialect not in ("anthropic", "responses"):
        return stored
    for index in reversed(range(len(stored))):
        reply = stored[index]
        if reply.role == "assistant" and (compaction := _last_compaction(reply, provider)):
            later_parts = reply.parts[reply.parts.index(compaction) + 1 :]
            live = [reply.with_parts([_as_compaction(compaction), *later_parts]), *stored[index + 1 :]]
            if dialect == "responses" and dig(compaction.raw, ("provider_details", _HOLDS_SYSTEM_PROMPTS)):
                return live
            return _opening_system_prompts(stored[:index]) + live
    return stored


def _last_compaction(reply: Message, provider: str) -> Part | None:
    for part in reversed(reply.of("opaque")):
        is_own = part.name == "compaction" and part.raw.get("provider_name") == provider
        if is_own and (part.raw.get("content") or part.raw.get("encrypted_content")):
            return part
    return None


def _as_compaction(part: Part) -> Part:
    optional = {
        "encrypted_content": part.raw.get("encrypted_content"),
        "signature": dig(part.raw, ("provider_details", "signature")),
    }
    block = {key: value for key, value in optional.items() if value is not None}
    return part.sent_as(content={"type": "compaction", "content": part.raw.get("content"), **block})


def _opening_system_prompts(messages: list[Message]) -> list[Message]:
    opening = next((message for message in messages if message.role == "user"), None)
    return list(takewhile(lambda piece: piece.role == "system", _split_by_role(opening))) if opening else []


def one_role_each(stored: list[Message], dialect: str) -> list[Message]:
    """Split each request into system, user and tool messages. The results of neighbouring requests come first."""
    sent: list[Message] = []
    known = (message for message in stored if message.role != "other")
    for role, run in groupby(known, lambda message: message.role):
        messages = [message.with_parts(parts) for message in run if (parts := _sent_parts(message, dialect))]
        if role == "user":
            pieces = (piece for message in messages for piece in _split_by_role(message))
            messages = sorted(pieces, key=lambda piece: piece.role != "tool")
        sent += messages
    return sent


def _split_by_role(request: Message) -> Iterator[Message]:
    for path, run in groupby(request.parts, lambda part: part.path[:2]):
        parts = list(run)
        if parts[0].kind == "result":
            yield request.with_parts(parts, "tool")
        elif dig(request.slots[0].value, (*path, "part_kind")) == "system-prompt":
            yield request.with_parts(parts, "system")
        else:
            yield request.with_parts(parts, "user")


def _sent_parts(message: Message, dialect: str) -> list[Part]:
    parts = [part for part in message.parts if _is_sent(part, dialect)]
    if message.of("opaque"):  # A message with an unknown part beside its blank text must not be judged as empty.
        parts = [part for part in parts if not (part.kind == "text" and part.blank)]
    return [part.sent_as() if part.kind in ("server_call", "server_result") else part for part in parts]


def _is_sent(part: Part, dialect: str) -> bool:
    if part.kind == "reasoning":
        return _is_sent_as_reasoning(part, dialect)
    if part.kind == "opaque":
        return part.name == "file" or (part.name == "compaction" and part.altered)
    if part.kind in ("server_call", "server_result"):
        return dialect == "anthropic"
    return True


def _is_sent_as_reasoning(part: Part, dialect: str) -> bool:
    """Other thinking is sent as tagged text. No provider rejects that, so it is left out here."""
    if dialect in ("anthropic", "bedrock"):
        return bool(part.signature) and string(part.raw.get("provider_name") or dialect).startswith(dialect)
    return dialect == "responses" or (dialect == "chat" and part.raw.get("id") == "reasoning_content")


def version_heals(transcript: Transcript) -> bool:
    state: State = transcript.state
    return state.heals


def drop_empty_text(messages: list[Message], dialect: str) -> list[Message]:
    empty = [part for message in messages for part in message.parts if part.kind == "text" and not part.size]
    return without(messages, empty)


def sign_first_calls(messages: list[Message], dialect: str) -> list[Message]:
    """Give the first call of each reply Gemini's placeholder signature, if it has none."""
    signed = []
    for message in messages:
        calls = message.of("call")
        if message.role == "assistant" and calls and not calls[0].signature:
            first = calls[0].sent_as(signature=GEMINI_PLACEHOLDER_SIGNATURE)
            message = message.with_parts([first if part is calls[0] else part for part in message.parts])
        signed.append(message)
    return signed


def with_object_arguments(part: Part) -> Part:
    """Write a call's arguments compactly, and wrap them in an object if they are none."""
    if part.kind != "call":
        return part
    value = try_loads(part.content)
    text = json_text(value if isinstance(value, dict) else {"INVALID_JSON": part.content})
    return part if text == part.content else part.sent_as(content=text)


def drop_results_without_call(messages: list[Message], dialect: str) -> list[Message]:
    called: set[str] = set()
    orphans: list[Part] = []
    for message in messages:
        called.update(call.id for call in message.of("call"))
        orphans += [result for result in message.of("result") if result.id not in called]
    return without(messages, orphans)


def answer_open_calls(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Answer open calls, except those of a final reply: they may be deferred, and the library refuses a new prompt."""
    state: State = transcript.state
    if not state.heals:
        return messages
    end = len(messages)
    if state.ends_on_reply and messages and messages[-1].role == "assistant":
        end -= 1
    return with_stub_results(messages[:end], "chat", _INTERRUPTED, failed=False) + messages[end:]


def responses_items(messages: list[Message], route: Route) -> list[Message]:
    return as_items(messages, partial(_item_keys, route))


def _item_keys(route: Route, part: Part) -> ItemKeys | None:
    """Describe a part's Responses item. Item ids go only to a reasoning model of the provider that made them."""
    if part.kind == "opaque" and part.name == "compaction":
        return {"type": part.name, "id": part.raw.get("id"), "encrypted_content": part.raw.get("encrypted_content")}
    is_own = part.slot and part.slot.value.get("provider_name") == route.provider
    id = dig(part.raw, ("id",)) if is_own and route.model_matches(_REASONING_MODELS) else None
    if part.kind == "reasoning":
        return _reasoning_keys(part, string(id))
    if not id:
        return {}
    return {"type": "function_call" if part.kind == "call" else "message", "id": id}


def _reasoning_keys(part: Part, id: str) -> ItemKeys | None:
    assert part.slot
    paths = pieces_of(part.slot, part)
    blocks = [dig(part.slot.value, path) for path in paths]
    encrypted = next(filter(None, (block.get("signature") for block in blocks)), None)
    texts = [block["content"] for block in blocks if block.get("content")]
    if not id.startswith("rs_") or part.path != paths[0] or not (encrypted or texts):
        return None
    return {"type": "reasoning", "id": id, "summary": summary_of(texts), "encrypted_content": encrypted}
