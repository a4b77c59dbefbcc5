"""Reading a layout's TOML. Each mistake is named with its file, its key and the nearest valid name."""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from convdoctor.errors import UsageError
from convdoctor.hostkit.routes import ALL_DIALECTS
from convdoctor.layouts.healing import HEALING_STEPS
from convdoctor.layouts.model import (
    AS_SENT_KEYS,
    MESSAGE_FIELDS,
    Allowed,
    Field,
    Items,
    Join,
    Layout,
    MessageLayout,
    Program,
    Writing,
)
from convdoctor.layouts.paths import Path

_FACTS = ("time", "model", "owner", "project", "error")
_ONLY_FOR_TABLES = ("where", "deleted", "order", "join")
_TOP_KEYS = (
    "table", "query", "file", "records", *_ONLY_FOR_TABLES, "conversation", "id", "parent", *_FACTS, "roles",
    "skip", "paused", "refuse", "heals", "dialects", "window", "open_call", "exact", "message", "write", "program",
)  # fmt: skip
_ITEM_KEYS: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "calls": (("id", "name", "arguments"), ("result",)),
    "results": (("id", "text"), ("name",)),
    "attachments": ((), ("url", "data", "media_type", "name")),
    "reasoning": (("text", "signature"), ()),
    "copies": (("id",), ("name", "arguments", "result")),
}
"""The required and the optional keys of each kind of item."""
_MESSAGE_KEYS = ("each", "json", *MESSAGE_FIELDS, *AS_SENT_KEYS, *_ITEM_KEYS)
_WITH_THINKING = ("anthropic", "chat")
"""The dialects of a layout that names none, but describes Anthropic's thinking."""
_ROLES = ("user", "assistant", "tool", "system", "developer", "skip")
_BELONGS_AT_THE_TOP = "there is no such key here. It belongs at the top of the file, above the first [heading]"
_TYPE_NAMES = {str: "a string", int: "a whole number", bool: "true or false", dict: "a table", list: "a list"}


def mistake(file: str, key: str, problem: str, name: str = "", valid: Collection[str] = ()) -> UsageError:
    """Build the error for a mistake in a layout. `name` is the wrong name, if it should have been one of `valid`."""
    advice = "".join(f"Did you mean {nearest}? " for nearest in get_close_matches(name, valid, 1, 0.5))
    advice += f"Choose from {', '.join(valid)}." if valid else "docs/layouts.md describes each key."
    return UsageError(file, f"{key}: {problem}" if key else problem, advice)


class _Section:
    """One table of the file."""

    def __init__(self, file: str, key: str, values: Any, known: Collection[str] | None) -> None:
        self.file = file
        self.key = key
        if not isinstance(values, dict):
            raise mistake(file, key, "must be a table")
        self.values: dict[str, Any] = values
        for name in values:
            if known is not None and name not in known:
                if key and name in _TOP_KEYS:
                    raise self.mistake(name, _BELONGS_AT_THE_TOP)
                raise self.mistake(name, "there is no such key", name, known)

    def mistake(self, name: str, problem: str, wrong: str = "", valid: Collection[str] = ()) -> UsageError:
        return mistake(self.file, self._key_of(name), problem, wrong, valid)

    def _key_of(self, name: str) -> str:
        return ".".join(filter(None, [self.key, name]))

    def get(self, name: str, kind: type, default: Any = None) -> Any:
        if name not in self.values:
            return default
        if type(self.values[name]) is not kind:
            raise self.mistake(name, f"must be {_TYPE_NAMES[kind]}")
        if self.values[name] == "":
            raise self.mistake(name, "is empty")
        return self.values[name]

    def section(self, name: str, known: Collection[str] | None) -> _Section:
        return _Section(self.file, self._key_of(name), self.values.get(name, {}), known)

    def strings(self, name: str, valid: Collection[str] = ()) -> tuple[str, ...]:
        """Read a string, or a list of strings."""
        given = self.values.get(name, [])
        items = given if isinstance(given, list) else [given]
        for item in items:
            if not item or not isinstance(item, str):
                raise self.mistake(name, "must be a string, or a list of strings")
            if valid and item not in valid:
                raise self.mistake(name, f"{item} is not known", item, valid)
        return tuple(items)

    def choice(self, name: str, valid: Collection[str], default: Any = None) -> Any:
        return self.strings(name, valid)[0] if self.get(name, str) else default

    def path(self, name: str) -> Path | None:
        text = self.get(name, str)
        return self._parsed(name, text) if text else None

    def _parsed(self, name: str, text: str) -> Path:
        try:
            return Path(text)
        except ValueError as error:
            raise self.mistake(name, f"{text} is not valid JSONPath: {error}") from None

    def field(self, name: str) -> Field | None:
        if name not in self.values:
            return None
        if not isinstance(self.values[name], dict):
            return Field(tuple(self._parsed(name, text) for text in self.strings(name)))
        inner = self.section(name, ("record", "always", "first"))
        if len(inner.values) != 1:
            raise self.mistake(name, "needs one of record, always and first")
        if alternatives := inner.field("first"):
            return alternatives._replace(are_alternatives=True)
        in_record = inner.field("record")
        return in_record._replace(in_record=True) if in_record else Field(always=inner.get("always", str))


