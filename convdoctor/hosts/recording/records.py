"""A recording as a record, and the records of the bodies in it. Each knows its lines in the file."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from convdoctor.errors import UnreadableStore, UnrecognisedStore
from convdoctor.hostkit.json_log import read_document
from convdoctor.model.records import Json, JsonPath, Location, Record, dig, pointer_to
from convdoctor.stores.source import Source
from convdoctor.syntax.jsonspans import JsonText

if TYPE_CHECKING:
    from convdoctor.syntax.yamltext import YamlText

_NAMES_A_MODEL = rb"/chat/completions|/responses|/v1/messages|enerateContent|/converse|bedrock-runtime|\bmodel\W"
_LANDMARKS = "{[,"
"""No YAML style escapes or folds these, so the nth of them in a string is the nth in its source."""


class YamlRecord(Record):
    def __init__(self, name: str, document: YamlText) -> None:
        super().__init__(document.value)
        self.name, self.document = name, document

    def locate(self, path: JsonPath = ()) -> Location:
        return Location(self.name, self.document.span(path).line + 1, pointer=pointer_to(path))

    def line_within(self, path: JsonPath, before: str) -> int:
        """Return the line on which `before` ends. `before` is a prefix of the string at `path`."""
        span, text = self.document.span(path), self.document.text
        marks = re.compile(f"[{re.escape(_LANDMARKS)}]").finditer(text, span.start, span.end)
        last = next(islice(marks, max(sum(map(before.count, _LANDMARKS)) - 1, 0), None), None)
        return span.line + 1 + (text.count("\n", span.start, last.start()) if last else 0)


class BodyRecord(Record):
    """The JSON of a body that is stored as text or encoded. A pointer goes on into it as if it were parsed."""

    def __init__(self, outer: Record, path: JsonPath, value: Json) -> None:
        super().__init__(value)
        self.outer, self.path = outer, path

    @cached_property
    def _text(self) -> JsonText | None:
        """None if the body is encoded, so that no line of the file matches a place in it."""
        stored = dig(self.outer.value, self.path)
        is_text = type(stored) is str and stored.lstrip().startswith("{")
        return JsonText(stored.encode("utf-8", "surrogatepass")) if is_text else None

    def locate(self, path: JsonPath = ()) -> Location:
        outer = self.outer.locate(self.path)
        line = outer.line
        if isinstance(self.outer, YamlRecord) and self._text:
            before = self._text.raw[: self._text.span(path)[0] + 1].decode("latin-1")
            line = self.outer.line_within(self.path, before)
        return replace(outer, line=line, pointer=(outer.pointer or "") + pointer_to(path))


def read_recording(source: Source) -> Record:
    raw = source.whole()
    advice = "Correct it there, or record it again."
    try:
        if raw.lstrip().startswith((b"{", b"[")):
            return read_document(source, advice)
        from convdoctor.syntax.yamltext import YamlText

        try:
            return YamlRecord(source.name, YamlText(raw.decode()))
        except ValueError as error:
            why = f"byte {error.start + 1} is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
            raise UnreadableStore(source.name, f"cannot be read: {why}", advice) from None
    except UnreadableStore as error:
        if re.search(_NAMES_A_MODEL, raw):
            raise
        # A template, or a recording of other traffic, is passed over however broken it is.
        raise UnrecognisedStore(error.place, error.cause, error.next_step) from None
