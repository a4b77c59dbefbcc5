"""Step 5: the user and the assistant take turns.

A short turn is put between two of one side. Merging them is only the second choice, because some chat templates drop
text that stands beside a call.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import REMOVE, AsText, Edit, Fix, Insert, SetKey
from convdoctor.model.messages import Message
from convdoctor.model.provider_state import held_by_provider
from convdoctor.model.records import dig
from convdoctor.model.window import preamble_length
from convdoctor.rules.fixes import is_in_memory
from convdoctor.rules.roles.no_user import openings
from convdoctor.rules.roles.order import CONTINUE, NO_REPLY, find_trailing, merging
from convdoctor.rules.rule import Hit
from convdoctor.rules.turns.mixed import BRIDGE


def same_side_twice(conversation: Conversation) -> Iterator[Hit]:
    for before, after in pairwise(conversation.messages):
        if (separator := _separator(before, after)) and _is_stored_apart(before, after):
            role, words = separator
            description = f"put a short {role} turn between them"
            fixes = [
                Fix(description, [Insert(before, role, [words])]),
                Fix(description, [Insert(after, role, [words], before=True)]),
            ]
            if before.role == after.role and not before.of("result"):
                fixes.append(Fix("merge them into one message", partial(merging, [before, after])))
            yield Hit(after, f"this {after.role} message follows another of the same side", fixes)


def _is_stored_apart(before: Message, after: Message) -> bool:
    """Nothing can be stored ahead of a message that the host makes up, or makes of the record before it."""
    return bool(after.slots) and after.slots[0] not in before.slots


def _separator(before: Message, after: Message) -> tuple[str, str] | None:
    """Return the role and the words of the turn that belongs between two messages, if one does."""
    if after.role == "user" and not after.of("result"):
        if before.role == "tool" or before.of("result"):
            return "assistant", BRIDGE
        return ("assistant", NO_REPLY) if before.role == "user" else None
    if before.role == after.role == "assistant" and not before.of("call") and before.of("text"):
        return "user", CONTINUE
    return None


def opening(conversation: Conversation) -> Iterator[Hit]:
    messages = conversation.messages
    start = preamble_length(messages)
    has_opening = start < len(messages) and messages[start].role != "assistant"
    if messages and not has_opening and not held_by_provider(conversation):
        first = messages[min(start, len(messages) - 1)]
        yield Hit(first, "the history does not start with a user message", openings(conversation))


def ending(conversation: Conversation) -> Iterator[Hit]:
    # A stored conversation rightly ends with a reply, since the next user message is still to come.
    return find_trailing(conversation) if conversation.behaviour.is_being_sent else iter(())


def speakers_names(conversation: Conversation) -> Iterator[Hit]:
    """Chat Completions can name who speaks. Servers that know only two sides refuse the key, or some of its values."""
    for message in conversation.messages if conversation.dialect == "chat" else ():
        name = dig(message.extra, ("name",))
        names_speaker = name is not None and message.role not in ("tool", "function")
        if names_speaker and (conversation.behaviour.is_verbatim or is_in_memory(message)):
            edits: list[Edit] = [SetKey(message, "name", REMOVE)]
            edits += [AsText(part, f"[{name}] {part.text}") for part in message.of("text")[:1] if name]
            yield Hit(message, "this message names its speaker in a key", [Fix("put the name in its text", edits)])
