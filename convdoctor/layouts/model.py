"""What a layout says. docs/layouts.md describes each key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.errors import Declined
from convdoctor.layouts.paths import Match, Path
from convdoctor.model.conversation import OpenCall
from convdoctor.model.records import Json, JsonPath, dig

AS_SENT_KEYS = ("content", "tool_calls", "tool_call_id", "name", "reasoning_content")
"""The keys of a Chat Completions message that a store may hold just as they are sent."""

MESSAGE_FIELDS = (
    "role",
    "time",
    "text",
    "text_beside_calls",
    "text_copy",
    "user_text",
    "unchecked",
    "breaks",
    "ignore",
)
"""The keys of `[message]` that each give a `Field`."""

Allowed: TypeAlias = Literal["nothing", "values", "records"]


class Field(NamedTuple):
    """Where a value is stored. Where one value is wanted, the first path that finds one is used."""

    paths: tuple[Path, ...] = ()
    in_record: bool = False
    """The paths start at the enclosing record, and not at the message."""
    always: str | None = None
    """The value, if it is not stored at all."""
    are_alternatives: bool = False
    """Even where several values are wanted, only the first path that finds any is used."""

    def matches(self, value: Json, start: JsonPath) -> list[Match]:
        if len(self.paths) == 1:
            return self.paths[0].matches(value, start)
        found = (path.matches(value, start) for path in self.paths)
        return next(filter(None, found), []) if self.are_alternatives else [match for own in found for match in own]

    def first(self, value: Json, start: JsonPath = ()) -> Match | None:
        """Return the first match that is not null, or failing that the first null."""
        if (
            len(self.paths) == 1
            and (at := self.paths[0].location) is not None
            and (found := dig(value, at)) is not None
        ):
            return start + at, found
        matches = self.matches(value, start)
        for match in matches:
            if match[1] is not None:
                return match
        return matches[0] if matches else None

    @property
    def location(self) -> JsonPath | None:
        """Where to put a value that is not stored yet."""
        return self.paths[0].location if self.paths else None


class Items(NamedTuple):
    """Calls, results or other things of which a message can have several."""

    each: Field
    fields: Mapping[str, Field]
    """Their paths start at one item."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MessageLayout:
    """Where the pieces of one message are."""

    each: Path | None = None
    json: Path | None = None
    role: Field | None = None
    time: Field | None = None
    as_sent: Mapping[str, Path] = field(default_factory=dict)
    text: Field | None = None
    text_beside_calls: Field | None = None
    """Where a message with calls has its text, in a store that puts the calls in the text's place."""
    text_copy: Field | None = None
    user_text: Field | None = None
    """Text that is stored inside a reply, and is sent as a user's message of its own."""
    calls: Items | None = None
    results: Items | None = None
    attachments: Items | None = None
    reasoning: Items | None = None
    unchecked: Field | None = None
    """Further content, such as sound, that is sent and that no rule checks. A message that has any is not empty."""
    breaks: Field | None = None
    copies: tuple[Items, ...] = ()
    ignore: Field | None = None

    @property
    def is_one_call(self) -> bool:
        """A stored message is itself a call, and so holds one at most."""
        return self.calls is not None and [path.location for path in self.calls.each.paths] == [()]

    @property
    def has_pieces(self) -> bool:
        """Some of it is stored in a form of the program's own, and has to be put together."""
        return bool(self.text or self.calls or self.results or self.attachments or self.reasoning)


class Join(NamedTuple):
    table: str
    own_column: str
    """The joined table's column. It holds the same value as the message's `column`."""
    column: str
    order: tuple[str, ...]


class Writing(NamedTuple):
    allow: Allowed = "values"
    remove: Mapping[str, Json] = {}
    """The cells to set in place of deleting a row."""
    new: Mapping[str, Json] = {}
    """The further keys or cells of a new message."""
    new_result: Mapping[str, Json] = {}


class Program(NamedTuple):
    """What a shipped layout says about its program."""

    requires: Mapping[str, list[str]] = {}
    tables: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()
    advice: str | None = None
    resume: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Layout:
    """The description of one store."""

    source_name: str = ""
    """The file that it was read from, for error messages."""
    text: str = ""
    """That file's content, which the journal keeps. A guess has none."""
    table: str | None = None
    query: str | None = None
    file: Literal["json", "jsonl"] | None = None
    records: Path | None = None
    where: str | None = None
    deleted: str | None = None
    conversation: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    id: Field | None = None
    parent: Field | None = None
    facts: Mapping[str, Field] = field(default_factory=dict)
    """Where a record has its `time`, `model`, `owner`, `project` and `error`."""
    skip: Field | None = None
    paused: Field | None = None
    refusals: Mapping[str, Field] = field(default_factory=dict)
    """The marks of conversations that the layout cannot describe, by the cause to give."""
    joins: Mapping[str, Join] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    message: MessageLayout
    heals: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of healing steps, for a dialect or for `all`."""
    dialects: tuple[str, ...] = ()
    window: int | None = None
    open_call: OpenCall = "unknown"
    exact: bool = False
    write: Writing = field(default_factory=Writing)
    program: Program = field(default_factory=Program)

    def check_may_change_records(self) -> None:
        if self.parent:
            raise Declined("the messages are linked to their parents, so none can be added or taken out")
        if self.write.allow != "records":
            raise Declined('the layout does not allow messages to be added or taken out (write.allow = "records")')

    def paths_into_records(self) -> Iterator[tuple[str, Path]]:
        """Yield each path that starts at a record, with its key in the file."""
        for key, fact in self._record_fields().items():
            yield from ((key, path) for path in (fact.paths if fact else ()))
        if self.message.each:
            yield "message.each", self.message.each
        for key, own in self._message_fields():
            if own.in_record or not self.message.each:
                yield from ((f"message.{key}", path) for path in own.paths)

    def _record_fields(self) -> dict[str, Field | None]:
        refusals = {f"refuse.{cause}": mark for cause, mark in self.refusals.items()}
        return {
            **self.facts,
            **refusals,
            "id": self.id,
            "parent": self.parent,
            "skip": self.skip,
            "paused": self.paused,
        }

    def _message_fields(self) -> Iterator[tuple[str, Field]]:
        message = self.message
        for key, path in (("json", message.json), *message.as_sent.items()):
            if path:
                yield key, Field((path,))
        for key in MESSAGE_FIELDS:
            if own := getattr(message, key):
                yield key, own
        for key, items in self.items():
            yield f"{key}.each", items.each
            if [path.location for path in items.each.paths] == [()]:  # the message itself is the item
                yield from ((f"{key}.{name}", own) for name, own in items.fields.items())

    def items(self) -> Iterator[tuple[str, Items]]:
        for key in ("calls", "results", "attachments", "reasoning"):
            if items := getattr(self.message, key):
                yield key, items
        yield from (("copies", items) for items in self.message.copies)

    def json_columns(self) -> set[str]:
        """Return the names that some path goes into. A column of such a name holds JSON."""
        message = self.message
        fields = [
            *filter(None, self._record_fields().values()),
            *(own for _, own in self._message_fields()),
        ]
        fields += [own for _, items in self.items() for own in items.fields.values()]
        names = {name for own in fields for path in own.paths for name in path.names[:-1]}
        containers = [message.each, message.json, message.as_sent.get("tool_calls")]
        containers += [path for _, items in self.items() for path in items.each.paths]
        names.update(name for path in containers if path for name in path.names)
        return {name for name in names if name}
