"""Finding values in JSON text by path, and changing them so that every other byte stays."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from convdoctor.errors import Declined
from convdoctor.model.changes import ChangeTree
from convdoctor.model.records import JsonPath
from convdoctor.syntax.jsontext import Style, TooDeep, dumps, member

_SPACE = re.compile(r"[ \t\r\n]*")
_skip_value = json.JSONDecoder(strict=False, parse_int=len, parse_float=len).raw_decode


class Member(Struct, frozen=True):
    key: str | int
    start: int
    """Where its key begins. In a list, it is the same as `value_start`."""
    value_start: int
    end: int


class Splice(NamedTuple):
    start: int
    end: int
    text: bytes


class JsonText:
    """The text of one valid JSON value. Containers are parsed only where a path leads through them."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self._text = raw.decode("latin-1")  # one character a byte, so that offsets are byte offsets
        self._members: dict[int, list[Member]] = {}
        self._positions: dict[int, dict[str | int, int]] = {}
        self._start = self._past_space(0)
        self._end = len(raw.rstrip())

    @cached_property
    def style(self) -> Style:
        return Style.of(self.raw)

    @cached_property
    def line_ending(self) -> bytes:
        return b"\r\n" if b"\r\n" in self.raw else b"\n"

    def _past_space(self, offset: int) -> int:
        found = _SPACE.match(self._text, offset)
        return found.end() if found else offset

    def members(self, start: int) -> list[Member]:
        """Return the members of the object or list that opens at `start`."""
        if start not in self._members:
            self._members[start] = list(self._read_members(start)) if self._text[start] in "[{" else []
        return self._members[start]

    def positions(self, start: int) -> dict[str | int, int]:
        """Return the index of each of those members by its key. Of repeated keys the last counts."""
        if start not in self._positions:
            self._positions[start] = {item.key: index for index, item in enumerate(self.members(start))}
        return self._positions[start]

    def _read_members(self, start: int) -> Iterator[Member]:
        text = self._text
        offset = self._past_space(start + 1)
        index = 0
        while text[offset] not in "]}":
            key: str | int = index
            value_start = offset
            if text[start] == "{":
                key_end = end_of_value(text, offset)
                # As lenient as the hosts that read past raw control characters and bytes that are not UTF-8.
                key = _skip_value(self.raw[offset:key_end].decode("utf-8", "replace"))[0]
                value_start = self._past_space(self._past_space(key_end) + 1)
            end = end_of_value(text, value_start)
            yield Member(key, offset, value_start, end)
            offset, index = self._past_space(end), index + 1
            if text[offset] == ",":
                offset = self._past_space(offset + 1)

    def span(self, path: JsonPath) -> tuple[int, int]:
        """Return the value at `path`, or the deepest one on the way that exists."""
        start, end = self._start, self._end
        for step in path:
            members = self.members(start)
            index = step if isinstance(step, int) else self.positions(start).get(step, len(members))
            if index >= len(members):
                break
            start, end = members[index].value_start, members[index].end
        return start, end

    def at(self, path: JsonPath) -> bytes:
        start, end = self.span(path)
        return self.raw[start:end]

    def splices(self, tree: ChangeTree) -> list[Splice]:
        """Return the byte ranges to replace, in order."""
        found = self._splices(tree, self._start, self._end, self.style)
        return sorted(found, key=lambda splice: splice[:2])

    def rewritten(self, tree: ChangeTree) -> bytes:
        pieces, offset = [], 0
        for start, end, text in self.splices(tree):
            pieces += [self.raw[offset:start], text]
            offset = end
        return b"".join([*pieces, self.raw[offset:]])

    def _splices(self, tree: ChangeTree, start: int, end: int, style: Style) -> Iterator[Splice]:
        if tree.replaced:
            yield Splice(start, end, dumps(tree.value, style))
            return
        if not tree.edited:
            return
        if self._text[start] not in "[{":
            raise Declined("the record is not shaped as the fix expects")
        members = self.members(start)
        style = self._style_inside(start, members, style)
        positions = self.positions(start)
        added = {index: [dumps(value, style) for value in values] for index, values in tree.added.items()}
        for key, node in tree.below.items():
            if node.cut:
                continue
            if key in positions:
                item = members[positions[key]]
                yield from self._splices(node, item.value_start, item.end, style)
            elif node.replaced and self._text[start] == "{":
                added.setdefault(len(members), []).append(member(key, node.value, style))
            else:
                raise Declined("the record is not shaped as the fix expects")
        cut_keys = {key for key, node in tree.below.items() if node.cut}
        cut = {index for index, item in enumerate(members) if item.key in cut_keys} if cut_keys else set()
        if cut or added:
            yield from _rearranged(members, cut, added, (start + 1, end - 1), style)

    def _style_inside(self, start: int, members: list[Member], outer: Style) -> Style:
        lead = self._text[start + 1 : members[0].start] if members else ""
        if "\n" not in lead:
            return outer._replace(newline="")
        newline = ("\r\n" if "\r\n" in lead else "\n") + lead.rpartition("\n")[2]
        step = newline.lstrip("\r\n").removeprefix(outer.newline.lstrip("\r\n"))
        return outer._replace(newline=newline, indent=step)


def _rearranged(
    members: list[Member], cut: set[int], added: dict[int, list[bytes]], inside: tuple[int, int], style: Style
) -> Iterator[Splice]:
    """Remove and add members, with the commas that go with them."""
    comma = ("," + style.newline if style.newline else style.comma).encode()
    first_kept = next((index for index in range(len(members)) if index not in cut), None)
    if first_kept is None:
        new = [text for index in sorted(added) for text in added[index]]
        start, end = (members[0].start, members[-1].end) if members and new else inside
        yield Splice(start, end, comma.join(new))
        return
    ahead = b"".join(text + comma for index in sorted(added) if index <= first_kept for text in added[index])
    if ahead or first_kept:
        yield Splice(members[0].start, members[first_kept].start, ahead)
    for index in sorted(index for index in {*cut, *added} if index > first_kept):
        start = members[index - 1].end
        text = b"".join(comma + item for item in added.get(index, ()))
        yield Splice(start, members[index].end if index in cut else start, text)


def end_of_value(text: str, start: int) -> int:
    """Return where the JSON value that begins at `start` ends. Raises ValueError if there is none."""
    try:
        return _skip_value(text, start)[1]
    except RecursionError:
        raise TooDeep from None
