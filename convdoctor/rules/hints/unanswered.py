"""Every message from the user gets a reply."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part
from convdoctor.model.times import moment
from convdoctor.rules.rule import NOTE, Hit, Rule
from convdoctor.support.phrases import age

_OVERDUE_AFTER = timedelta(minutes=10)
_SKIPPED_AFTER = timedelta(hours=1)
_HOST_GENERATED = r"\s*(<(?![\w-]*(notification|message))[\w-]+[ >]|\[Request interrupted|Caveat:|# AGENTS\.md)"
"""User messages that a host generates, and that need no reply."""
_INTERRUPTION = r"\s*(<turn_aborted>|\[Request interrupted)"


def _user_texts(message: Message) -> list[Part]:
    """Return the first text that the user wrote in each stored record that was merged into the message."""
    texts = [part for part in message.of("text") if part.slot and not part.blank] if message.role == "user" else []
    said = [part for part in texts if not re.match(_HOST_GENERATED, part.text[:100])]
    return list({part.slot: part for part in reversed(said)}.values())[::-1]


def find(conversation: Conversation) -> Iterator[Hit]:
    waiting: list[Message] = []
    replied = False
    for message in conversation.messages:
        if message.role == "assistant" and message.slots:
            yield from _skipped(waiting)
            waiting, replied = [], True
        elif message.role == "user":
            waiting.append(message)
    asked = [part for message in waiting for part in _user_texts(message)]
    if not asked or conversation.about.rejection:  # a recorded error says why, and `show` puts that at the top
        return
    if any(re.match(_INTERRUPTION, part.text[:100]) for part in waiting[-1].of("text")[-1:]):
        return
    sent = moment(conversation.message_of(asked[0]).time)
    overdue = sent is not None and datetime.now(UTC) - sent > _OVERDUE_AFTER
    # A request ends on the user's message by design, and so does a store whose first run has just begun.
    if (overdue and (replied or asked[1:])) or (sent is None and replied and asked[2:]):
        later = f", or the {len(asked) - 1} after it" if asked[1:] else ""
        yield Hit(asked[0], f"no reply followed this message{f' of {age(sent)}' if sent else ''}{later}")


def _skipped(run: list[Message]) -> Iterator[Hit]:
    """Yield the first of these user messages that waited long, and got a reply only after a later one."""
    last = moment(run[-1].time) if run[1:] else None
    if not (last):
        return
    for message in run[:-1]:
        sent = moment(message.time)
        if sent and last and last - sent > _SKIPPED_AFTER and (asked := _user_texts(message)):
            hours = (last - sent) // timedelta(hours=1)
            yield Hit(asked[0], f"no reply followed this message of {age(sent)} until another came, {hours} h later")
            return


UNANSWERED = Rule(
    "unanswered-message",
    "No reply followed a message or a notification.",
    "The agent crashed, its requests fail without being recorded, or a notification was stored but did not start a "
    "turn. The last message is reported once it is ten minutes old. If the store has no times, three unanswered "
    "messages in a row are reported.",
    "Nothing is repaired. Check that the agent is running, and read its log for that time.",
    find,
    NOTE,
    hint=True,
)
