"""Finding the last real reply in a guessed layout.

The program may mend its messages before it sends them. A reply shows that whatever it sent until then was accepted.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from convdoctor.formats.thread_keys import Fields
from convdoctor.formats.understanding import was_turned_into_text
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.options import Options

_FAILED = ("error", "failed", "aborted", "cancelled", "canceled", "interrupted", "pending", "streaming")
_OUTCOME_KEYS = ("status", "state", "finish_reason", "finishReason", "stop_reason", "stopReason")
_ERROR_KEYS = ("error", "is_error", "isError", "error_message", "errorMessage")
_NOTICE = (
    r"(?i)\W*((\w+[ .]){0,3}\w*(error|exception|failed)\b|something went wrong"
    r"|(sorry|oops|i apologi[sz]e|i'm sorry)\b.{0,60}\b(error|went wrong|try again)|(?<=\[)[^]]{0,80}\berror\W*\]$)"
)
"""The start of a text that a program stores in place of a reply when the request has failed."""
_REJECTION = r"(?i)\b(400|413|422)\b|invalid_request|bad ?request|INVALID_ARGUMENT|ValidationExc"
_NOTICE_LENGTH = 500


def is_marked_failed(own: Fields) -> bool:
    """Tell whether the fields stored with a message or a run say that it did not complete."""
    outcomes = (own[key] for key in _OUTCOME_KEYS if key in own)
    return any(str(outcome).lower() in _FAILED for outcome in outcomes) or any(map(own.get, _ERROR_KEYS))


def credit_last_reply(conversation: Conversation, fields: Sequence[Fields], options: Options) -> None:
    """Set `Behaviour.last_accepted_reply`. `fields` are stored with each message, so call this before any is mended."""
    if options.window:  # Each earlier request was cut at a different place than the next will be.
        return
    for message, own in zip(reversed(conversation.messages), reversed(fields), strict=True):
        if message.role in ("user", "tool"):
            continue
        if _records_a_failure(message, own):
            if _records_a_rejection(message, own):
                return
        elif _is_from_a_model(message) and not was_turned_into_text(message.text):
            model = own.get("model") or conversation.model
            if not model or options.model in (None, model):
                conversation.behaviour.last_accepted_reply = message
            return


def _records_a_failure(message: Message, own: Fields) -> bool:
    return is_marked_failed(own) or (not message.of("call") and bool(re.match(_NOTICE, message.text[:_NOTICE_LENGTH])))


def _records_a_rejection(message: Message, own: Fields) -> bool:
    texts = [message.text[:_NOTICE_LENGTH], *(str(own.get(key)) for key in _ERROR_KEYS)]
    return bool(re.search(_REJECTION, " ".join(texts)))


def _is_from_a_model(message: Message) -> bool:
    return message.role == "assistant" and any(part.kind != "text" or not part.blank for part in message.parts)
