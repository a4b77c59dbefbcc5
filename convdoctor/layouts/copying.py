"""Keeping the second copies of a message's values in step with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.errors import Declined
from convdoctor.layouts.building import Builder
from convdoctor.layouts.edits import Edits
from convdoctor.layouts.model import Field, Items, MessageLayout
from convdoctor.layouts.pieces import items_in
from convdoctor.layouts.stored import Piece, Projected
from convdoctor.model.records import Json, JsonPath, dig, members_of, pointer_to
from convdoctor.syntax.jsontext import try_loads

CALL_FIELDS = {"id": ("id",), "name": ("function", "name"), "arguments": ("function", "arguments")}


class Copies:
    def __init__(self, layout: MessageLayout, builder: Builder, message: Projected, edits: Edits) -> None:
        self._layout = layout
        self._builder = builder
        self._old = message.value
        self._stored = message.stored
        self._edits = edits

    def follow(self, key: str, value: Json) -> None:
        """Change the copies of a result, after the message's `key` has been given this value."""
        old = self._old
        if key == "tool_call_id" and value:
            self._edits.renamed.append((self._stored.path, old.get("tool_call_id")))
            for items in self._layout.copies:
                copies = self._copies_of(old.get("tool_call_id"), items)
                for copy in copies if len(copies) == 1 else ():  # Of several, each follows its own call.
                    self._change(copy, {"id": value})
        elif key == "content" and old["role"] == "tool" and _text_of(value) != _text_of(old["content"]):
            for items in self._layout.copies:
                for copy in self._copies_of(old.get("tool_call_id"), items) if "result" in items.fields else ():
                    self._put_text(items.fields["result"], copy.at, _text_of(value))

    def follow_text(self, content: Json) -> None:
        field, text = self._layout.text_copy, _text_of(content)
        if field is None or text == _text_of(self._old["content"]) or self._put_text(field, self._stored.path, text):
            return
        through = field.paths[0].through_list()
        list_at = (*self._stored.path, *through.list_at) if through else ()
        if text and through and dig(self._edits.record.value, list_at):
            copies = (copy.at for items in self._layout.copies for copy in items_in(self._stored, items, "call"))
            first_call = next((at for at in copies if at[:-1] == list_at), ())
            self._builder.add_text(self._edits, self._stored.path, field, text, first_call)

    def _put_text(self, field: Field, at: JsonPath, text: str) -> bool:
        """Put the whole text in the first of the field's places, and remove the others. Tell whether there is one."""
        places = [path for path, value in field.matches(dig(self._edits.record.value, at), at) if value is not None]
        for number, path in enumerate(places):
            indexes = [position for position in range(len(at), len(path)) if isinstance(path[position], int)]
            if indexes and (number or not text):
                self._edits.cut(path[: indexes[-1] + 1])
            else:
                self._edits.put(path, text)
        return bool(places)

    def _copies_of(self, call_id: Json, items: Items) -> list[Piece]:
        return [copy for copy in items_in(self._stored, items, "call") if copy.value("id") == call_id]

    def follow_calls(self, outcomes: Sequence[Json]) -> None:
        """`outcomes` has what became of each of the message's calls, or None if it was removed."""
        old = self._old.get("tool_calls") or ()
        ids = [dig(call, ("id",)) for call in old]
        for index, (before, after) in enumerate(zip(old, outcomes, strict=True)):
            changed = {name: dig(after, at) for name, at in CALL_FIELDS.items() if dig(after, at) != dig(before, at)}
            if after and "id" in changed:
                self._edits.renamed.append((self._stored.path, ids[index]))
            for items in self._layout.copies if changed else ():
                copies = self._copies_of(ids[index], items)
                if ids.count(ids[index]) > 1:  # Calls that share an id have their copies in the same order.
                    copies = copies[ids[:index].count(ids[index]) :][:1]
                for copy in copies:
                    self._change(copy, changed if after else None)

    def _change(self, copy: Piece, changed: dict[str, Json] | None) -> None:
        """Give a copy of a call these new values, or with None remove it."""
        if changed is not None:
            for name in changed.keys() & copy.found.keys():
                self._edits.put(copy.found[name][0], in_stored_form(copy.value(name), name, changed[name]))
        elif not self._is_a_message(copy.at):
            self._edits.cut(copy.at)
            list_at = copy.at[:-1]
            if list_at[-1:] == ("tool_calls",) and self._edits.planned(list_at) is None:
                self._edits.cut(list_at)  # A program may send an empty list of calls, which providers reject.

    def _is_a_message(self, at: JsonPath) -> bool:
        """A result may repeat its call's name or arguments. It is not removed as a copy."""
        each, source = self._layout.each, self._stored.source
        return at == self._stored.path or bool(each and at in dict(each.matches(source.value, source.path)))


def _text_of(content: Json) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    return "\n".join(block["text"] for block in content if dig(block, ("type",)) == "text")


def in_stored_form(stored: Json, name: str, value: Json) -> Json:
    """Keep arguments as an object where the store has one."""
    if name == "arguments" and stored is not None and not isinstance(stored, str):
        return try_loads(value, default=value)
    return value


def check_no_copy_is_left(edits: Edits, is_read: set[JsonPath]) -> None:
    """Decline to change a call's id if the message holds it in a place that the layout does not know."""
    for at, old_id in edits.renamed:
        for path in _places_of(old_id, dig(edits.record.value, at), at):
            if path not in is_read and edits.planned(path) == old_id:
                raise Declined(f"{pointer_to(path)} holds the call's id too; name it in the layout's copies")


def _places_of(text: Json, value: Json, at: JsonPath) -> Iterator[JsonPath]:
    if text and value == text:
        yield at
    for key, item in members_of(value):
        yield from _places_of(text, item, (*at, key))
