"""What the name of a key, or the value of a `type`, suggests that a stored value is."""

from __future__ import annotations

from functools import lru_cache

from convdoctor.formats.thread_keys import is_named
from convdoctor.formats.understanding import CALL_KEY, CALL_TYPE, KIND_KEY, MEDIA_KEY, MEDIA_TYPE

CALL = "a tool call or its result"
ATTACHMENT = "an attachment"
NAME_KEYS = ("name", "tool", "tool_name", "toolName", "function_name")
ARGUMENT_KEYS = frozenset({"arguments", "args", "input", "params"})


@lru_cache(maxsize=4096)
def meaning_of_key(key: str) -> str | None:
    if is_named(CALL_KEY, key):
        return CALL
    if is_named(MEDIA_KEY, key):
        return ATTACHMENT
    return "kind" if is_named(KIND_KEY, key) else None


@lru_cache(maxsize=4096)
def meaning_of_kind(kind: str) -> str | None:
    if is_named(CALL_TYPE, kind) or kind.startswith("tool-") or kind.endswith(("_tool_call", "_tool_result")):
        return CALL
    return ATTACHMENT if is_named(MEDIA_TYPE, kind) else None
