"""Gemini CLI's healing steps, and the form in which it sends its turns.

A step may leave a turn without parts, because `add_interrupted_replies` must see where a reply was dropped.
`joined_turns` leaves such turns out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

from convdoctor.hosts.gemini.log import StoredMessage
from convdoctor.hosts.gemini.turns import CONTEXT_TAG, DEFAULT_TOOL_NAME, text_of, turn_of, with_interrupted_results
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.providers import GEMINI_PLACEHOLDER_SIGNATURE

_INTERRUPTED_REPLY = "[The previous response was interrupted before it completed.]"
_ROLE = attrgetter("role")


def context_message(stored: Sequence[StoredMessage]) -> Message:
    """Gemini CLI opens every request with a new description of the workspace. Use the stored one in its place."""
    text = text_of(stored[0].value.get("content")) if stored else ""
    return Message.made_up("user", text if text.startswith(CONTEXT_TAG) else f"{CONTEXT_TAG}…</session_context>")


def answer_interrupted_calls(messages: list[Message], dialect: str) -> list[Message]:
    return list(map(with_interrupted_results, messages))


def drop_results_with_repeated_id(messages: list[Message], dialect: str) -> list[Message]:
    """Keep only the first result for each id among those that follow one reply."""
    healed = []
    reply = None
    answered: set[str] = set()
    for message in messages:
        if message.role == "user" and (turn := turn_of(message)):
            if turn.caller is not reply:
                reply = turn.caller
                answered = set()
            message = _without_answered_results(message, answered)
        healed.append(message)
    return healed


def _without_answered_results(message: Message, answered: set[str]) -> Message:
    """Drop the results whose ids are in `answered`, and add the ids of the others to it."""
    kept = []
    for part in message.parts:
        if part.kind == "result" and part.id:
            if part.id in answered:
                continue
            answered.add(part.id)
        kept.append(part)
    return message if len(kept) == len(message.parts) else message.with_parts(kept)


def drop_replies_with_empty_block(messages: list[Message], dialect: str) -> list[Message]:
    """One block with no keys makes Gemini CLI drop the whole run of model turns that it is in."""
    healed = []
    for role, group in groupby(messages, _ROLE):
        turns = list(group)
        if role == "assistant" and any(_is_empty(part) and part.raw == {} for turn in turns for part in turn.parts):
            turns = [turn.with_parts([]) for turn in turns]
        healed += turns
    return healed


def drop_thoughts(messages: list[Message], dialect: str) -> list[Message]:
    return _without(messages, lambda part: part.kind == "reasoning")


def drop_empty_parts(messages: list[Message], dialect: str) -> list[Message]:
    return _without(messages, _is_empty)


def _is_empty(part: Part) -> bool:
    return (part.kind == "text" and not part.size) or (part.kind == "opaque" and not part.content)


def _without(messages: list[Message], is_dropped: Callable[[Part], bool]) -> list[Message]:
    healed = []
    for message in messages:
        if any(map(is_dropped, message.parts)):
            message = message.with_parts([part for part in message.parts if not is_dropped(part)])
        healed.append(message)
    return healed


def add_interrupted_replies(messages: list[Message], dialect: str) -> list[Message]:
    """Add a reply after results whose own reply was dropped, and after results that end the history."""
    healed: list[Message] = []
    for role, group in groupby(messages, _ROLE):
        turns = [turn for turn in group if turn.parts]
        if role == "assistant" and not turns and healed[-1].of("result"):
            turns = [Message.made_up("assistant", _INTERRUPTED_REPLY)]
        healed += turns
    if healed[-1].of("result"):
        healed.append(Message.made_up("assistant", _INTERRUPTED_REPLY))
    return healed


def joined_turns(messages: Sequence[Message]) -> list[Message]:
    """Merge neighbouring turns of one role, and give calls and results the ids and signatures that are sent."""
    joined = []
    for _, group in groupby((message for message in messages if message.parts), _ROLE):
        turn = merged(list(group))
        joined.append(turn.with_parts(_with_first_call_signed(list(map(_with_sent_id, turn.parts)))))
    return joined


def _with_first_call_signed(parts: list[Part]) -> list[Part]:
    """Give a turn's first call Google's placeholder signature, unless it has a signature.

    This is not a healing step, because a missing signature is no fault of the store: none is read from `toolCalls`.
    """
    call = next((part for part in parts if part.kind == "call"), None)
    if call is None or call.signature:
        return parts
    return [call.sent_as(signature=GEMINI_PLACEHOLDER_SIGNATURE) if part is call else part for part in parts]


def _with_sent_id(part: Part) -> Part:
    """Gemini CLI puts the tool's name before an id when it stores it, and removes the name when it sends it."""
    if not part.id or part.kind not in ("call", "result"):
        return part
    id = part.id.removeprefix(f"{part.name.strip() or DEFAULT_TOOL_NAME}__")
    return part if id == part.id else part.sent_as(id=id)
