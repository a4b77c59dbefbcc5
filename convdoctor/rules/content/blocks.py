"""Every block has a type that belongs to the dialect, and that the model can read."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Drop, Fix, Insert, SetKey
from convdoctor.model.messages import MEDIA, Kind, Part
from convdoctor.model.records import dig
from convdoctor.rules.attachments import in_place_of
from convdoctor.rules.content.keys import keys_with_content
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import every_part, message_at, quoted, stored_as_sent
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

_OF_OTHER_DIALECTS = frozenset({
    "reasoning", "reasoning_content", "summary_text", "refusal", "input_text", "output_text",
    "image_url", "input_image", "input_file", "input_audio", "file",
    "function_call", "function_call_output", "tool_call", "tool-call", "tool-result", "toolCall",
})  # fmt: skip
"""Types that are known to be wrong for Anthropic. A type that is merely new is not a finding."""

_MEDIA_WORDS: dict[Kind, str] = {
    "image": "image|vision",
    "document": "document|file|pdf",
    "audio": "audio",
    "video": "video",
}
_TEXT_KEYS = ("text", "reasoning", "refusal", "content", "thinking")
_LONGEST_KEPT = 20_000
"""A block with no text of its own is kept as JSON up to this size. A larger one is inline data."""


def _opaque_blocks(conversation: Conversation) -> list[Part]:
    return [part for part in conversation.parts("opaque") if part.path and stored_as_sent(conversation, part)]


def find_foreign(conversation: Conversation) -> Iterator[Hit]:
    if conversation.dialect == "anthropic":
        for part in _opaque_blocks(conversation):
            if part.name in _OF_OTHER_DIALECTS or not isinstance(part.content, dict):
                yield _foreign(conversation, part)


def suspect_foreign(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """The error lists the allowed types too, so only the phrase that names the rejected one counts."""
    error, blocks = squashed(clue.text), _opaque_blocks(conversation)
    types = {part.name for part in blocks if part.name}
    named = {name for name in types if re.search(rf"(tag|value:?){re.escape(name.lower())}(found|\.)", error)}
    if not named and (message := message_at(conversation, clue.position)) and clue.block is not None:
        named = {part.name for part in message.parts[clue.block : clue.block + 1] if part.kind == "opaque"}
    untyped = [] if named else [part for part in blocks if not isinstance(part.content, dict)]
    return (_foreign(conversation, part) for part in untyped or blocks if untyped or part.name in named)


def _foreign(conversation: Conversation, part: Part) -> Hit:
    if text := readable(part):
        fixes = [Fix("turn it into text", [AsText(part, text)])]
    else:
        fixes = [Fix("remove the empty block", [Drop(part)])]
        fixes.append(Fix("put the words [empty] in its place", [AsText(part, "[empty]")]))
    url = dig(part.content, ("image_url", "url")) or dig(part.content, ("image_url",))
    if conversation.dialect == "anthropic" and isinstance(url, str):
        fixes.insert(0, _as_image(part, url))
    what = f"a block of the type {quoted(part.name)}" if part.name else "a block without a type"
    return Hit(part, f"{what} is not valid in this API format", fixes)


def readable(part: Part) -> str:
    """Convert an opaque block to text. It is empty only if the block holds nothing at all."""
    block = part.content
    if not isinstance(block, dict):
        return part.text.strip()
    held = [key for key in keys_with_content(block) if key != "signature"]
    if len(held) == 1 and held[0] in _TEXT_KEYS and isinstance(text := block[held[0]], str):
        return text if text.strip() else ""
    texts = [text for key in _TEXT_KEYS if isinstance(text := block.get(key), str)]
    shown = part.text if part.size <= _LONGEST_KEPT else "\n".join(texts) or "too large to show"
    return f"[A block of the type {part.name}: {shown}]"


def _as_image(part: Part, url: str) -> Fix:
    source = {"type": "url", "url": url}
    if inline := re.match(r"data:([^;,]*)[^,]*;base64,", url):
        source = {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    gone = [SetKey(part, key, REMOVE) for key in ("image_url", "detail") if key in part.content]
    return Fix(
        "rewrite it as an image block",
        [SetKey(part, "type", "image"), SetKey(part, "source", source), *gone],
        keeps_content=True,
    )


_TEXT_ONLY = Verdicts(rejects=("deepseek+dialect:chat",), accepts=("kimi", "vision"), otherwise=None)


def find_unsupported(conversation: Conversation) -> Iterator[Hit]:
    if _TEXT_ONLY.severity(conversation.target):
        yield from (_unsupported(part) for kind in MEDIA for part in conversation.parts(kind) if part.slot)


def suspect_unsupported(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    error = squashed(clue.text)
    if re.search(r"onlyallowedformessageswithrole|cannotcontainimage", error):
        yield from _outside_user_turns(conversation)
        return
    refused, _, allowed = re.sub("expected(oneof|tobe)?|supportedvalues|onlysupports?(?!ed)", "\0", error).partition(
        "\0"
    )
    kinds = [kind for kind, words in _MEDIA_WORDS.items() if re.search(words, refused)]
    others = [part for part in _opaque_blocks(conversation) if part.name and part.name.lower() in refused]
    if not kinds and not others:
        kinds = [kind for kind, words in _MEDIA_WORDS.items() if not re.search(words, allowed)]
        others = [part for part in _opaque_blocks(conversation) if allowed and part.name.lower() not in allowed]
    yield from (_unsupported(part) for part in every_part(conversation) if part.kind in kinds and part.slot)
    yield from (_foreign(conversation, part) for part in others)


def _outside_user_turns(conversation: Conversation) -> Iterator[Hit]:
    for part in conversation.parts("image"):
        message = conversation.message_of(part)
        if message.role != "user":
            note = _unsupported(part)
            # After the last result: a message among them would separate the rest from their calls.
            index = conversation.position(message) or 0
            while (following := message_at(conversation, index + 1)) and following.role == "tool":
                index += 1
            move = Fix("move it into a user message", [Insert(conversation.messages[index], "user", [part])])
            yield Hit(part, f"an image is not allowed in a {message.role} message", [move, *note.fixes])


def _unsupported(part: Part) -> Hit:
    fix = in_place_of(part, "is a medium that the model cannot read")
    return Hit(part, f"the model does not accept {part.kind} input", [fix])


FOREIGN = Rule(
    "foreign-content-block",
    "A message has a content block from another provider's API format.",
    "The conversation began with another provider, and the host sends that provider's blocks, such as `reasoning`, "
    "without converting them. Anthropic is reported to reject them. A block type that convdoctor does not know is "
    "reported only if the provider's error names it.",
    "An image is converted to Anthropic's format. Any other block is converted to text, or is removed if it is empty.",
    find_foreign,
    Verdicts(rejects=("anthropic+dialect:anthropic",), warns=("dialect:anthropic",), otherwise=None),
    errors=(
        r"does not match any of the expected tags",
        r"input tag\S{0,60} found using type",
        r"invalid value: (text|input_text|output_text|tool_use|tool_result|thinking|reasoning)\. supported values",
        r"content\[\d+\]\.type:? (不能为空|cannot be empty|is required)",
        r"invalid message format",
    ),
    suspect=suspect_foreign,
)

_MEDIUM = r"(image|vision|video|audio|document|file|pdf|multi-?modal)"

UNSUPPORTED = Rule(
    "unsupported-content-type",
    "The history holds a kind of media that the model cannot read.",
    "An attachment that an earlier model accepted, or that a tool returned, is sent again with every request. "
    "DeepSeek rejects images, files and audio in recorded traffic. For other models, convdoctor needs the provider's "
    "error to detect it. Switching to a model that can read the attachment also cures it.",
    "Each such attachment is replaced with a note, and a text file with its text. The original is kept in the "
    "quarantine.",
    find_unsupported,
    _TEXT_ONLY,
    errors=(
        r"unknown variant (image|file|input_|video|audio|document)\w*",
        r"content blocks are expected to be",
        rf"(does not|doesnt|do not|dont|not) support (the )?{_MEDIUM}(?!\w{{0,8}}(format|type))",
        rf"{_MEDIUM}s?(_url)? (inputs?|content|modality|uploads?)? (is|are) (not|only) (supported|enabled)",
        r"is not a multi-?modal model",
        r"no endpoints found that support (image|audio|video|file)",
        r"image urls are only allowed for messages with role",
        r"unsupported content( part| block)? type",
        rf"unsupported chat content part type:? (input_)?{_MEDIUM}",
        r"(system|assistant|tool) messages? cannot contain image",
        r"unexpected content chunk types",
        r"at most 0 image",
    ),
    suspect=suspect_unsupported,
    exact_suspect=True,
)
