"""What Codex does to its history in memory on the way to the provider."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import filterfalse
from typing import TypeAlias

from convdoctor.dialects.dialect import beyond
from convdoctor.hosts.codex.rollout import Release
from convdoctor.media.images import COMMON_TYPES, inspect_image
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import dig

_LONGEST_OUTPUT = 48_000
_SLACK = 1_000
"""An output that Codex has cut already is a little longer than its limit."""
_BAD_IMAGE = "image content omitted because it could not be processed"
_REMOTE_IMAGE = "image content omitted because remote image URLs are not supported"
_OUTPUT_TYPES = {"custom_tool_call": "custom_tool_call_output", "tool_search_call": "tool_search_output"}

_PairKey: TypeAlias = tuple[str, str]
"""The type of the output and the id of the call, which a call and its output share."""


def healed(messages: list[Message], release: Release) -> tuple[list[Message], list[Message] | None]:
    """Return the items as they are sent, and also as they are stored if Codex mends anything in them.

    Codex pairs calls and outputs by id over the whole history, so it heals neither their order nor repeats.
    """
    calls: set[_PairKey] = set()
    outputs: set[_PairKey] = set()
    may_hold_images: dict[Message, None] = {}
    cuts_outputs = release.does("cuts-long-outputs")
    for message in messages:
        for index, part in enumerate(message.parts):
            if part.kind == "call":
                calls.add(_pair_key(message))
            elif part.kind == "result":
                if not _is_notice(message, release):
                    outputs.add(_pair_key(message))
                if cuts_outputs:  # A long output is no fault, so it is cut in the stored items too.
                    message.parts[index] = _output_as_sent(part)
            if part.kind == "image" or part.children:
                may_hold_images[message] = None
    mended = _with_mended_images(may_hold_images) if release.does("mends-images") else {}
    if calls == outputs and not mended:
        return messages, None
    sent = [mended.get(message, message) for message in messages]
    if release.does("drops-orphan-outputs"):
        sent = _without_orphan_outputs(sent, outputs - calls, release)
    if release.does("answers-open-calls"):
        sent = _with_aborted_outputs(sent, calls - outputs)
    return sent, messages


def _with_mended_images(messages: Iterable[Message]) -> dict[Message, Message]:
    """Return the replacement for each message that has a faulty image."""
    mended = {}
    for message in messages:
        parts = list(map(_with_sound_images, message.parts))
        if parts != message.parts:
            mended[message] = message.with_parts(parts)
    return mended


def _without_orphan_outputs(messages: list[Message], orphans: set[_PairKey], release: Release) -> list[Message]:
    def is_orphan(message: Message) -> bool:
        return bool(message.of("result")) and _pair_key(message) in orphans and not _is_notice(message, release)

    return list(filterfalse(is_orphan, messages)) if orphans else messages


def _with_aborted_outputs(messages: list[Message], open_calls: set[_PairKey]) -> list[Message]:
    if not open_calls:
        return messages
    sent = []
    for message in messages:
        sent.append(message)
        if message.of("call") and _pair_key(message) in open_calls:
            output_type, call_id = _pair_key(message)
            sent.append(Message("tool", [Part("result", content="aborted", id=call_id)], extra={"type": output_type}))
    return sent


def _is_notice(output: Message, release: Release) -> bool:
    """Tell whether an output is a notice, such as a message from another thread. It is sent without a call."""
    return release.is_0_177_or_later and not output.parts[0].id and dig(output.slots[0].value, ("call_id",)) is None


def _pair_key(message: Message) -> _PairKey:
    kind = str((message.extra or {}).get("type"))
    part = message.parts[0]
    if part.kind == "call":
        kind = _OUTPUT_TYPES.get(kind, "function_call_output" if kind == "local_shell_call" else f"{kind}_output")
    return kind, part.id


def _output_as_sent(result: Part) -> Part:
    return _with_children(result, _shortened) if result.children else _shortened(result)


def _with_sound_images(part: Part) -> Part:
    return _image_as_sent(part) if part.kind == "image" else _with_children(part, _with_sound_images)


def _with_children(part: Part, alter: Callable[[Part], Part]) -> Part:
    children = list(map(alter, part.children))
    return part if children == list(part.children) else part.sent_as(children=children)


def _shortened(part: Part) -> Part:
    if part.kind not in ("result", "text") or part.size <= _LONGEST_OUTPUT + _SLACK:
        return part
    text = part.text
    half = _LONGEST_OUTPUT // 2
    return part.sent_as(content=f"{text[:half]}…{len(text) - 2 * half} chars truncated…{text[-half:]}")


def _image_as_sent(image: Part) -> Part:
    """Mend or omit a faulty image. Codex also scales large images down, which affects no verdict and is not copied."""
    media_type = None if image.url else _type_if_sound(image.content)
    if media_type is None:
        note = _REMOTE_IMAGE if image.url.startswith("http") else _BAD_IMAGE
        return image.sent_as(kind="text", content=note, fields={}, media_type="", url="")
    if media_type == image.media_type:
        return image
    return image.sent_as(media_type=media_type, extra=beyond(image.raw, frozenset({"type", "image_url"})))


def _type_if_sound(encoded: str) -> str | None:
    facts = inspect_image(encoded)
    is_sound = facts.media_type in COMMON_TYPES and not facts.flaw and facts.spelling == "standard"
    return facts.media_type if is_sound else None


def add_instructions(conversation: Conversation, instructions: str | None, release: Release) -> None:
    """Add the base instructions. From 0.177 they are the first item, which shifts the positions in an error."""
    first = conversation.messages[0].extra if conversation.messages else None
    if not instructions or (first and first.get("type") == "additional_tools"):  # Then they are a stored item.
        return
    if not release.is_0_177_or_later:
        conversation.settings["instructions"] = instructions
        return
    message = Message.made_up("developer", instructions)
    message.extra = {"type": "message"}
    conversation.messages = [message, *conversation.messages]
    if conversation.unhealed is not None:
        conversation.unhealed = [message, *conversation.unhealed]
