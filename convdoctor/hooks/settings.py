"""Adding hooks to an agent's JSON settings and taking them out, while all else keeps its bytes."""

from __future__ import annotations

import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from pathlib import Path

from convdoctor.errors import UsageError
from convdoctor.hooks.installation import OWN_COMMAND
from convdoctor.model.changes import Add, Change, Cut, Put, by_record
from convdoctor.model.records import Json, JsonPath, Record, dig, members_of
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import loads, why_invalid


def with_hooks(file: Path, raw: bytes | None, by_event: Mapping[str, Json]) -> bytes:
    """`raw` is the file's content, or None if it does not exist. Raises `UsageError`."""
    if raw is None or not raw.strip():
        return json.dumps({"hooks": {event: [entry] for event, entry in by_event.items()}}, indent=2).encode() + b"\n"
    settings = _parsed(file, raw, by_event)
    has_all = all(entry in (dig(settings.value, ("hooks", event)) or ()) for event, entry in by_event.items())
    if has_all and len(_own_hooks(settings.value)) == len(by_event):
        return raw
    raw = without_hooks(file, raw)  # They may name another installation of convdoctor.
    settings = _parsed(file, raw)
    stored = settings.value.get("hooks")
    if stored is None:
        return _changed(raw, [Put(settings, ("hooks",), {event: [entry] for event, entry in by_event.items()})])
    return _changed(
        raw,
        [
            Add(settings, ("hooks", event, len(stored[event])), entry)
            if event in stored
            else Put(settings, ("hooks", event), [entry])
            for event, entry in by_event.items()
        ],
    )


def without_hooks(file: Path, raw: bytes) -> bytes:
    """Take out our hooks, and each list or object that they alone fill."""
    if OWN_COMMAND.encode() not in raw:
        return raw
    settings = _parsed(file, raw)
    going = set(_own_hooks(settings.value))
    for length, holder_length in ((4, 3), (2, 2), (1, 1)):  # an entry's list, an event's list, and the whole object
        for holder in {path[:length] for path in going if len(path) > length}:
            inside = {(*holder, key) for key, _ in members_of(dig(settings.value, holder))}
            if inside <= going:
                going = going - inside | {holder[:holder_length]}
    return _changed(raw, [Cut(settings, path) for path in going])


def _own_hooks(settings: Json) -> list[JsonPath]:
    return [
        ("hooks", event, index, "hooks", number)
        for event, entries in members_of(settings.get("hooks"))
        for index, entry in members_of(entries)
        for number, hook in members_of(dig(entry, ("hooks",)))
        if OWN_COMMAND in str(dig(hook, ("command",)))
    ]


def _parsed(file: Path, raw: bytes, events: Iterable[str] = ()) -> Record:
    advice = "Correct it, or add the names of the other agents to the same command, so that this one is left out."
    try:
        value = loads(raw.removeprefix(BOM_UTF8))
    except ValueError as error:
        raise UsageError(str(file), f"is not plain JSON: {why_invalid(error)}", advice) from None
    hooks = value.get("hooks") if isinstance(value, dict) else ()
    if hooks is not None and not isinstance(hooks, dict):
        raise UsageError(str(file), "is not an object with the hooks in an object", advice)
    for event in events:
        if not isinstance((hooks or {}).get(event, []), list):
            raise UsageError(str(file), f"has something other than a list at hooks.{event}", advice)
    return Record(value)


def _changed(raw: bytes, changes: list[Change]) -> bytes:
    if not changes:
        return raw
    (planned,) = by_record(changes).values()
    mark = BOM_UTF8 if raw.startswith(BOM_UTF8) else b""
    return mark + JsonText(raw.removeprefix(mark)).rewritten(planned.tree)
