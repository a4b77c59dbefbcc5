"""No message and no text block is empty."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.dialects import DIALECTS
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Fix, Insert, Set, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.rules.content.keys import extra_keys, keys_with_content
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.rule import NEVER, Hit, Rule, Verdicts

PLACEHOLDER = "[empty message]"
"""It has visible words, because padding with a space only swaps one rejection for another."""

_STRICT = ("anthropic", "bedrock")
_BLANK_STRING = Verdicts(
    rejects=("anthropic",), accepts=("openai+dialect:responses",), usually=_STRICT, otherwise="warning"
)
_BLANK_QUESTION = _BLANK_STRING._replace(accepts=("openai", "dialect:gemini"))
_BLANK_REPLY = _BLANK_STRING._replace(
    rejects=("anthropic", "mistral", "deepseek"), accepts=("openai+dialect:responses", "dialect:gemini")
)
_AS_PREFILL = Verdicts(otherwise="warning")
"""Anthropic takes an empty last reply in a request as it stands, and rejects it once another turn follows."""
_NO_BLOCKS = Verdicts(accepts=("openai+dialect:responses",), usually=(*_STRICT, "chat", "gemini"))
_NULL_RESULT = Verdicts(rejects=("openai", "mistral"))
_CONTENT_KEYS = r"refusal|audio|call|parts|content|blocks|text|body|image|file|attachment|document|output|tools"


def is_empty(conversation: Conversation, message: Message) -> bool:
    for part in message.parts:
        if not part.blank or part.kind != "text" or part.signature or _has_other_content(conversation, part):
            return False
    return True


def _has_other_content(conversation: Conversation, part: Part) -> bool:
    return bool(keys_with_content(extra_keys(conversation, part)))


def find_messages(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    for index, message in enumerate(messages):
        if message.parts and not message.parts[0].blank and (message.role != "tool" or message.form == "string"):
            continue
        if message.role == "tool" and message.form in ("null", "absent") and _is_bare_result(conversation, message):
            fix = Fix("put the words [no output] in it", [Set(message.parts[0], "content", "[no output]")])
            yield Hit(message, "this tool message has no content", [fix], _NULL_RESULT)
        if is_empty(conversation, message) and message.slots and _needs_content(message, conversation.dialect):
            yield from _empty_message_hits(conversation, index)


def _needs_content(message: Message, dialect: str) -> bool:
    """An instruction may be blank. Outside Chat it may also lack content, and carry settings instead."""
    is_null_instruction = dialect == "chat" and not message.parts and not message.extra
    return message.role in ("user", "assistant") or is_null_instruction


def _empty_message_hits(conversation: Conversation, index: int) -> Iterator[Hit]:
    message = conversation.messages[index]
    keys = extra_keys(conversation, message)
    others = [key for key in keys_with_content(keys) if keys[key]]
    if isinstance(refusal := keys.get("refusal"), str) and others == ["refusal"] and conversation.dialect == "chat":
        fix = Fix("copy the refusal into its content", [SetKey(message, "content", refusal)])
        yield Hit(message, "this reply has a refusal, but no content", [fix], NEVER)  # OpenAI accepts that.
    if any(map(_is_content, others)):
        return
    problem = "holds only whitespace" if any(part.size for part in message.parts) else "is empty"
    fixes = _with_placeholder(conversation, message)
    if not others:  # Otherwise, taking the message out would take its other keys along.
        removal = Fix("move the message to the quarantine", [Drop(message)])
        breaks_order = _removal_breaks_order(conversation.messages, index, conversation.dialect)
        fixes.insert(len(fixes) if breaks_order else 0, removal)
    yield Hit(message, f"this {message.role} message {problem}", fixes, _verdicts(conversation, message))


def _verdicts(conversation: Conversation, message: Message) -> Verdicts:
    is_prefill = message is conversation.messages[-1] and message.role == "assistant" and conversation.settings_at
    is_bare = message.form == "string" or (message.form == "list" and not message.parts)
    if is_prefill and is_bare and conversation.dialect == "anthropic" and not message.text:
        return _AS_PREFILL
    if all(part.content is None for part in message.parts):
        return _NO_BLOCKS
    return _BLANK_REPLY if message.role == "assistant" else _BLANK_QUESTION


def _is_bare_result(conversation: Conversation, message: Message) -> bool:
    return conversation.dialect == "chat" and stored_as_sent(conversation, message) and not message.parts[0].altered


def _is_content(key: str) -> bool:
    """Tell whether a key holds content, however a host spells it. Reasoning alone does not satisfy a provider."""
    return re.search(_CONTENT_KEYS, key.lower()) is not None and "reasoning" not in key.lower()


def _removal_breaks_order(messages: list[Message], index: int, dialect: str) -> bool:
    """Tell whether the message opens the conversation, separates two replies, or keeps Bedrock's roles alternating."""
    before = messages[index - 1].role if index else None
    after = messages[index + 1].role if index + 1 < len(messages) else None
    if messages[index].role == "user":
        return "user" not in (before, after) and (after is not None or before != "assistant")
    return dialect == "bedrock" and before == after == "user"


