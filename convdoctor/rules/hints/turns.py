"""Grouping messages into turns, and telling whether a tool result reports a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message, Part

_LONGEST_ERROR = 4000
_ERROR = (
    r"(?i)\A\W{0,3}(\w*(error|exception)|failed|failure|fatal|traceback)\W{0,2}([:(]|$| (executing|calling|code|to) )"
    r"|\A❌|\A\S{1,80} failed: |\A\{.{0,80}?\"(ok|success)\": ?false|\A\{\s*\"status\": ?\"(error|failed)"
    r"|(?m:^(exit( code:?)?|process exited with code) -?[1-9])"
)


class Turn(NamedTuple):
    """What the user said, and all that the assistant did before the user spoke again."""

    prompt: Message | None
    replies: list[Message]


def is_user_input(message: Message) -> bool:
    """Tell whether the message is from a person or a notification, and not only tool results."""
    return message.role == "user" and any(part.kind != "result" and not part.blank for part in message.parts)


def turns(conversation: Conversation) -> Iterator[Turn]:
    turn = Turn(None, [])
    for message in conversation.messages:
        if is_user_input(message) and not message.of("result"):
            if turn.replies:
                yield turn
            turn = Turn(message, [])
        elif message.role == "assistant" and message.slots:
            turn.replies.append(message)
    if turn.replies:
        yield turn


def has_failed(result: Part) -> bool:
    """Tell whether a result reports a failure.

    Most formats have no flag, so a short one that reads as an error counts.
    """
    if result.failed:
        return True
    if result.size + sum(child.size for child in result.children if child.kind == "text") > _LONGEST_ERROR:
        return False
    opening = result.text[:300].lstrip()
    return re.search(_ERROR, opening) is not None and not re.match(r'\{\s*"error": ?(null|false|"")', opening)
