"""No message or block has a key that the provider rejects.

There is no list of allowed keys, since providers keep adding to theirs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Fix, SetKey
from convdoctor.model.messages import Kind, Message, Part
from convdoctor.model.records import dig
from convdoctor.rules.content.keys import extra_keys
from convdoctor.rules.error_text import squashed
from convdoctor.rules.fixes import every_part, message_at, quoted, stored_as_sent
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts


class BadKeys(Struct, frozen=True):
    selector: str
    kind: Kind | None
    """The kind of block that they are wrong on. None for the message itself."""
    keys: frozenset[str]
    source: str


_ANTHROPIC = "anthropic+dialect:anthropic"
_KNOWN_BAD = (
    BadKeys(_ANTHROPIC, "call", frozenset({"text"}), "anthropics/claude-code#4378"),
    BadKeys(_ANTHROPIC, "call", frozenset({"index", "partial_json"}), "left over from streaming"),
    BadKeys(_ANTHROPIC, "text", frozenset({"index", "parsed_output"}), "left over from streaming or parsing"),
    BadKeys(_ANTHROPIC, "reasoning", frozenset({"cache_control"}), "Anthropic's error text"),
    BadKeys("mistral", None, frozenset({"reasoning_content"}), "charmbracelet/crush#1590"),
)

_KEY_PATTERNS = (
    r"\.{key}:(extrainputs|unknown|unexpected|property)",
    r"(field|parameter|argumentsupplied):?[\w.\[\]]*\.{key}(\W|$)",
    r"loc:[\[(][^\])]*,{key}[\])]",
    r"(unknown|unrecognized|unexpected|extraneous)(name|field|key|property|parameter):?\[?{key}(\W|at|in|$)",
    r"(property|\(){key}(isunsupported|wasunexpected|isnotallowed)",
    r"invalidfield\(s\):([\w]+,)*{key}(\W|$)",
)
"""The phrases in which errors name the rejected key."""

_BLOCK_TYPES: dict[str, Kind] = {
    "text": "text", "tool_use": "call", "tool_result": "result", "thinking": "reasoning",
    "redacted_thinking": "reasoning", "image": "image", "document": "document",
}  # fmt: skip


def _hit(subject: Part | Message, key: str) -> Hit:
    what = "message" if isinstance(subject, Message) else "block"
    fix = Fix(f"delete the key {quoted(key)}", [SetKey(subject, key, REMOVE)])
    return Hit(subject, f"this {what} has the key {quoted(key)}, which the provider does not define", [fix])


def find(conversation: Conversation) -> Iterator[Hit]:
    for bad in _KNOWN_BAD:
        if conversation.target.is_any(bad.selector):
            for subject in conversation.parts(bad.kind) if bad.kind else conversation.messages:
                if subject.extra and not bad.keys.isdisjoint(subject.extra):
                    yield from (_hit(subject, key) for key in subject.extra if key in bad.keys)


def suspect(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    """Providers report only the first occurrence, so the key is deleted from every similar message or block."""
    error = squashed(clue.text)
    on_block = clue.block is not None or re.search(r"tool_calls[.\[,]\d", error)
    subjects: list[Part | Message] = [*every_part(conversation)] if on_block else [*conversation.messages]
    holders: dict[str, list[Part | Message]] = {}
    for subject in subjects:
        for key in extra_keys(conversation, subject):
            holders.setdefault(key, []).append(subject)
    example = message_at(conversation, clue.position)
    yield from _inside_blocks(conversation, error, clue.field)
    for key, found in holders.items():
        escaped = re.escape(squashed(key))
        if not any(re.search(pattern.replace("{key}", escaped), error) for pattern in _KEY_PATTERNS):
            continue
        if (typed := re.search(rf"\.([a-z_]+)\.{escaped}:", error)) and typed[1] in _BLOCK_TYPES:
            found = [part for part in found if isinstance(part, Part) and part.kind == _BLOCK_TYPES[typed[1]]]
        elif conversation.dialect == "responses" and example and example in found:
            found = [item for item in found if dig(item.extra, ("type",)) == dig(example.extra, ("type",))]
        yield from (_hit(subject, key) for subject in found)


def _inside_blocks(conversation: Conversation, error: str, key: str) -> Iterator[Hit]:
    """Find a key that is one level down, as in `content[1].file.data`."""
    outer = re.search(rf"[\d\]]\.([a-z_]+)\.{re.escape(key.lower())}", error) if key else None
    if not outer:
        return
    for part in every_part(conversation):
        held = dig(part.raw, (outer[1],)) if stored_as_sent(conversation, part) else None
        if not isinstance(held, dict) or key not in held or (outer[1], key) in part.fields.values():
            continue
        rest = {name: value for name, value in held.items() if name != key}
        fix = Fix(f"delete the key {quoted(key)}", [SetKey(part, outer[1], rest)])
        if outer[1] == "file" and "file_data" not in held and str(held[key]).startswith("data:"):
            # The file itself is here, so an id for it is not needed.
            renamed = {name: value for name, value in rest.items() if name != "file_id"} | {"file_data": held[key]}
            fix = Fix(f"rename the key {quoted(key)} to file_data", [SetKey(part, "file", renamed)])
        yield Hit(part, f"this block has the key {outer[1]}.{key}, which the provider does not define", [fix])


RULE = Rule(
    "unknown-field",
    "A message or block has a key that the provider does not define.",
    "The host sends another provider's reasoning field, or a field of its own. Anthropic, Mistral (with a 422) and "
    "some compatible servers are reported to reject it. A scan looks only for keys that are known to be rejected. To "
    "find any other key, convdoctor needs the provider's error.",
    "The key is deleted wherever it occurs. Its value is kept in the quarantine.",
    find,
    Verdicts(rejects=tuple(bad.selector for bad in _KNOWN_BAD), otherwise=None),
    errors=(
        r"extra (inputs are|fields) not permitted",
        r"extra_forbidden",
        r"unknown parameter: (messages|input)",
        r"property\S{0,80} is unsupported",
        r"additional properties are not allowed",
        r"unknown name\S{0,60} at contents",
        r"extraneous key",
        r"unknown parameter in messages",
        r"has invalid field\(s\)",
    ),
    suspect=suspect,
    removable=False,
)
