"""Working something out once for a conversation, when several rules need it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from convdoctor.model.conversation import Conversation

Result = TypeVar("Result")


def once_per_conversation(function: Callable[[Conversation], Result]) -> Callable[[Conversation], Result]:
    """Remember the result for as long as the conversation exists. `functools.cache` would keep it in memory."""
    results: WeakKeyDictionary[Conversation, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembering(conversation: Conversation) -> Result:
        if conversation not in results:
            results[conversation] = function(conversation)
        return results[conversation]

    return remembering
