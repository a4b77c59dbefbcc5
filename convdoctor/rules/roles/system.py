"""A system message stands only where the provider allows one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Fix, Insert, SetKey, SetOption
from convdoctor.model.messages import Message
from convdoctor.model.window import INSTRUCTION_ROLES, preamble_length
from convdoctor.rules.error_text import squashed
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

_ONLY_FIRST = ("qwen3.5", "gemma3")
_NOT_AFTER_A_REPLY = ("mistral", "own-template+mistral-model")
_UNKNOWN_DEVELOPER = r"(unknown|unexpected|invalid|unsupported)(variant|(message)?role):?developer|,gotdeveloper"
_IN_SETTINGS = {"anthropic": "system", "bedrock": "system", "gemini": "systemInstruction"}
"""The key under which these dialects take the system prompt."""


def find(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    target = conversation.target
    dialect = conversation.dialect
    if dialect in _IN_SETTINGS:
        # A log of no known provider may well be read by a host that lifts the prompt out.
        if target.provider or conversation.settings_at:
            leading = [message for message in messages[: preamble_length(messages)] if not message.of("opaque")]
            among = messages if dialect == "gemini" else leading
            yield from _hits(conversation, _system(among), "belongs at the top level of the request")
    elif target.is_any("self-hosted") and target.is_any(*_ONLY_FIRST):
        verdicts = Verdicts(rejects=("own-template",))
        yield from _hits(conversation, _system(messages[1:]), "is not the first message", verdicts)
    elif target.is_any(*_NOT_AFTER_A_REPLY):
        late = [m for before, m in pairwise(messages) if before.role in ("assistant", "tool")]
        yield from _hits(conversation, _system(late), "follows an assistant turn")


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    instructions = [message for message in conversation.messages if message.role in INSTRUCTION_ROLES]
    error = squashed(clue.text)
    if conversation.dialect not in _IN_SETTINGS and re.search(_UNKNOWN_DEVELOPER, error):
        yield from developer_messages(conversation)
    elif conversation.dialect not in _IN_SETTINGS and re.search("notsupport|notenabled|unknownvariant", error):
        refused = (
            "developer" if re.search("supportdeveloper|developer(role|messages?)(is|are)?not", error) else "system"
        )
        for message in instructions:
            if message.role == refused:
                yield Hit(message, f"the model does not accept {refused} messages", _as_user_turn(message))
    elif "mustprecede" in error:
        stray = [m for m, after in pairwise(conversation.messages) if after.role not in ("assistant", "system")]
        for message in _system(stray):
            yield Hit(message, "no reply follows this system message", _as_user_turn(message))
    else:
        yield from late_instructions(conversation)


def developer_messages(conversation: Conversation) -> Iterator[Hit]:
    """Yield hits for a server that does not know the developer role. Its messages stay instructions if they can."""
    found = [message for message in conversation.messages if message.role == "developer" and message.slots]
    problem = "has a role that the server does not know"
    if not found or found[0] is not conversation.messages[0]:
        yield from _hits(conversation, found, problem)
        return
    # One fix serves all, because the later messages join the first, and two fixes of one message would collide.
    first, *later = found
    plain = [message for message in later if all(part.kind == "text" for part in message.parts)]
    merges = _merges(conversation, plain) if plain else []
    fixes = [Fix("make it a system message", [SetKey(message, "role", "system") for message in found])]
    if merges and plain == later:
        edits = [SetKey(first, "role", "system"), *merges[0].edits]
        fixes.insert(0, Fix("join the developer messages into one system message", edits))
    for message in found:
        yield Hit(message, f"this developer message {problem}", [*fixes, *_as_user_turn(message)])


def late_instructions(conversation: Conversation) -> Iterator[Hit]:
    later = conversation.messages if _has_instructions(conversation) else conversation.messages[1:]
    late = [message for message in later if message.role in INSTRUCTION_ROLES and message.slots]
    return _hits(conversation, late, "is not the first message")


def _has_instructions(conversation: Conversation) -> bool:
    """A self-hosted server makes a Responses request's `instructions` the first system message."""
    is_responses = conversation.dialect == "responses" and conversation.settings_at is not None
    return is_responses and bool(conversation.settings.get("instructions"))


def _system(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role == "system" and message.slots]


