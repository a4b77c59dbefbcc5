"""Reading and writing one record of a segment, which is a keyword followed by keys and values."""

from __future__ import annotations

from typing import NamedTuple

from convdoctor.errors import Declined
from convdoctor.model.records import Json, dig
from convdoctor.syntax import sexp
from convdoctor.syntax.jsontext import dumps
from convdoctor.syntax.sexp import Form, Node, Symbol, Unreadable
from convdoctor.syntax.sexp_edit import literal, replaced

HEADER = "CONVERSATION"
ITEM_KINDS = ("MESSAGE", "PROVIDER-ITEM", "TOOL-RESULT")
CHECKPOINTS = ("SUMMARY", "NATIVE-COMPACTION")
IRREPLACEABLE = (HEADER, *CHECKPOINTS, "CONTEXT-ADOPTION")
"""No tombstone may replace these kinds: the segment would not load, or discarded history would come back."""

_SECONDS_BEFORE_1970 = 2_208_988_800


class Misshapen(Unreadable):
    """The form is valid Lisp, but is not a record."""


class Parsed(NamedTuple):
    raw: bytes
    form: Form
    kind: str
    fields: dict[str, Node]

    def text(self, key: str) -> str | None:
        return sexp.text_of(self.fields.get(key))

    def integer(self, key: str) -> int | None:
        return sexp.integer_of(self.fields.get(key))

    def items(self, key: str) -> list[Node]:
        return sexp.items_of(self.fields.get(key))

    def with_node(self, node: Node, value: bytes) -> Parsed:
        try:
            return parse(replaced(self.raw, self.form, node, value))
        except Unreadable as error:
            raise Declined(f"the changed record {error}") from None

    def with_value(self, key: str, value: bytes) -> Parsed:
        """Return the record with this value. A key that it lacks is added at the start."""
        if key in self.fields:
            return self.with_node(self.fields[key], value)
        kind = sexp.items_of(self.form.root)[0]
        return self.with_node(kind, b"%b :%b %b" % (self.raw[kind.start : kind.end], key.encode(), value))


def parse(raw: bytes) -> Parsed:
    """Parse a record. Raise `Unreadable` unless `raw` is exactly one record."""
    form = sexp.read(raw)
    if sexp.past_blank(raw, form.root.end) < len(raw):
        raise Unreadable("is followed by more text")
    return as_record(raw, form)


def as_record(raw: bytes, form: Form) -> Parsed:
    items = sexp.items_of(form.root)
    if not items or not isinstance(kind := items[0].value, Symbol) or not sexp.is_keyword(items[0]):
        raise Misshapen("is not a list that begins with a keyword")
    if len(items) % 2 == 0 or not all(map(sexp.is_keyword, items[1::2])):
        raise Misshapen("has keys and values that do not pair up")
    return Parsed(raw, form, kind.name[1:], sexp.properties(items[1:]))


def try_parse(raw: bytes) -> Parsed | None:
    try:
        return parse(raw)
    except Unreadable:
        return None


def unix_time(universal: int | None) -> float | None:
    return universal - _SECONDS_BEFORE_1970 if universal and universal > _SECONDS_BEFORE_1970 else None


def _opening(kind: str, sequence: int | None, time: int | None) -> bytes:
    numbers = [b" :%b %d" % (key, value) for key, value in ((b"SEQ", sequence), (b"TIME", time)) if value is not None]
    return b"(:" + kind.encode() + b"".join(numbers)


def tombstone(sequence: int | None, time: int | None, kind: str | None = None) -> bytes:
    """Write a record that only keeps a sequence number in use. The host skips kinds that it does not know."""
    was = b" :ORIGINAL-KIND :" + kind.encode() if kind else b""
    return _opening("CONVDOCTOR-QUARANTINED", sequence, time) + was + b")"


def text_in(content: Json) -> str:
    blocks = [dig(block, ("text",)) for block in content] if isinstance(content, list) else [content]
    return "\n".join(text for text in blocks if isinstance(text, str))


def item_record(item: Json, sequence: int | None, time: int | None, wire: str | None = None) -> bytes:
    """Write the record that the host would store for an item. Give `wire` to keep the bytes of its JSON."""
    if item.get("role") == "user":
        kind = "MESSAGE"
        keys = b" :ROLE :USER :CONTENT " + literal(text_in(item.get("content")))
    elif item.get("type") == "function_call_output":
        call = literal(str(item.get("call_id", "")))
        output = literal(text_in(item.get("output")))
        kind = "TOOL-RESULT"
        keys = b' :CALL-ID %b :TOOL "unknown" :STATUS :OK :OUTPUT %b' % (call, output)
    else:
        kind = "PROVIDER-ITEM"
        keys = b""
    return _opening(kind, sequence, time) + keys + b" :WIRE-JSON\n " + literal(wire or dumps(item).decode()) + b")"
