"""The values that the providers' Python SDKs take, as the plain lists and dictionaries that they would send."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from enum import Enum
from io import BytesIO
from typing import Any

from convdoctor.dialects.dialect import base64_of, is_inline
from convdoctor.dialects.shape import BYTES
from convdoctor.errors import UsageError
from convdoctor.model.records import Json

_SCALARS = frozenset({str, int, float, bool, type(None), bytes})
_PART_KEYS = frozenset({
    "text", "inlinedata", "filedata", "functioncall", "functionresponse", "executablecode", "codeexecutionresult",
    "toolcall", "toolresponse", "fileuri",
})  # fmt: skip


def plain(value: Any, may_consume: bool) -> Json:
    """Return `value` itself if it is plain already. Otherwise only the containers that lead to a change are new."""
    kind = type(value)
    if kind is dict or kind is list:
        result = value
        for key, item in value.items() if kind is dict else enumerate(value):
            if type(item) not in _SCALARS and (converted := plain(item, may_consume)) is not item:
                result = value.copy() if result is value else result
                result[key] = converted
        return result
    if kind in _SCALARS or isinstance(value, (*BYTES, type)) or not is_inline(value):
        return value
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "model_dump"):
        return _dumped(value)
    if isinstance(value, Mapping):
        return plain(dict(value), may_consume)
    if isinstance(value, Iterator) and not may_consume:
        raise UsageError(
            "messages", "holds an iterator, which would be consumed by checking it", "Make it a list first."
        )
    return plain(list(value), may_consume) if isinstance(value, Sequence | Set | ValuesView | Iterator) else value


def _dumped(model: Any) -> Json:
    """Dump an object as its SDK would send it. google-genai's dictionaries keep snake_case, which that SDK accepts."""
    if any(base.__module__.startswith("google.genai") for base in type(model).__mro__):
        return model.model_dump(mode="json", exclude_none=True)
    exclude = getattr(model, "__api_exclude__", None)
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)


def is_langchain_message(item: Any) -> bool:
    """Tell whether this is one of LangChain's messages. If it is, the caller has imported LangChain, so we need not."""
    module = sys.modules.get("langchain_core.messages.base")
    return module is not None and isinstance(item, module.BaseMessage)


def variant_of(messages: Any) -> str | None:
    """Name the variant of Chat Completions whose SDK made these messages. Dictionaries do not show it."""
    packages = {type(item).__module__.partition(".")[0] for item in messages} if isinstance(messages, list) else set()
    return "cohere" if "cohere" in packages else None


def copied(value: Any) -> Any:
    """Return new lists and dictionaries around the same strings and objects."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return value
    copy = value.copy()
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) is not str:
            copy[key] = copied(item)
    return copy


def plain_tools(tools: Any) -> list[Json] | None:
    """Convert tools to plain values.

    Return None for an SDK's marker that none were given. google-genai takes functions.
    """
    if not isinstance(tools, Sequence | Set | ValuesView) or isinstance(tools, str):
        return None
    return [{"name": tool.__name__} if hasattr(tool, "__name__") else plain(tool, False) for tool in tools]


def readable_setting(key: str, value: Any) -> Json:
    """Return a request's setting as far as rules read it.

    The rest may hold classes and functions, and is never dumped.
    """
    if key == "tools":
        return plain_tools(value)
    if key == "system":
        return value if isinstance(value, Iterator) else plain(value, False)
    if key != "config" or not (isinstance(value, Mapping) or hasattr(value, "model_dump")):
        return value
    config = dict(value)
    return {"tools": plain_tools(config.get("tools"))} | {k: config.get(k) for k in ("cached_content", "cachedContent")}


def is_gemini_shorthand(item: Any) -> bool:
    """Tell whether this is a string, part, file, picture or list of those, which google-genai takes as a turn."""
    if not isinstance(item, dict):
        return isinstance(item, str | list) or _is_picture(item)
    if not item.keys().isdisjoint(("role", "parts", "type", "content")):
        return False
    return _is_file(item) or any(str(key).replace("_", "").lower() in _PART_KEYS for key in item)


def gemini_turns(contents: list[Json]) -> list[Json]:
    """Join neighbouring parts into turns. A turn is the model's if its parts are calls, and otherwise the user's."""
    turns: list[Json] = []
    gathering: dict[str, Json] | None = None
    for item in contents:
        if isinstance(item, list):
            turns.append({"role": "user", "parts": [_part(part) for part in item]})
        elif is_gemini_shorthand(item):
            part = _part(item)
            role = "model" if part.get("function_call") or part.get("functionCall") else "user"
            if gathering is None or gathering is not turns[-1] or gathering["role"] != role:
                turns.append(gathering := {"role": role, "parts": []})
            gathering["parts"].append(part)
        elif isinstance(item, dict) and isinstance(parts := item.get("parts"), list | str):
            parts = [parts] if isinstance(parts, str) else parts
            turns.append(item if all(type(p) is dict for p in parts) else {**item, "parts": list(map(_part, parts))})
        else:
            turns.append(item)
    return turns


def _part(item: Any) -> Json:
    if isinstance(item, str):
        return {"text": item}
    if _is_picture(item):
        image_format = "JPEG" if item.format == "JPEG" else "PNG"
        item.save(encoded := BytesIO(), image_format)
        return {"inline_data": {"mime_type": f"image/{image_format.lower()}", "data": base64_of(encoded.getvalue())}}
    if isinstance(item, dict) and _is_file(item):
        return {"file_data": {"file_uri": item["uri"], "mime_type": item["mime_type"]}}
    return {"file_data": item} if isinstance(item, dict) and ("file_uri" in item or "fileUri" in item) else item


def _is_file(item: dict[str, Json]) -> bool:
    return "uri" in item and "mime_type" in item


def _is_picture(item: Any) -> bool:
    return any(base.__module__ == "PIL.Image" for base in type(item).__mro__)