def _hits(
    conversation: Conversation, misplaced: list[Message], problem: str, verdicts: Verdicts | None = None
) -> Iterator[Hit]:
    plain = [message for message in misplaced if all(part.kind == "text" for part in message.parts)]
    merges, mergeable = _merges(conversation, plain) if plain else [], set(plain)
    for message in misplaced:
        fixes = [*(merges if message in mergeable else ()), *_as_user_turn(message)]
        yield Hit(message, f"this {message.role} message {problem}", fixes, verdicts)


def _merges(conversation: Conversation, misplaced: list[Message]) -> list[Fix]:
    text = "\n\n".join(message.text for message in misplaced if message.text.strip())
    drops, first = list(map(Drop, misplaced)), conversation.messages[0]
    if not text:
        return [Fix("move the empty message to the quarantine", drops)]
    if conversation.dialect in _IN_SETTINGS or _has_instructions(conversation):
        option = extended_prompt(conversation, text) if conversation.settings_at else None
        return [Fix("move its text into the request's system prompt", [option, *drops])] if option else []
    texts = [part for part in first.of("text") if part.slot] if first.role in INSTRUCTION_ROLES else []
    if not texts:
        return []
    return [Fix("add its text to the first system message", [AsText(texts[-1], f"{texts[-1].text}\n\n{text}"), *drops])]


def prompt_key(conversation: Conversation) -> str | None:
    """Return the key of the request that can hold the system prompt, if the dialect has one."""
    if conversation.dialect == "responses":
        return "system_instruction" if "system_instruction" in conversation.settings else "instructions"
    return (
        "system_instruction"
        if "system_instruction" in conversation.settings
        else _IN_SETTINGS.get(conversation.dialect)
    )


def extended_prompt(conversation: Conversation, text: str) -> SetOption | None:
    dialect = conversation.dialect
    key = prompt_key(conversation)
    assert key is not None
    prompt = conversation.settings.get(key)
    if dialect == "gemini":
        parts = prompt.get("parts") if isinstance(prompt, dict) else [] if prompt is None else None
        return SetOption(key, {**(prompt or {}), "parts": [*parts, {"text": text}]}) if type(parts) is list else None
    if isinstance(prompt, list) or (dialect == "bedrock" and not prompt):
        block = {"text": text} if dialect == "bedrock" else {"type": "text", "text": text}
        return SetOption(key, [*(prompt or ()), block])
    return SetOption(key, f"{prompt}\n\n{text}" if prompt else text) if isinstance(prompt, str | None) else None


def _as_user_turn(message: Message) -> list[Fix]:
    description = "make it a user message"
    fixes = [Fix(description, [SetKey(message, "role", "user")])]
    if message.parts and all(part.kind == "text" for part in message.parts):
        fixes.append(Fix(description, [Insert(message, "user", [message.text]), Drop(message)]))
    return fixes


RULE = Rule(
    "misplaced-system-message",
    "A system message is in a position where the provider does not allow one.",
    "A summary or a reminder was stored with the system role. In tests, the Qwen3.5 and Gemma 3 templates allowed a "
    "system message only at the start, and Mistral did not allow one after an assistant turn. Anthropic is reported "
    "to reject one at the start of the messages, and Gemini has no system role. OpenAI, DeepSeek and newer Claude "
    "models accept one in the middle of the history, and Bedrock's API defines the role.",
    "Its text is added to the system prompt. If the system prompt is not stored, it becomes a user message. "
    "If the server does not know the developer role, a developer message at the start becomes a system message.",
    find,
    Verdicts(
        rejects=(*_ONLY_FIRST, *_NOT_AFTER_A_REPLY),
        usually=tuple(_IN_SETTINGS),
        otherwise=None,
    ),
    errors=(
        r"system messages? (must|should|can only|may only) (be|appear|come) (at the (beginning|start)|(the )?first)",
        r"top-level system parameter",
        r"unexpected role system",
        r"role does not support (system|developer)",
        r"(?<!chunkin)(system|developer) (role|messages?|instructions?) (is |are )?not (supported|enabled)",
        r"(does not|doesnt) support system (messages?|role)",
        r"unknown variant system",
        _UNKNOWN_DEVELOPER,
        r"roles are supported,? (got system|with the exception of an initial)",
        r"role system must precede",
        r"multiple (non-consecutive )?system messages",
    ),
    suspect=suspect,
    demand="one-system-prompt",
)
