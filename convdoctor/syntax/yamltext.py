"""YAML as JSON values that know where they lie. No tag builds an object, and aliases and nesting are bounded."""

from __future__ import annotations

from typing import Any

import yaml
from msgspec import Struct

from convdoctor.model.records import Json, JsonPath
from convdoctor.support.limits import MAX_NESTING, MIB

MAX_ALIASED_CHARACTERS = 32 * MIB
"""How much text the aliases of one file may stand for, in all."""

_TYPED = frozenset(f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float"))
_BINARY = ("tag:yaml.org,2002:binary", "!binary")


class Base64(str):
    """A scalar that is tagged as binary, still encoded."""

    __slots__ = ()


class Span(Struct, frozen=True, gc=False):
    line: int
    """Counting from 0."""
    start: int
    end: int
    """Offsets in characters."""


class _Node(Struct, frozen=True):
    value: Json
    characters: int
    depth: int


class _Open(Struct):
    """A list or mapping that is being read. A mapping's keys and values alternate in `items`."""

    event: Any
    items: list[Json]
    spans: list[Span]
    characters: int = 1
    depth: int = 0


class YamlText:
    """One YAML document. Raises ValueError if it is invalid or past a limit.

    It is built from the parser's events: the loader's own composer recurses in C, and keeps no positions.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._spans: dict[int, Any] = {}
        """The spans of the members of each list or mapping, by its `id`, under the members' own keys."""
        self._loader: Any = yaml.CSafeLoader(text)
        try:
            self.value: Json = self._read()
        except yaml.MarkedYAMLError as error:
            where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise ValueError(f"it is not valid YAML ({error.problem}{where})") from None
        except yaml.YAMLError as error:
            raise ValueError(f"it is not valid YAML ({str(error).splitlines()[0]})") from None

    def span(self, path: JsonPath) -> Span:
        """Return the value at `path`, or the deepest one on the way that exists."""
        value, span = self.value, Span(0, 0, len(self.text))
        for step in path:
            try:
                value, span = value[step], self._spans[id(value)][step]
            except (LookupError, TypeError):
                break
        return span

    def _read(self) -> Json:
        stack = [_Open(None, [], [])]
        anchors = dict[str, _Node]()
        aliased = 0
        event: Any
        for event in iter(self._loader.get_event, None):
            kind, first = type(event), event
            if kind is yaml.ScalarEvent:
                is_key = type(stack[-1].event) is yaml.MappingStartEvent and not len(stack[-1].items) % 2
                node = _Node(event.value if is_key else self._scalar(event), len(event.value) + 8, 0)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                stack.append(_Open(event, [], []))
                _check_depth(len(stack))
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                closed = stack.pop()
                first, node = closed.event, _Node(self._collection(closed), closed.characters + 8, closed.depth + 1)
            elif kind is yaml.AliasEvent:
                if event.anchor not in anchors:
                    raise ValueError(f"the alias at line {event.start_mark.line + 1} names nothing that precedes it")
                node = anchors[event.anchor]
                _check_depth(len(stack) + node.depth)
                if (aliased := aliased + node.characters) > MAX_ALIASED_CHARACTERS:
                    raise ValueError(f"its aliases expand past the limit of {MAX_ALIASED_CHARACTERS // MIB} MiB")
            else:
                continue
            if first.anchor:
                anchors[first.anchor] = node
            parent, mark = stack[-1], first.start_mark
            parent.items.append(node.value)
            parent.spans.append(Span(mark.line, mark.index, event.end_mark.index))
            parent.characters += node.characters
            parent.depth = max(parent.depth, node.depth)
        documents = [document for document in stack[0].items if document is not None]
        if len(documents) > 1:
            raise ValueError(f"it holds {len(documents)} YAML documents, not one")
        return documents[0] if documents else None

    def _scalar(self, event: Any) -> Json:
        if event.tag in _BINARY:
            return Base64(event.value)
        tag = event.tag or (event.implicit[0] and self._loader.resolve(yaml.ScalarNode, event.value, event.implicit))
        if tag not in _TYPED:
            return event.value
        try:
            return self._loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError):
            return event.value

    def _collection(self, closed: _Open) -> Json:
        if type(closed.event) is yaml.SequenceStartEvent:
            self._spans[id(closed.items)] = closed.spans
            return closed.items
        keys = [key if type(key) is str else str(key) for key in closed.items[::2]]
        value, spans = (dict(zip(keys, own[1::2], strict=True)) for own in (closed.items, closed.spans))
        if isinstance(value.get("<<"), dict | list):
            merged = value.pop("<<")
            for other in merged if isinstance(merged, list) else [merged]:
                value = {**other, **value} if isinstance(other, dict) else value
        self._spans[id(value)] = spans
        return value


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
