"""Messages and text blocks with nothing in them."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Edit, Fix, Insert, Set
from convdoctor.model.messages import Message, Part
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.rule import Hit, Rule, Verdicts

PLACEHOLDER = "[empty message]"
"""Visible words: padding with a space only swaps one rejection for another."""

_STRICT = ("anthropic", "bedrock")
_BLANK_STRING = Verdicts(
    rejects=("anthropic",), accepts=("openai+dialect:responses",), usually=_STRICT, otherwise="warning"
)
_BLANK_REPLY = _BLANK_STRING._replace(rejects=("anthropic", "mistral", "deepseek"))
_AS_PREFILL = Verdicts(otherwise="warning")
"""Anthropic takes an empty last reply in a request as it stands, and rejects it once another turn follows."""
_NO_BLOCKS = Verdicts(accepts=("openai+dialect:responses",), usually=(*_STRICT, "chat", "gemini"))
_NULL_RESULT = Verdicts(rejects=("openai", "mistral"))


def is_empty(message: Message) -> bool:
    for part in message.parts:
        if not part.blank or part.kind != "text" or part.signature:
            return False
    return True


def find_messages(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    for index, message in enumerate(messages):
        if message.role == "tool" and message.form in ("null", "absent") and _is_bare_result(conversation, message):
            fix = Fix("put the words [no output] in it", [Set(message.parts[0], "content", "[no output]")])
            yield Hit(message, "this tool message has no content", [fix], _NULL_RESULT)
        if not is_empty(message) or not message.slots:
            continue
        # An instruction may be blank. Outside Chat it may lack content too, and carry settings instead.
        null_instruction = conversation.dialect == "chat" and not message.parts and not message.extra
        if message.role not in ("user", "assistant") and not null_instruction:
            continue
        if message.extra and any(value and _is_content(key) for key, value in message.extra.items()):
            continue
        verdicts = _NO_BLOCKS if not message.parts else _BLANK_REPLY if message.role == "assistant" else _BLANK_STRING
        is_prefill = message is messages[-1] and message.role == "assistant" and conversation.settings_at
        if is_prefill and conversation.dialect == "anthropic" and (not message.parts or message.form == "string"):
            verdicts = _AS_PREFILL if not message.text and message.form in ("string", "list") else verdicts
        problem = "holds only whitespace" if any(part.size for part in message.parts) else "is empty"
        fixes = [_with_placeholder(message), Fix("move the message to the quarantine", [Drop(message)])]
        if not _needed_in_place(messages, index, conversation.dialect):
            fixes.reverse()
        yield Hit(message, f"this {message.role} message {problem}", fixes, verdicts)


def _is_bare_result(conversation: Conversation, message: Message) -> bool:
    return conversation.dialect == "chat" and stored_as_sent(conversation, message) and not message.parts[0].altered


def _is_content(key: str) -> bool:
    """Calls count however a host spells their key: such a message is not empty, and must not be taken out."""
    return key in ("refusal", "audio") or "call" in key.lower()


def _needed_in_place(messages: list[Message], index: int, dialect: str) -> bool:
    """A user turn opens the conversation or parts two replies; and some dialects need roles to alternate."""
    before = messages[index - 1].role if index else None
    after = messages[index + 1].role if index + 1 < len(messages) else None
    if messages[index].role == "user":
        return "user" not in (before, after) and (after is not None or before != "assistant")
    return dialect == "bedrock" and before == after == "user"


def _with_placeholder(message: Message) -> Fix:
    edits: list[Edit] = [Insert(message, message.role, [PLACEHOLDER]), Drop(message)]
    if stored := [part for part in message.parts if part.slot]:
        edits = [AsText(stored[0], PLACEHOLDER), *map(Drop, stored[1:])]
    return Fix(f"put the words {PLACEHOLDER} in it", edits)


def find_blocks(conversation: Conversation) -> Iterator[Hit]:
    gemini = conversation.dialect == "gemini"
    for part in conversation.parts("text"):
        if part.size or not part.slot or (gemini and (part.content is not None or part.signature)):
            continue
        message = conversation.message_of(part)
        if message.role in ("system", "developer") or (part in message.parts and is_empty(message)):
            continue
        result = next((outer for outer in message.parts if part in outer.children), None)
        where = "inside a tool result" if result else f"in this {message.role} message"
        yield Hit(part, f"a text block {where} is empty", _block_fixes(part, result))


def _block_fixes(part: Part, result: Part | None) -> list[Fix]:
    if result and result.blank and part is result.children[0]:
        return [Fix("put the words [no output] in it", [AsText(part, "[no output]")])]
    return [Fix("remove the block", [Drop(part)]), Fix("put the words [empty] in it", [AsText(part, "[empty]")])]


MESSAGE = Rule(
    "empty-message",
    "A message has no content, or only whitespace.",
    "A reply was interrupted or came back empty, and was stored all the same. Anthropic and Bedrock reject empty and "
    "blank messages, OpenAI Chat null content without calls, Gemini a turn without parts, and Mistral, DeepSeek and "
    "Kimi an empty reply. The Responses API accepts them.",
    f"The message moves to the quarantine. Where its turn is needed, it says {PLACEHOLDER} instead.",
    find_messages,
    Verdicts(accepts=("openai+dialect:responses",), otherwise="error"),
    errors=(
        r"must contain non-whitespace text",
        r"must have non-empty content",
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
    ),
    reported_as=("empty-text-block", "empty-content-array", "null-content"),
)

TEXT_BLOCK = Rule(
    "empty-text-block",
    "A text block is empty.",
    "Hosts store one after a turn that held only a tool call. Anthropic and Bedrock reject it for ever after, and "
    "Gemini rejects a part with no data. Whitespace beside real content is accepted.",
    "The block is removed. It held nothing.",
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
    ),
)
