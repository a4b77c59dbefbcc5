"""Reading a large JSON array of conversations one element at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from convdoctor.dialects.histories import history_paths, is_message
from convdoctor.errors import UnreadableStore, not_understood
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.json_log import too_deep
from convdoctor.hosts.general.request.documents import Pattern, pattern_of, unread_beside
from convdoctor.hosts.general.request.found import Found, Share, conversation_in, file_id
from convdoctor.model.records import Json, JsonPath, Location, pointer_to
from convdoctor.stores.source import Source
from convdoctor.stores.spans import DocumentRecord
from convdoctor.support.limits import LARGE_FILE, MAX_RECORD_BYTES, MIB
from convdoctor.syntax.jsonspans import end_of_value
from convdoctor.syntax.jsontext import TooDeep, loads, loads_strictly, why_invalid

_OPENING = re.compile(r"[ \t\r\n]*\[[ \t\r\n]*(?=[\[{])")
_BETWEEN = re.compile(r"[ \t\r\n]*(?:(,)|\][ \t\r\n]*(\[)?)[ \t\r\n]*")
"""A comma, the end, or the start of another array."""
_ELEMENT_DEPTH = 2
_LONGEST_FIRST_KEY = 100


class _Element(DocumentRecord):
    __slots__ = ("index",)

    def __init__(self, source: Source, offset: int, length: int, value: Json, index: int) -> None:
        super().__init__(source, offset, length, value)
        self.index = index

    def locate(self, path: JsonPath = ()) -> Location:
        return Location(self.source.name, super().locate(path).line, pointer=pointer_to((self.index, *path)))


def is_large_array(source: Source) -> bool:
    if source.size >= LARGE_FILE and _OPENING.match(source.read(source.start, 4096).decode("latin-1")):
        with suppress(UnreadableStore):  # It may be a log whose first line is damaged.
            first = next(_elements(source)).value
            return not is_message(first) and bool(history_paths(first, _ELEMENT_DEPTH))
    return False


def read_array(host: Host, source: Source, share: Share) -> Iterator[Found]:
    start, stop = share.bounds(source.size)
    unread: list[Found] = []
    for name, element, path in _named_histories(_histories(host, source, unread), file_id(host.store)):
        if element.offset >= stop:
            return
        if element.offset >= start:
            yield conversation_in(host, name, element, path)
    if share.is_last:
        yield from unread


def _named_histories(
    found: Iterator[tuple[_Element, JsonPath]], sole_id: str
) -> Iterator[tuple[str, _Element, JsonPath]]:
    """Number the conversations from 1. If there is only one, it gets `sole_id`."""
    first_two = list(islice(found, 2))
    is_only_one = len(first_two) == 1
    numbered = enumerate(chain(iter(first_two), found), 1)
    del first_two  # This lets those elements be freed once they are read.
    for number, (element, path) in numbered:
        yield sole_id if is_only_one else str(number), element, path


def _histories(host: Host, source: Source, unread: list[Found]) -> Iterator[tuple[_Element, JsonPath]]:
    """Yield each conversation's place, and add those that are not recognised to `unread`."""
    patterns: set[Pattern] = set()
    for element in _elements(source):
        if is_message(element.value):
            place = f"{host.store}:{element.locate().line}"
            raise not_understood(place, "its list holds both conversations and single messages")
        paths = history_paths(element.value, _ELEMENT_DEPTH)
        patterns = patterns or set(map(pattern_of, paths))
        if not paths:
            unread += unread_beside(host, element, patterns, ())
        yield from ((element, path) for path in paths)


def _elements(source: Source) -> Iterator[_Element]:
    """Yield the array's elements. An element's length is known only after parsing, so memory may run out first."""
    try:
        yield from _parsed_elements(source)
    except MemoryError:
        if source.size > MAX_RECORD_BYTES:
            raise source.too_large() from None
        raise


def _parsed_elements(source: Source) -> Iterator[_Element]:
    """Parse the elements through a moving window. It is decoded as Latin-1, so that its offsets are byte offsets."""
    base = source.start
    window = MIB
    index = 0
    text = (raw := source.read(base, window)).decode("latin-1")
    at = opening.end() if (opening := _OPENING.match(text)) else 0
    while True:
        has_rest = base + len(raw) < source.size
        try:
            value, end = _element_at(raw, text, at)
            between = _BETWEEN.match(text, end)
            if not between or (has_rest and between.end() == len(text)):
                raise ValueError("a comma or the end of the list should follow this element")
        except TooDeep as error:
            raise too_deep(source, base + at, error) from None
        except ValueError as error:
            if not has_rest or _is_well_inside(error, text):
                raise _invalid(source, base + getattr(error, "pos", at), error) from None
            if at == 0:  # The element is longer than the window.
                if window >= MAX_RECORD_BYTES:
                    raise source.too_large() from None
                window *= 2
            base += at
            at = 0
            text = (raw := source.read(base, window)).decode("latin-1")
            continue
        yield _Element(source, base + at, end - at, value, index)
        at = between.end()
        comma, next_array = between.groups()
        index = index + 1 if comma else 0
        if not comma and not next_array:
            if at < len(text):
                raise _invalid(source, base + at, ValueError("more follows the end of the list"))
            return


def _element_at(raw: bytes, text: str, start: int) -> tuple[Json, int]:
    """Return the element and its end.

    Finding the end exactly takes longer than decoding. The next element usually begins with the same key, and if the
    bytes before that are valid JSON, they can only be this element.
    """
    first_key = raw[start : raw.find(b":", start, start + _LONGEST_FIRST_KEY) + 1]
    if first_key and (following := raw.find(first_key, start + 1)) > 0:
        end = raw.rfind(b"}", start, following) + 1
        with suppress(ValueError, RecursionError):
            return loads_strictly(raw[start:end]), end
    end = end_of_value(text, start)
    return loads(raw[start:end]), end


def _is_well_inside(error: ValueError, text: str) -> bool:
    """Tell whether the error is far from the window's end, so that more text would not help.

    A string that the window cuts off is reported where it begins, so its position tells nothing.
    """
    return getattr(error, "pos", len(text)) < len(text) - 16 and "Unterminated" not in str(error)


def _invalid(source: Source, offset: int, error: ValueError) -> UnreadableStore:
    cause = f"is not valid JSON: {why_invalid(error).partition(' at ')[0]} at line {source.line_at(offset)}"
    return UnreadableStore(source.name, cause, "Correct it there or restore it from a backup, then scan it again.")
