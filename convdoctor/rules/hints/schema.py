"""Validating arguments against the basic keywords of JSON Schema. Other keywords are ignored."""

from __future__ import annotations

import json
from collections.abc import Iterator

from convdoctor.model.records import Json
from convdoctor.rules.fixes import quoted

# Not jsonschema: it takes 90 ms to import, runs stored patterns, and knows neither Gemini's `STRING` nor `nullable`.
_TYPES: dict[type, tuple[str, ...]] = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    type(None): ("null",),
}
_KNOWN = frozenset(name for names in _TYPES.values() for name in names)
_MAX_DEPTH = 20


def breaches(value: Json, schema: Json, name: str = "", depth: int = 0) -> Iterator[str]:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH or (value is None and schema.get("nullable")):
        return
    what = quoted(name) if name else "the input"
    choices = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(choices, list) and all(any(breaches(value, choice, name, depth + 1)) for choice in choices):
        yield f"{what} matches none of its allowed forms"
    elif problem := _wrong_type(value, schema.get("type")) or _out_of_range(value, schema):
        yield f"{what} {problem}"
    elif isinstance(value, dict):
        yield from _of_object(value, schema, f"{name}." if name else "", depth)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from breaches(item, schema.get("items"), f"{name}[{index}]", depth + 1)


def _wrong_type(value: Json, declared: Json) -> str | None:
    wanted = [str(name).lower() for name in (declared if isinstance(declared, list) else [declared])]
    actual = _TYPES[int] if isinstance(value, float) and value.is_integer() else _TYPES.get(type(value))
    if declared and actual and _KNOWN.issuperset(wanted) and set(actual).isdisjoint(wanted):
        return f"should be of type {' or '.join(wanted)}, not {actual[0]}"
    return None


def _out_of_range(value: Json, schema: dict[str, Json]) -> str | None:
    allowed = schema.get("enum")
    least = schema.get("minimum")
    most = schema.get("maximum")
    if isinstance(allowed, list) and value not in allowed:
        return f"is not one of {json.dumps(allowed[:8], ensure_ascii=False, default=str)[:120]}"
    if isinstance(value, int | float) and isinstance(least, int | float) and value < least:
        return f"is below {least}"
    if isinstance(value, int | float) and isinstance(most, int | float) and value > most:
        return f"is above {most}"
    return None


def _of_object(value: dict[str, Json], schema: dict[str, Json], prefix: str, depth: int) -> Iterator[str]:
    required, properties = schema.get("required"), schema.get("properties")
    if isinstance(required, list):
        for key in required:
            if isinstance(key, str) and key not in value:
                yield f"{quoted(prefix + key)} is missing"
    if not (isinstance(properties, dict)):
        return
    for key, item in value.items():
        if isinstance(properties, dict) and key in properties:
            yield from breaches(item, properties[key], f"{prefix}{key}", depth + 1)
        elif schema.get("additionalProperties") is False and "patternProperties" not in schema:
            yield f"{quoted(f'{prefix}{key}')} is not a parameter"
