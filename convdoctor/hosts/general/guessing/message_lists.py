"""A list of messages that an unknown program stored as JSON, and the description of its layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from convdoctor.formats.thread_keys import Fields, is_named, parent_link
from convdoctor.formats.understanding import SENT_KEYS, loaded_values, unusual_among
from convdoctor.layouts.own_keys import JsonLayout, NewFields
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath, dig

_REQUEST_KEYS = frozenset(
    {"model", "modelId", "max_tokens", "tools", "toolConfig", "inferenceConfig", "generationConfig", "contents"}
)
_STORE_KEY = r"(session|chat|thread)_?(id|key)?|id|uuid|title|version|cwd|(created|updated|saved|started)(_.*)?"
_POSITION_KEY = r".*(count|index|idx|offset|cursor|length|consolidated|archived|summari[sz]ed|compacted|range).*"
_ITEM_KEYS = frozenset({"call_id", "arguments", "output", "summary", "encrypted_content"})


class MessageList:
    """A conversation together with the JSON that it was read from."""

    def __init__(
        self,
        conversation: Conversation,
        place: str,
        holder: Json = None,
        path: JsonPath = (),
        thread_key: str | None = None,
        has_thread_column: bool = False,
    ) -> None:
        """The list is at `path` in `holder`. Without a holder, each message has a record of its own."""
        self.conversation = conversation
        self.place = place
        self.thread_key = thread_key
        self.is_known_to_be_one_thread = bool(thread_key) or has_thread_column
        self.key = path[-1] if path and isinstance(path[-1], str) else None
        """The key of the list, if it is in an object."""
        self.parent: dict[str, Json] = {} if self.key is None else dig(holder, path[:-1])
        """The object that holds the list."""
        self._loaded = loaded_values(conversation) if holder is None else dig(holder, path)
        self.unusual = unusual_among(self._loaded)
        self.is_request = is_request_body(self.parent)
        path_in_record = conversation.messages[0].slots[0].path if holder is None and conversation.messages else ()
        self.wrapper = str(path_in_record[0]) if path_in_record else None
        """The key under which each record holds its message, unless the record is the message."""
        self.is_guessed = not self.is_request and self._has_programs_own_keys()
        """The program must convert these messages before it sends them, in a way that is not known."""

    def _has_programs_own_keys(self) -> bool:
        if self.wrapper or any(is_named(_STORE_KEY, key) for key in self.parent):
            return True
        messages = [value for value in self._loaded if isinstance(value, dict) and "role" in value]
        keys: set[str] = set().union(*messages)
        return not SENT_KEYS.issuperset(keys) or ("id" in keys and self.conversation.dialect != "responses")

    @cached_property
    def values(self) -> list[Json]:
        if len(self._loaded) == len(self.conversation.messages):
            return self._loaded
        return [message.slots[0].value for message in self.conversation.messages]

    @cached_property
    def fields(self) -> Sequence[Fields]:
        """Return the object in which the program stores its own keys for each message."""
        if self.wrapper:
            return [message.slots[0].record.value for message in self.conversation.messages]
        return [value if isinstance(value, dict) else {} for value in self.values]

    @property
    def siblings(self) -> dict[str, Json]:
        """Return the other keys of the object that holds the list."""
        return {key: value for key, value in self.parent.items() if key != self.key}


def is_request_body(parent: Json) -> bool:
    """Tell by the keys next to a list of messages whether it is a request, and not a program's own record."""
    return not _REQUEST_KEYS.isdisjoint(parent) and not any(is_named(_STORE_KEY, key) for key in parent)


def describe_layout(found: MessageList) -> JsonLayout | None:
    """Describe the program's own keys, which a repair must respect. Return None if there are none."""
    if not found.is_guessed:
        return None
    keys_that_a_fix_sets = {found.wrapper} if found.wrapper else (SENT_KEYS | _ITEM_KEYS) - {"id"}
    counter = next((key for key, value in found.parent.items() if value and _counts_messages(key, value)), None)
    return JsonLayout(
        new_fields=NewFields(found.fields, keys_that_a_fix_sets),
        fixed_by=parent_link(found.fields) or counter,
        wrapper=found.wrapper,
    )


def _counts_messages(key: str, value: Json) -> bool:
    return isinstance(value, int | list) and is_named(_POSITION_KEY, key) and "token" not in key.lower()
