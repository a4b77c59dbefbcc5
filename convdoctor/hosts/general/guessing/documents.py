"""Messages stored as JSON by an unknown program: refusing what is partly understood, and repairing within the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.dialects.histories import ROLES
from convdoctor.errors import Declined, not_understood
from convdoctor.formats.thread_keys import TURN, is_named, parent_link, why_not_one_list
from convdoctor.formats.understanding import (
    SENT_KEYS,
    check_results_are_stored,
    unusual_values,
    why_calls_are_unread,
    why_guess_fails,
    why_half_lies_elsewhere,
    why_not_understood,
)
from convdoctor.hosts.general.guessing.habits import apply_habits
from convdoctor.hosts.general.guessing.lookalikes import containers, dialogue_in, is_dialogue, items_of
from convdoctor.hosts.general.guessing.replies import credit_last_reply, is_marked_failed
from convdoctor.hosts.general.guessing.writing import (
    NewFields,
    changes_the_list,
    check_types_are_kept,
    is_whole_message,
)
from convdoctor.hosts.general.unread import program_of, unread
from convdoctor.model.changes import Add, Change, Moved, Spawn
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.options import Options

_REQUEST_KEYS = frozenset(
    {"model", "modelId", "max_tokens", "tools", "toolConfig", "inferenceConfig", "generationConfig", "contents"}
)
_STORE_KEY = r"(session|chat|thread)_?(id|key)?|id|uuid|title|version|cwd|(created|updated|saved|started)(_.*)?"
_POSITION_KEY = r".*(count|index|idx|offset|cursor|length|consolidated|archived|summari[sz]ed|compacted|range).*"
_ITEM_KEYS = frozenset({"call_id", "arguments", "output", "summary", "encrypted_content"})


class Stored(NamedTuple):
    """The program's own keys that are stored with a conversation's messages, which a repair must respect."""

    guessed: bool
    new_fields: NewFields = NewFields((), ())
    """For a new message's own object, or the line that wraps it."""
    fixed_by: str | None = None
    """A key that refers to the messages by position or by id, so that none may be added or taken out."""
    wrapper: str | None = None


def check_understood(
    conversation: Conversation,
    place: str,
    holder: Json,
    path: JsonPath,
    options: Options,
    thread_key: str | None = None,
) -> Conversation:
    """Raise `NotUnderstood` unless the layout can be trusted, and leave a `Stored` in `host_state`.

    `holder` is the value in which the list of messages lies at `path`, or None if each has a record of its own.
    """
    unusual = unusual_values(conversation)
    around = dig(holder, path[:-1]) if path and isinstance(path[-1], str) else {}
    is_request = is_request_body(around)
    if isinstance(role := around.get("role"), str) and role in ROLES:
        raise not_understood(place, f"{path[-1]} is the content of one message, in a layout that is not known")
    if not is_request:
        refuse_other_layouts(place, [*unusual[:50], *([around] if around else [])])
        if any(_is_tree(value) for key, value in around.items() if isinstance(value, dict)):
            raise not_understood(place, "a tree of messages lies beside the list, which may be a copy for display")
    if cause := why_not_understood(conversation, unusual, is_request):
        raise not_understood(place, cause)

    inside = conversation.messages[0].slots[0].path if holder is None and conversation.messages else ()
    wrapper = str(inside[0]) if inside else None
    has_own_keys = not is_request and any(_own_keys(value, conversation.dialect) for value in unusual)
    conversation.host_state = Stored(guessed=False)
    if is_request or not (has_own_keys or wrapper or any(is_named(_STORE_KEY, key) for key in around)):
        return conversation

    slots = [message.slots[0] for message in conversation.messages]
    values = [slot.value for slot in slots]
    fields = [slot.record.value for slot in slots] if wrapper else [v if isinstance(v, dict) else {} for v in values]
    explained = [key for key in (thread_key, wrapper) if key]
    check_results_are_stored(conversation, place)
    if cause := why_guess_fails(conversation):
        raise not_understood(place, cause)
    if found := why_not_one_list(conversation.messages, fields, explained):
        raise not_understood(place, found.cause)
    if cause := why_calls_are_unread(conversation.messages, fields):
        raise not_understood(place, cause)
    if is_marked_failed(around) and any(is_named(TURN, key) for key in around):
        raise not_understood(
            place, "it is a single run that failed, and convdoctor cannot tell whether later runs send it again"
        )
    beside = {key: value for key, value in around.items() if key != path[-1]}
    if cause := why_half_lies_elsewhere(conversation.messages, fields, beside):
        raise not_understood(place, cause)
    if copy := next((key for key, value in beside.items() if _begins_alike(value, values)), None):
        raise not_understood(place, f"{path[-1]} and {copy} hold one conversation, and which is sent is not known")
    credit_last_reply(conversation, fields, options)
    apply_habits(conversation, fields, options.error)
    counters = (key for key, value in around.items() if value and _counts_messages(key, value))
    new_fields = NewFields(fields, {wrapper} if wrapper else (SENT_KEYS | _ITEM_KEYS) - {"id"})
    conversation.host_state = Stored(True, new_fields, parent_link(fields) or next(counters, None), wrapper)
    return conversation


