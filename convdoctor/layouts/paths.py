"""The paths of a layout: standard JSONPath (RFC 9535), or the bare name of a column or key."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

from convdoctor.model.records import Json, JsonPath, members_of

if TYPE_CHECKING:
    from jsonpath import JSONPath

Match: TypeAlias = tuple[JsonPath, Json]
_ABSENT: Final = object()
_ANY_VALUE: Final = object()


class _Test(NamedTuple):
    """One term of a filter. It compares a key with a value, or with `_ANY_VALUE` asks whether the key is there."""

    key: str
    value: Json
    must_hold: bool

    def passes(self, item: Json) -> bool:
        found = item.get(self.key, _ABSENT) if type(item) is dict else _ABSENT
        if self.value is _ANY_VALUE:
            return (found is not _ABSENT) == self.must_hold
        is_equal = found == self.value and isinstance(found, bool) == isinstance(self.value, bool)
        return bool(is_equal) == self.must_hold


class Each(NamedTuple):
    """The step `[*]`, or a filter whose terms must all pass."""

    tests: tuple[_Test, ...] = ()


Step: TypeAlias = str | int | Each


class ListPath(NamedTuple):
    """A path that goes through one list, in the parts that are needed to add an item which it matches."""

    list_at: JsonPath
    keys: Mapping[str, Json]
    """What its filter demands of an item."""
    inside: JsonPath


class Path:
    """The library parses every path, and follows the unusual ones. It is several times slower than `_follow`."""

    __slots__ = ("_first_keys", "_later_steps", "_query", "location", "steps", "text")

    def __init__(self, text: str) -> None:
        """Raises ValueError if `text` begins with `$` and is not valid."""
        self.text = text
        self._query = _compiled(text) if text.startswith("$") else None
        self.steps = _steps_of(self._query) if self._query else (text,)
        """None if the path needs the library."""
        is_singular = self.steps is not None and not any(isinstance(step, Each) for step in self.steps)
        self.location: JsonPath | None = self.steps if is_singular else None  # type: ignore[assignment]
        """The one place that it can match, if it has no wildcard or filter."""
        self._first_keys = tuple(map(str, takewhile(lambda step: type(step) is str, self.steps or ())))
        self._later_steps = (self.steps or ())[len(self._first_keys) :]

    @classmethod
    def of_column(cls, name: str) -> Path:
        return cls(f"$[{json.dumps(name)}]" if name.startswith("$") else name)

    def __reduce__(self) -> tuple[type[Path], tuple[str]]:
        return Path, (self.text,)

    @property
    def names(self) -> list[str | None]:
        """The key that each step names, or None for a step of another kind."""
        if self._query is None:
            return [self.text]
        selectors = [segment.selectors for segment in self._query.segments]
        return [getattr(own[0], "name", None) if len(own) == 1 else None for own in selectors]

    @property
    def steps_after_last_list(self) -> int:
        return len(list(takewhile(lambda step: not isinstance(step, Each), reversed(self.steps or ()))))

    def matches(self, value: Json, start: JsonPath = ()) -> list[Match]:
        """Return each match with its location, which begins with `start`."""
        if self.steps is None:
            return self.matches_by_library(value, start)
        if self._first_keys:  # These lead to one place at most, so no lists are needed.
            for key in self._first_keys:
                if type(value) is not dict or key not in value:
                    return []
                value = value[key]
            start += self._first_keys
        found = [(start, value)]
        for step in self._later_steps:
            found = _follow(step, found)
        return found

    def matches_by_library(self, value: Json, start: JsonPath = ()) -> list[Match]:
        assert self._query is not None
        if not isinstance(value, dict | list):  # the library would parse a string as JSON
            return []
        return [((*start, *match.parts), match.obj) for match in self._query.finditer(value)]

    def through_list(self) -> ListPath | None:
        lists = [index for index, step in enumerate(self.steps or ()) if isinstance(step, Each)]
        if len(lists) != 1:
            return None
        steps: Any = self.steps
        (index,) = lists
        keys = {test.key: test.value for test in steps[index].tests if test.must_hold and test.value is not _ANY_VALUE}
        return ListPath(steps[:index], keys, steps[index + 1 :])


def _follow(step: Step, found: list[Match]) -> list[Match]:
    if type(step) is str:
        return [((*at, step), value[step]) for at, value in found if type(value) is dict and step in value]
    if isinstance(step, Each):
        members = [((*at, key), item) for at, value in found for key, item in members_of(value)]
        for test in step.tests:
            members = [member for member in members if test.passes(member[1])]
        return members
    assert isinstance(step, int)
    return [((*at, step), value[step]) for at, value in found if type(value) is list and step < len(value)]


def _compiled(text: str) -> JSONPath:
    import jsonpath

    try:
        query = jsonpath.compile(text, strict=True)
    except jsonpath.JSONPathError as error:
        raise ValueError(error.args[0]) from None
    assert isinstance(query, jsonpath.JSONPath)
    return query


def _steps_of(query: JSONPath) -> tuple[Step, ...] | None:
    from jsonpath import segments, selectors

    steps: list[Step] = []
    for segment in query.segments:
        selector = segment.selectors[0]
        if not isinstance(segment, segments.JSONPathChildSegment) or len(segment.selectors) > 1:
            return None
        if isinstance(selector, selectors.NameSelector):
            steps.append(selector.name)
        elif isinstance(selector, selectors.IndexSelector) and selector.index >= 0:
            steps.append(selector.index)
        elif isinstance(selector, selectors.WildcardSelector):
            steps.append(Each())
        elif isinstance(selector, selectors.Filter) and (tests := _tests_of(selector.expression.expression)):
            steps.append(Each(tests))
        else:
            return None
    return tuple(steps)


def _tests_of(expression: Any) -> tuple[_Test, ...]:
    """Return the terms of a filter that joins simple tests with `&&`, and nothing for any other."""
    from jsonpath import filter as filters

    operator = getattr(expression, "operator", None)
    if operator == "&&":
        left, right = _tests_of(expression.left), _tests_of(expression.right)
        return (*left, *right) if left and right else ()
    if operator in ("==", "!="):
        key = _key_of(expression.left)
        is_literal = isinstance(expression.right, filters.StringLiteral | filters.BooleanLiteral)
        return (_Test(key, expression.right.value, operator == "=="),) if key and is_literal else ()
    key = _key_of(expression.right if operator == "!" else expression)
    return (_Test(key, _ANY_VALUE, operator != "!"),) if key else ()


def _key_of(expression: Any) -> str | None:
    """Return `key` for the expression `@.key`."""
    from jsonpath.filter import RelativeFilterQuery

    steps = _steps_of(expression.path) if isinstance(expression, RelativeFilterQuery) else None
    return steps[0] if steps and len(steps) == 1 and isinstance(steps[0], str) else None
