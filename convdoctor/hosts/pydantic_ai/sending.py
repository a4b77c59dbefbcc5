"""What pydantic-ai does to its messages in memory before it sends them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, takewhile

from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import with_each_part, with_stub_results, without
from convdoctor.hostkit.passed_reasoning import ItemKeys, as_items, summary_of
from convdoctor.hostkit.routes import Route
from convdoctor.hosts.pydantic_ai.shape import json_text, pieces_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE
from convdoctor.model.records import dig
from convdoctor.syntax.jsontext import try_loads

_REASONING_MODELS = r"^(o\d|gpt-([5-9]|\d\d)|codex)"
_HOLDS_SYSTEM_PROMPTS = "pydantic_ai_standing_prompt_planted"
_INTERRUPTED = "The tool call was interrupted before a result was produced."


def since_compaction(stored: list[Message], provider: str, dialect: str) -> list[Message]:
    """Cut the history at this provider's last compaction. The opening system prompts stay, unless it holds them."""
    for index in reversed(range(len(stored)) if dialect in ("anthropic", "responses") else ()):
        reply = stored[index]
        for part in reversed(reply.of("opaque") if reply.role == "assistant" else ()):
            is_own = part.name == "compaction" and part.raw.get("provider_name") == provider
            if is_own and (part.raw.get("content") or part.raw.get("encrypted_content")):
                tail = reply.with_parts([_as_compaction(part), *reply.parts[reply.parts.index(part) + 1 :]])
                is_held = dialect == "responses" and dig(part.raw, ("provider_details", _HOLDS_SYSTEM_PROMPTS))
                return [*([] if is_held else _opening_system_prompts(stored[:index])), tail, *stored[index + 1 :]]
    return stored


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


def arranged(stored: list[Message], dialect: str) -> list[Message]:
    """Neighbouring requests are sent as one run of messages, with the results first."""
    sent: list[Message] = []
    for role, run in groupby((m for m in stored if m.role != "other"), lambda message: message.role):
        messages = [m.with_parts(parts) for m in run if (parts := _sent_parts(m, dialect))]
        if role == "assistant":
            sent += [_with_signature(message) if dialect == "gemini" else message for message in messages]
        else:
            sent += sorted(
                (piece for m in messages for piece in _split_by_role(m)), key=lambda piece: piece.role != "tool"
            )
    return sent


def _sent_parts(message: Message, dialect: str) -> list[Part]:
    """Blank text beside a part that we do not know is left out, so that the message is not judged as empty."""
    has_unknown = bool(message.of("opaque"))
    parts = [p for p in message.parts if _is_sent(p, dialect) and not (has_unknown and p.kind == "text" and p.blank)]
    return [part.sent_as() if part.kind in ("server_call", "server_result") else part for part in parts]


def _is_sent(part: Part, dialect: str) -> bool:
    """Unsigned thinking travels as tagged text, which no provider objects to, and so does not matter here."""
    if part.kind == "reasoning":
        if dialect in ("anthropic", "bedrock"):
            return bool(part.signature) and string(part.raw.get("provider_name") or dialect).startswith(dialect)
        return dialect == "responses" or (dialect == "chat" and part.raw.get("id") == "reasoning_content")
    if part.kind == "opaque":
        return part.name == "file" or (part.name == "compaction" and part.altered)
    if part.kind in ("server_call", "server_result"):
        return dialect == "anthropic"
    return part.kind != "text" or bool(part.size) or dialect in ("chat", "responses")


def _with_signature(reply: Message) -> Message:
    """The library signs a turn's first call for Gemini, with a placeholder if it has nothing better."""
    first = next(iter(reply.of("call")), None)
    signature = (first and first.signature) or GEMINI_PLACEHOLDER_SIGNATURE
    return reply.with_parts([part.sent_as(signature=signature) if part is first else part for part in reply.parts])


def responses_items(messages: list[Message], route: Route) -> list[Message]:
    """Arrange the messages for Responses. Item ids go only to a reasoning model of the provider that gave them."""

    def keys_of(part: Part) -> ItemKeys | None:
        if part.kind == "opaque" and part.name == "compaction":
            return {"type": part.name, "id": part.raw.get("id"), "encrypted_content": part.raw.get("encrypted_content")}
        is_own = part.slot and part.slot.value.get("provider_name") == route.provider
        id = dig(part.raw, ("id",)) if is_own and route.model_matches(_REASONING_MODELS) else None
        if part.kind != "reasoning":
            return {"type": "function_call" if part.kind == "call" else "message", "id": id} if id else {}
        assert part.slot
        paths = pieces_of(part.slot, part)
        blocks = [dig(part.slot.value, path) for path in paths]
        encrypted = next(filter(None, (block.get("signature") for block in blocks)), None)
        texts = [block["content"] for block in blocks if block.get("content")]
        if not string(id).startswith("rs_") or part.path != paths[0] or not (encrypted or texts):
            return None
        return {"type": "reasoning", "id": id, "summary": summary_of(texts), "encrypted_content": encrypted}

    return as_items(messages, keys_of)


def _split_by_role(request: Message) -> Iterator[Message]:
    for path, run in groupby(request.parts, lambda part: part.path[:2]):
        parts, kind = list(run), dig(request.slots[0].value, (*path, "part_kind"))
        role = "tool" if parts[0].kind == "result" else "system" if kind == "system-prompt" else "user"
        yield request.with_parts(parts, role)


def heal(conversation: Conversation, ends_on_reply: bool) -> None:
    """Calls left open by the last reply are not answered: they may be deferred, and a new prompt is refused."""
    stored, called, orphans = conversation.messages, set[str](), []
    messages = with_each_part(stored, lambda part: _with_object_arguments(part) if part.kind == "call" else part)
    for message in messages:
        called.update(call.id for call in message.of("call"))
        orphans += [result for result in message.of("result") if result.id not in called]
    end = len(messages) - (ends_on_reply and bool(messages) and messages[-1].role == "assistant")
    answered = with_stub_results(without(messages[:end], orphans), "chat", _INTERRUPTED, failed=False)
    conversation.messages = answered + messages[end:]
    conversation.unhealed = stored if conversation.messages != stored else None


def _with_object_arguments(call: Part) -> Part:
    value = try_loads(call.content)
    text = json_text(value if isinstance(value, dict) else {"INVALID_JSON": call.content})
    return call if text == call.content else call.sent_as(content=text)
