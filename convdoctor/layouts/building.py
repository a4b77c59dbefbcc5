"""Putting new text, results and messages where a layout's paths will find them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from convdoctor.errors import Declined
from convdoctor.formats.understanding import is_call_role
from convdoctor.layouts.edits import Edits, nested
from convdoctor.layouts.likeness import like_the_others
from convdoctor.layouts.model import Field
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.stored import Projected
from convdoctor.model.records import Json, JsonPath, Record, dig


class Builder:
    """It writes as the conversation's other messages are written, such as `human` or `USER` for a user."""

    def __init__(self, projector: Projector, messages: Sequence[Projected], is_tried: bool) -> None:
        """`is_tried` says that the real program is known to load what this layout adds."""
        self._is_tried = is_tried
        self._projector = projector
        self._layout = projector.message
        self._messages = messages

    @cached_property
    def _stored_roles(self) -> dict[str, Json]:
        listed = reversed(list(self._projector.layout.roles.items()))
        named: dict[str, Json] = {
            meant: stored for stored, meant in listed if meant != "assistant" or not is_call_role(stored)
        }
        field = self._layout.role
        plain = [message for message in self._messages if not (message.calls and self._layout.is_one_call)]
        found = [message.stored.first(field) for message in reversed(plain)] if field else []
        seen = [match[1] for match in found if match and match[1] is not None]
        if seen and all(type(stored) is int for stored in seen):  # TOML writes every key of `roles` as a string.
            named = {meant: int(stored) if stored.isdecimal() else stored for meant, stored in named.items()}
        return named | {self._projector.role_meant(stored): stored for stored in seen}

    def stored_role(self, role: str) -> Json:
        if role in self._stored_roles:
            return self._stored_roles[role]
        spellings = list(map(str, self._stored_roles.values()))
        name = "human" if role == "user" and "ai" in map(str.lower, spellings) else role
        return name.upper() if spellings and all(map(str.isupper, spellings)) else name

    def set_role(self, edits: Edits, at: JsonPath, role: str) -> None:
        field = self._layout.role
        if field is None or field.in_record or field.location is None:
            raise Declined("the layout does not store a role with each message")
        if not role:
            raise Declined(f"this item has no role for {field.paths[0].text}")
        if self._projector.role_meant(self.stored_role(role)) == "skip":
            raise Declined(f"the program does not send a stored message with the role {role}")
        for location in filter(None, (path.location for path in field.paths)):
            edits.put((*at, *location), self.stored_role(role))

    def new_message(self, message: Mapping[str, Json]) -> dict[str, Json]:
        edits = Edits(Record({}))
        for key, value in self._projector.layout.write.new.items():
            edits.put((key,), value)
        self.fill(edits, (), message)
        made: dict[str, Json] = edits.result()
        return made

    def add_missing_keys(self, edits: Edits, at: JsonPath) -> None:
        """Give a message that is rewritten with another role the keys that a new one would have."""
        for key, value in self._projector.layout.write.new.items():
            if edits.planned((*at, key)) is None:
                edits.put((*at, key), value)

    def fill(self, edits: Edits, at: JsonPath, message: Mapping[str, Json]) -> None:
        """Write a whole message at a place that holds none of its values yet."""
        layout = self._layout
        if layout.role:
            self.set_role(edits, at, message.get("role", ""))
        if layout.json:
            for key, value in message.items():
                edits.put((*at, *(layout.json.location or ()), key), value)
            return
        values = {key: value for key, value in message.items() if key != "role"}
        if message["role"] == "tool" and layout.results:
            self._add_result(edits, at, values.pop("tool_call_id"), only_text(values.pop("content")))
        elif layout.text:
            self.add_text(edits, at, layout.text, only_text(values.pop("content", "")))
        for key, value in values.items():
            if key not in layout.as_sent:
                raise Declined(f"the layout has no place for the {key} of a new message")
            edits.put((*at, *(layout.as_sent[key].location or ())), value)

    def _add_result(self, edits: Edits, at: JsonPath, call_id: str, text: str) -> None:
        results = self._layout.results
        assert results is not None
        through = results.each.paths[0].through_list()
        item = edits if through is None else Edits(Record(dict(through.keys)))
        item_at = () if through else (*at, *_location(results.each, "a result"))
        for key, value in self._projector.layout.write.new_result.items():
            item.put((*item_at, key), value)
        item.put((*item_at, *_location(results.fields["id"], "a result's id")), call_id)
        if "name" in results.fields:
            item.put((*item_at, *_location(results.fields["name"], "a result's name")), self._tool_names.get(call_id))
        self.add_text(item, item_at, results.fields["text"], text)
        if through:
            edits.add((*at, *through.list_at), nested(through.inside, self._like_other_results(item.result())))

    def _like_other_results(self, new: Json) -> Json:
        if self._is_tried:
            return new
        others = [dig(each.stored.source.record.value, each.result.at) for each in self._messages if each.result]
        if not others and not self._projector.layout.write.new_result:
            raise Declined("neither another result nor write.new_result shows which keys a new result needs")
        return like_the_others(new, others, "write.new_result")

    def like_other_messages(self, new: Json) -> Json:
        if self._is_tried:
            return new
        return like_the_others(new, [message.stored.value for message in self._messages], "write.new")

    @cached_property
    def _tool_names(self) -> dict[Json, Json]:
        calls = [call for message in self._messages for call in message.value.get("tool_calls") or ()]
        return {dig(call, ("id",)): dig(call, ("function", "name")) for call in calls}

    def add_text(self, edits: Edits, at: JsonPath, field: Field, text: str, instead_of: JsonPath = ()) -> None:
        """Store a text in the first of the field's places that is free. In a list it goes where `instead_of` was."""
        for path in field.paths:
            if (through := path.through_list()) and not _is_text(edits.planned((*at, *through.list_at))):
                list_at = (*at, *through.list_at)
                item = nested(through.inside, text)
                index = instead_of[len(list_at) :][:1] if instead_of[: len(list_at)] == list_at else ()
                edits.add(list_at, {**through.keys, **item} if through.inside else item, *map(int, index))
                return
            if path.location is not None and edits.planned((*at, *path.location)) in (None, ""):
                edits.put((*at, *path.location), text)
                return
        raise Declined("the layout has no free place for another text")


def _is_text(value: Json) -> bool:
    return bool(value) and isinstance(value, str)


def _location(field: Field, what: str) -> JsonPath:
    if field.location is None:
        raise Declined(f"the layout's path for {what} does not say where a new one goes")
    return field.location


def only_text(content: Json) -> str:
    if not isinstance(content, list):
        return content or ""
    if any(dig(block, ("type",)) != "text" for block in content):
        raise Declined("the layout can store only text in a new message")
    return "\n\n".join(block["text"] for block in content)
