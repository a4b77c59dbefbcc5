"""Signs that a layout does not fit a conversation. A repair through such a layout would damage sound messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import filterfalse

from convdoctor.dialects.histories import ROLES, THREAD_KEYS
from convdoctor.formats import understanding
from convdoctor.formats.thread_keys import is_named
from convdoctor.layouts.model import Layout
from convdoctor.layouts.stored import Piece, Projected, Source, values_of
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, JsonPath, dig
from convdoctor.stores.database import Row


def why_roles_are_unknown(layout: Layout, messages: Sequence[Projected]) -> str | None:
    if layout.message.json:
        return None
    for message, value in zip(messages, values_of(messages), strict=True):
        if value["role"] not in ROLES:
            stored = message.stored.role[1] if message.stored.role else None
            what = "no role" if stored is None else f"the role {str(stored)[:40]}, which is not known"
            return f"the record at {message.locate().place} has {what}"
    return None


def why_nothing_is_found(layout: Layout, sources: Sequence[Source], messages: Sequence[Projected]) -> str | None:
    each = layout.message.each
    if messages or not sources or each is None:
        return None
    names = each.names
    start: JsonPath = tuple(filter(None, names[: names.index(None)] if None in names else names))
    is_there = any(dig(source.value, start) is not None for source in sources)
    return None if is_there else f"message.each ({each.text}) finds nothing in its records"


def why_all_are_skipped(layout: Layout, sources: Sequence[Source]) -> str | None:
    """A few failed runs have one mark. Several different values show that `skip` names ordinary content."""
    skip = layout.skip
    values = {str(value) for source in sources for _, value in skip.matches(source.value, ())} if skip else ()
    return "skip leaves out every one of its records" if len(values) > 1 else None


def why_rows_are_of_several(layout: Layout, rows: Sequence[Row]) -> str | None:
    """Without the key `conversation`, a table is one conversation. Look for a column that tells several apart."""
    if layout.conversation or not rows:
        return None
    positions = [tuple(row.get(column) for column in layout.order) for row in rows]
    are_repeated = bool(layout.order) and len(set(positions)) < len(rows)
    for column in (column for column in rows[0] if column.lower().endswith("id") and column not in layout.order):
        values = [row[column] for row in rows]
        if None in values or not 1 < len(set(values)) < len(rows):
            continue
        restarts_order = are_repeated and len(set(zip(values, positions, strict=True))) == len(rows)
        if restarts_order or is_named("|".join(THREAD_KEYS), column):
            return f"{column} seems to tell several conversations apart, and the layout has no key conversation"
    return None


def why_paths_miss(layout: Layout, messages: Sequence[Projected]) -> str | None:
    """A call that lacks its id is a fault. If no call of the conversation even has the key, the path is wrong."""
    if "tool_calls" in layout.message.as_sent and (cause := _why_not_wire_calls(messages)):
        return cause
    if layout.message.calls:
        calls = [(message, call) for message in messages for call in message.calls]
        if cause := _why_items_are_missed("calls", calls, ("id", "name", "arguments")):
            return cause
    if layout.message.results:
        results = [(message, message.result) for message in messages if message.result]
        return _why_items_are_missed("results", results, ("id",))
    return None


def _why_not_wire_calls(messages: Sequence[Projected]) -> str | None:
    calling = [message for message in messages if isinstance(message.value.get("tool_calls"), list)]
    calls = [call for message in calling for call in message.value["tool_calls"]]
    if not calls or any(dig(call, (key,)) for call in calls for key in ("function", "custom", "name")):
        return None
    place = calling[0].locate(("tool_calls",)).place
    return f"the calls at {place} are not in the form of Chat Completions, so describe them with message.calls"


def _why_items_are_missed(key: str, items: Sequence[tuple[Projected, Piece]], names: Sequence[str]) -> str | None:
    for name in names if items else ():
        if not any(name in piece.found for _, piece in items):
            message, piece = items[0]
            record = message.stored.source.record
            place = record.locate(piece.at).place
            if isinstance(dig(record.value, piece.at), list):
                return f"message.{key}.each finds the whole list at {place}, and needs [*] to find its items"
            return f"message.{key}.{name} finds nothing at {place}"
    return None


def why_misread(conversation: Conversation, as_stored: Iterable[Json], store: str) -> str | None:
    """`as_stored` holds the messages that the layout takes to be in a provider's form."""
    if len(conversation.messages) == 1 and conversation.messages[0].of("result"):
        return "it has nothing but one tool result, so the key conversation is probably wrong"
    understanding.check_results_are_stored(conversation, store)
    unusual = list(filterfalse(understanding.is_ordinary, as_stored))
    return understanding.why_not_understood(conversation, unusual, False) or understanding.why_guess_fails(conversation)


def why_results_are_misread(conversation: Conversation, values: Sequence[Json]) -> str | None:
    """Look for a message that has the id of a call under the role `function`, in which results have no id."""
    if len(values) != len(conversation.messages) or not any(m.role == "function" for m in conversation.messages):
        return None
    fields = [value if isinstance(value, dict) else {} for value in values]
    return understanding.why_calls_are_unread(conversation.messages, fields)