def _with_placeholder(conversation: Conversation, message: Message) -> list[Fix]:
    description = f"put the words {PLACEHOLDER} in it"
    if stored := [part for part in message.parts if part.slot]:
        return [Fix(description, [AsText(stored[0], PLACEHOLDER), *map(Drop, stored[1:])])]
    shape = message.slots[0].shape
    fixes = [Fix(description, [Insert(message, message.role, [PLACEHOLDER]), Drop(message)])]
    if shape.name in DIALECTS:
        content = shape.text_message(message.role, PLACEHOLDER)[shape.content_key]
        fixes.insert(0, Fix(description, [SetKey(message, shape.content_key, content)]))
    return fixes


def find_blocks(conversation: Conversation) -> Iterator[Hit]:
    gemini = conversation.dialect == "gemini"
    for part in conversation.parts("text"):
        if part.size or not part.slot or (gemini and part.signature):
            continue
        message = conversation.message_of(part)
        if message.role in ("system", "developer") or (part in message.parts and is_empty(conversation, message)):
            continue
        result = next((outer for outer in message.parts if part in outer.children), None)
        problem = f"a text block {'inside a tool result' if result else f'in this {message.role} message'} is empty"
        if not _has_other_content(conversation, part):
            yield Hit(part, problem, _block_fixes(part, result), NEVER if gemini and part.content == "" else None)
        elif part.content == "":  # its other keys may be its content, so only an error counts, and they stay
            yield Hit(part, problem, [Fix("put the words [empty] in it", [Set(part, "content", "[empty]")])], NEVER)


def _block_fixes(part: Part, result: Part | None) -> list[Fix]:
    if result and result.blank and part is result.children[0]:
        return [Fix("put the words [no output] in it", [AsText(part, "[no output]")])]
    return [Fix("remove the block", [Drop(part)]), Fix("put the words [empty] in it", [AsText(part, "[empty]")])]


MESSAGE = Rule(
    "empty-message",
    "A message has no content, or only whitespace.",
    "A reply was interrupted or came back empty, and the host stored it anyway. Anthropic and Bedrock reject empty "
    "and blank messages. OpenAI's Chat Completions API rejects null content without tool calls, Gemini rejects a "
    "turn without parts, and Mistral, DeepSeek and Kimi reject an empty reply. The Responses API accepts empty "
    "messages, Chat Completions accepts an empty user message, and Gemini accepts an empty text.",
    f"The message is moved to the quarantine. If the turn is needed, its content is set to {PLACEHOLDER} instead.",
    find_messages,
    Verdicts(accepts=("openai+dialect:responses",), otherwise="error"),
    errors=(
        r"must contain non-whitespace text",
        r"must have non-empty content",
        r"message content must be non-?empty",
        r"parts must not be empty",
        r"must include at least one parts field",
        r"must have either content or tool_calls",
        r"content or tool_calls must be set",
        r"with role \w+ must not be empty",
        r"content: expected a string, got null",
        r"content field in the message object at \S+ is empty",
        r"expected content or tool_calls",
        r"must contain either content or tool_calls",
        r"must have a string or a list of chunks",
        r"(message|content) (cannot|must not|should not) be empty(?!if|when)",
        r"must have a text parameter",
        r"each message must have at least one content",
        r"content is (a )?required",
        r"messages\.\d+\.content: field required",
        r"empty message content",
        r"content or tool_calls should be non-?empty",
        r"content len(gth)? should not be 0",
    ),
    reported_as=("empty-text-block", "empty-content-array", "null-content"),
)

TEXT_BLOCK = Rule(
    "empty-text-block",
    "A text block is empty.",
    "Some hosts store an empty text block for a turn that had only a tool call. Anthropic and Bedrock then reject "
    "every later request. Gemini rejects a part with no data, but only some of its endpoints reject an empty text. "
    "Whitespace beside real content is accepted. A block with keys that convdoctor does not know is never treated as "
    "empty.",
    "The block is removed. Nothing is lost.",
    find_blocks,
    Verdicts(
        accepts=("dialect:responses",),
        rejects=("anthropic",),
        warns=("unknown-target+dialect:chat", "claude+dialect:chat"),
        usually=(*_STRICT, "gemini"),
        otherwise=None,
    ),
    errors=(
        r"text content blocks must be non-empty",
        r"cannot be set for empty text blocks",
        r"text field in the contentblock object\S{0,60} is blank",
        r"required oneof field data",
        r"text\.text: field required",
        r"text content (is|cannot be) empty",
        r"has an empty text parameter",
    ),
)