def parse_layout(text: str, file: str) -> Layout:
    """Raises `UsageError`."""
    try:
        top = _Section(file, "", tomllib.loads(text), _TOP_KEYS)
    except tomllib.TOMLDecodeError as error:
        raise mistake(file, "", f"is not valid TOML: {error}") from None
    _check_source(top)
    roles = top.section("roles", None)
    message = _message(top.section("message", _MESSAGE_KEYS))
    refusals = top.section("refuse", None)
    layout = Layout(
        source_name=file,
        text=text,
        table=top.get("table", str),
        query=top.get("query", str, "").strip().rstrip(";") or None,
        file=top.choice("file", ("json", "jsonl")),
        records=top.path("records"),
        where=top.get("where", str),
        deleted=top.get("deleted", str),
        conversation=top.strings("conversation"),
        order=top.strings("order"),
        id=top.field("id"),
        parent=top.field("parent"),
        facts={name: found for name in _FACTS if (found := top.field(name))},
        joins={name: _join(top.section("join", None), name) for name in top.section("join", None).values},
        roles={stored: roles.choice(stored, _ROLES) for stored in roles.values},
        message=message,
        skip=top.field("skip"),
        paused=top.field("paused"),
        refusals={cause: found for cause in refusals.values if (found := refusals.field(cause))},
        heals=_heals(top),
        dialects=top.strings("dialects", ALL_DIALECTS) or (_WITH_THINKING if message.reasoning else ()),
        window=top.get("window", int),
        open_call=top.choice("open_call", ("sent", "unclear", "pending"), "unknown"),
        exact=top.get("exact", bool, False),
        write=_writing(top),
        program=program_in(top.values, file),
    )
    if layout.roles and message.json and not message.role:
        raise top.mistake("roles", "has no effect with message.json. Give message.role and the other paths instead")
    if layout.window is not None and layout.window < 1:
        raise top.mistake("window", "must be at least 1")
    if layout.file:
        top.field("conversation")  # In a file these are paths, which must be valid.
    return layout


def _check_source(top: _Section) -> None:
    sources = [name for name in ("table", "query", "file") if name in top.values]
    if len(sources) != 1:
        raise top.mistake("", 'it needs exactly one source: table = "NAME", query = "SQL", or file = "json" or "jsonl"')
    is_file = sources == ["file"]
    for name in _ONLY_FOR_TABLES if is_file else ():
        if name in top.values:
            raise top.mistake(name, "is only for tables. A file is read in its own order, and chosen from with filters")
    if "records" in top.values and top.values.get("file") != "json":
        raise top.mistake("records", 'is only for file = "json"')
    if "parent" in top.values and "id" not in top.values:
        raise top.mistake("parent", "needs the key id too, which names what a parent is known by")
    if sources == ["query"] and "order" not in top.values:
        raise top.mistake("order", "is missing, and the rows of a query have no order of their own")


def _heals(top: _Section) -> dict[str, tuple[str, ...]]:
    if not isinstance(top.values.get("heals"), dict):
        steps = top.strings("heals", HEALING_STEPS)
        return {"all": steps} if steps else {}
    section = top.section("heals", ("all", *ALL_DIALECTS))
    return {dialect: section.strings(dialect, HEALING_STEPS) for dialect in section.values}


