"""What a fix loses, worked out from its edits.

Whatever an edit overwrites or removes counts as lost unless the same fix writes it back somewhere. So the author of
a rule cannot forget to declare a loss, and need only mark a fix that rewrites content without losing any.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, Answer, AsText, Drop, Edit, Fix, Insert, Mend, Move, Set, SetKey, SetOption
from convdoctor.model.messages import MEDIA, Message, Part
from convdoctor.model.provider_state import HISTORY_SETTING_KEYS, is_item_reference
from convdoctor.model.records import Json, dig

LossKind: TypeAlias = Literal["reasoning", "attachment", "tool-output", "text", "earlier-turns", "unknown"]

LOSS_NAMES: Final[dict[LossKind, str]] = {
    "reasoning": "the model's replayed reasoning",
    "attachment": "an attachment",
    "tool-output": "tool output",
    "text": "message text",
    "earlier-turns": "the earlier turns that the provider held",
    "unknown": "content that could not be read",
}
"""The kinds of loss, in order from the mildest to the most severe."""

_REASONING_NAME = re.compile(r"(?i)reasoning|thinking|thought|signature|extra_content|tool_plan")
_ATTACHMENT_NAME = re.compile(r"(?i)image|audio|video|document|attachment|^(input_)?files?(_?data)?$|^source$")
_TEXT_KEYS = ("text", "content", "parts", "refusal", "output", "function_call", "tool_calls")
_LABEL_KEYS = frozenset({"type", "id", "role", "status", "index", "detail", "signature", "cache_control"})


class Loss(Struct, frozen=True):
    kind: LossKind
    subject: Part | Message | None = None
    """The part or message that loses it. It is None for a request's setting, or a record that a host mends itself."""


def losses_of(conversation: Conversation, fix: Fix) -> list[Loss]:
    """List what the model would no longer be sent after this fix. Raises `Declined` if its edits do."""
    if fix.keeps_content:
        return []
    return list(_Accounting(conversation, fix.edits).losses())


def in_order(kinds: Iterable[LossKind]) -> tuple[LossKind, ...]:
    """Sort kinds of loss from the mildest to the gravest, without repeats."""
    present = set(kinds)
    return tuple(kind for kind in LOSS_NAMES if kind in present)


def describe_losses(kinds: Iterable[LossKind]) -> str:
    """Name the losses in words that can follow "loses"."""
    return " and ".join(LOSS_NAMES[kind] for kind in in_order(kinds)) or "nothing"