def is_request_body(around: Json) -> bool:
    """Tell by the keys beside a list of messages whether it is a request, as opposed to a program's own record."""
    return not _REQUEST_KEYS.isdisjoint(around) and not any(is_named(_STORE_KEY, key) for key in around)


def _own_keys(value: Json, dialect: str) -> bool:
    if not isinstance(value, dict) or "role" not in value:
        return False
    return not SENT_KEYS.issuperset(value) or ("id" in value and dialect != "responses")


def _begins_alike(other: Json, messages: Sequence[Json]) -> bool:
    if not isinstance(other, list):
        return False
    first, second = (next((m for m in own if dig(m, ("role",)) == "user"), None) for own in (other, messages))
    return bool(first and second and first.get("content") and first.get("content") == second.get("content"))


def _counts_messages(key: str, value: Json) -> bool:
    return isinstance(value, int | list) and is_named(_POSITION_KEY, key) and "token" not in key.lower()


def _is_tree(value: Json) -> bool:
    nodes = (list(found.values()) for found in containers(value, 1) if isinstance(found, dict))
    return any(is_dialogue(own) and parent_link([n for n in own if isinstance(n, dict)]) for own in nodes)


def refuse_other_layouts(place: str, values: Sequence[Json]) -> None:
    if program := program_of(values):
        raise unread(place, program)


def refuse_lookalike(place: str, values: Sequence[Json]) -> None:
    """For a file in which no list of messages was found."""
    if (dialogue := dialogue_in(list(values))) is not None:
        refuse_other_layouts(place, list(containers(list(values))))
        nodes = [node for node in items_of(dialogue) if isinstance(node, dict)]
        if link := parent_link(nodes):
            raise not_understood(place, f"its messages form a tree, linked by {link}, in a layout that is not known")
        raise not_understood(place, "it holds a conversation in a layout that is not known")


def within_layout(conversation: Conversation, stored: Stored | None, changes: Sequence[Change]) -> Sequence[Change]:
    """The changes, with each new message stored as the others are. Raises `Declined`."""
    if not stored or not stored.guessed:
        return changes
    check_types_are_kept(changes)
    if stored.fixed_by and changes_the_list(conversation, changes):
        raise Declined(f"{stored.fixed_by} refers to the messages as they are, so none can be added or taken out")
    new_fields = stored.new_fields

    def completed(new: Spawn | Add) -> Change:
        if isinstance(new.value, Moved):  # a message that moves takes its own line along
            return new._replace(value=Moved(new.value.record, ())) if stored.wrapper else new
        beside = (*new.path[:-1], max(int(new.path[-1]) - 1, 0)) if isinstance(new, Add) else ()
        own = {k: v for k, v in new_fields.beside(dig(new.record.value, beside)).items() if v is not None}
        return new._replace(value={**own, stored.wrapper: new.value} if stored.wrapper else {**new.value, **own})

    return [
        completed(change)
        if isinstance(change, Spawn) or (isinstance(change, Add) and is_whole_message(conversation, change))
        else change
        for change in changes
    ]