def _join(joins: _Section, name: str) -> Join:
    section = joins.section(name, ("table", "on", "order"))
    on = section.get("on", dict, {})
    if not section.get("table", str) or len(on) != 1 or not all(isinstance(column, str) for column in on.values()):
        raise section.mistake("", 'needs table = "NAME" and on = { ITS_COLUMN = "MESSAGE_COLUMN" }')
    ((own_column, column),) = on.items()
    return Join(section.get("table", str), own_column, column, section.strings("order"))


def _message(section: _Section) -> MessageLayout:
    given = section.values.keys()
    if "json" in given:
        if others := sorted(given - {"json", "each", "time", "role", "ignore"}):
            raise section.mistake(others[0], "cannot be used with json, which holds the whole message")
    elif "role" not in given:
        raise section.mistake("role", "is missing. If the whole message is stored as it is sent, give json instead")
    elif given.isdisjoint({"text", "content"}):
        raise section.mistake("text", "is missing")
    for as_sent, own in (
        ("content", "text"),
        ("content", "attachments"),
        ("content", "reasoning"),
        ("tool_calls", "calls"),
        *((name, "user_text") for name in AS_SENT_KEYS),
    ):
        if as_sent in given and own in given:
            raise section.mistake(own, f"cannot be used with {as_sent}, which says that this is stored as it is sent")
    for name, needed in (
        ("text_beside_calls", "text"),
        ("text_beside_calls", "calls"),
        ("text_copy", "text"),
        ("unchecked", "text"),
    ):
        if name in given and needed not in given:
            raise section.mistake(name, f"needs the key {needed} too")
    as_sent_paths = {name: path for name in AS_SENT_KEYS if (path := section.path(name))}
    for name, path in {**as_sent_paths, "json": section.path("json")}.items():
        if path and path.location is None:
            raise section.mistake(name, "must lead to one place, so it cannot have a wildcard or a filter")
    copies = section.values.get("copies", [])
    return MessageLayout(
        each=section.path("each"),
        json=section.path("json"),
        role=section.field("role"),
        time=section.field("time"),
        as_sent=as_sent_paths,
        text=section.field("text"),
        text_beside_calls=section.field("text_beside_calls"),
        text_copy=section.field("text_copy"),
        calls=_items(section, "calls", section.values.get("calls")),
        results=_items(section, "results", section.values.get("results")),
        attachments=_items(section, "attachments", section.values.get("attachments")),
        reasoning=_items(section, "reasoning", section.values.get("reasoning")),
        user_text=section.field("user_text"),
        unchecked=section.field("unchecked"),
        breaks=section.field("breaks"),
        copies=tuple(filter(None, (_items(section, "copies", each) for each in _as_list(copies)))),
        ignore=section.field("ignore"),
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _items(message: _Section, kind: str, values: Any) -> Items | None:
    if values is None:
        return None
    required, optional = _ITEM_KEYS[kind]
    section = _Section(message.file, f"message.{kind}", values, ("each", *required, *optional))
    for name in required:
        if name not in values:
            raise section.mistake(name, "is missing")
    if kind == "attachments" and values.keys().isdisjoint({"url", "data"}):
        raise section.mistake("", "needs url or data")
    fields = {name: found for name in (*required, *optional) if (found := section.field(name))}
    return Items(section.field("each") or Field((Path("$"),)), fields)


def _writing(top: _Section) -> Writing:
    section = top.section("write", Writing._fields)
    is_query = "query" in top.values
    allow = section.choice("allow", get_args(Allowed), "nothing" if is_query else "values")
    if is_query and allow != "nothing":
        raise section.mistake("allow", "the rows of a query cannot be written. Use table, with where and join")
    if "remove" in section.values and ("table" not in top.values or top.values.keys().isdisjoint({"where", "deleted"})):
        raise section.mistake("remove", "needs a table, with the key where or deleted to leave the marked rows out")
    return Writing(allow, *(section.get(name, dict, {}) for name in ("remove", "new", "new_result")))


def program_in(values: dict[str, Any], file: str) -> Program:
    section = _Section(file, "program", values.get("program", {}), Program._fields)
    return Program(
        requires=section.get("requires", dict, {}),
        tables=section.strings("tables"),
        marks=section.strings("marks"),
        locations=section.strings("locations"),
        advice=section.get("advice", str),
        resume=section.strings("resume"),
    )