class _Accounting:
    """Compares what the edits of one fix take away with what they put back."""

    def __init__(self, conversation: Conversation, edits: Sequence[Edit]) -> None:
        self._conversation = conversation
        self._edits = edits

    def losses(self) -> Iterator[Loss]:
        for edit in self._edits:
            match edit:
                case Set(part, "content", value):
                    yield from self._of_part(part, "\n".join(texts_in(value)))
                case Set(part, "signature") if part.signature:
                    yield Loss("reasoning", part)
                case AsText(part, text):
                    yield from self._of_part(part, text)
                case Drop(Part() as part):
                    yield from self._of_part(part)
                case Drop(Message() as message):
                    yield from self._of_message(message)
                case SetKey():
                    yield from self._of_key(edit)
                case SetOption():
                    yield from self._of_option(edit)
                case Mend():
                    yield Loss("unknown")

    @cached_property
    def _moved(self) -> set[Part]:
        moved: set[Part] = set()
        for edit in self._edits:
            if isinstance(edit, Move):
                moved.add(edit.part)
            elif isinstance(edit, Insert):
                moved.update(item for item in edit.items if isinstance(item, Part))
            elif isinstance(edit, Answer):
                moved.update(result for _, result in edit.results if isinstance(result, Part))
        return moved

    @cached_property
    def _written(self) -> str:
        """All the text that the fix writes."""
        texts: list[str] = []
        for edit in self._edits:
            if isinstance(edit, AsText):
                texts.append(edit.text)
            elif isinstance(edit, Set | SetKey | SetOption):
                texts += texts_in(edit.value)
            elif isinstance(edit, Insert):
                texts += (item for item in edit.items if isinstance(item, str))
        return "\n".join(texts)

    def _is_kept(self, value: Json, replacement: str = "") -> bool:
        """Look in the replacement first, because searching all that a large fix writes would take quadratic time."""
        texts = (text.strip() for text in texts_in(value))
        return all(text in replacement or text in self._written for text in texts)

    def _of_message(self, message: Message) -> Iterator[Loss]:
        for part in message.parts:
            yield from self._of_part(part)
        if message.role != "other":
            for key, value in (message.extra or {}).items():
                if _REASONING_NAME.search(key) and value:
                    yield Loss("reasoning", message)

    def _of_part(self, part: Part, replacement: str = "", is_in_result: bool = False) -> Iterator[Loss]:
        if part in self._moved:
            return
        for child in part.children:
            yield from self._of_part(child, replacement, is_in_result=True)
        if part.kind in MEDIA:
            yield Loss("attachment", part)
        elif part.kind == "reasoning":
            yield Loss("reasoning", part)
        elif part.kind == "opaque":
            yield from self._of_unknown_block(part, replacement, is_in_result)
        elif not self._is_kept(part.text, replacement) and not self._keeps_structure(part, replacement):
            yield Loss(self._kind_of_words(part, is_in_result), part)

    def _keeps_structure(self, part: Part, replacement: str) -> bool:
        """Arguments that are an object can be kept as values, and not only as JSON text."""
        return isinstance(part.content, dict | list) and bool(replacement) and self._is_kept(part.content, replacement)

    def _kind_of_words(self, part: Part, is_in_result: bool) -> LossKind:
        if is_in_result or part.kind in ("result", "server_result"):
            return "tool-output"
        position = self._conversation.position(part)
        is_child = position is not None and part not in self._conversation.messages[position].parts
        return "tool-output" if is_child else "text"

    def _of_unknown_block(self, part: Part, replacement: str, is_in_result: bool) -> Iterator[Loss]:
        if part.name == "cachePoint" or (replacement and part.text.strip() in replacement):
            return
        position = self._conversation.position(part)
        is_reference = position is not None and is_item_reference(self._conversation.messages[position])
        if is_reference and str(dig(part.content, ("id",))).startswith("rs_"):
            yield Loss("reasoning", part)
        elif is_reference or "compaction" in part.name:
            yield Loss("earlier-turns", part)
        elif not self._is_kept(part.content, replacement):
            yield Loss(_kind_named(part.name) or self._kind_of_unknown(part, is_in_result), part)

    def _kind_of_unknown(self, part: Part, is_in_result: bool) -> LossKind:
        is_of_a_tool = part.name.endswith(("_call", "_output", "_result", "tool_reference"))
        return "tool-output" if is_of_a_tool else self._kind_of_words(part, is_in_result)

    def _of_key(self, edit: SetKey) -> Iterator[Loss]:
        target = edit.target
        if isinstance(target, Message) and target.slots and edit.key == target.slots[0].shape.content_key:
            replacement = "\n".join(texts_in(edit.value))
            for part in target.content_parts:
                yield from self._of_part(part, replacement)
            return
        old = dig(target.extra, (edit.key,))
        if old is None and isinstance(target, Part):
            old = dig(target.raw, (edit.key,))
        kind = loss_in_key(edit.key)
        if kind and not self._is_kept(old):
            yield Loss(kind, target)

    def _of_option(self, edit: SetOption) -> Iterator[Loss]:
        old = self._conversation.settings.get(edit.key)
        if edit.key in HISTORY_SETTING_KEYS:
            yield Loss("earlier-turns")
        elif edit.value is REMOVE and _REASONING_NAME.search(edit.key):
            yield Loss("reasoning")
        elif not self._is_kept(old):
            yield Loss("text")


def loss_in_key(key: str) -> LossKind | None:
    """Tell what a key holds. None is for the request's shape: an id, a marker, or a host's own bookkeeping."""
    return _kind_named(key) or ("text" if key in _TEXT_KEYS else None)


def _kind_named(name: str) -> LossKind | None:
    """Tell from the name of a key, or the type of a block, whether it holds reasoning or an attachment."""
    if _REASONING_NAME.search(name):
        return "reasoning"
    return "attachment" if _ATTACHMENT_NAME.search(name) else None


def texts_in(value: Json) -> Iterator[str]:
    """Yield the strings at any depth of a value, less those that only label it."""
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += (inner for key, inner in item.items() if key not in _LABEL_KEYS)
        elif isinstance(item, list | tuple):
            pending += item
