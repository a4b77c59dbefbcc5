"""How Codex parses stored Responses items, and which of their keys it sends."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.dialects.responses import Responses
from convdoctor.hosts.codex.rollout import Release
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Message, Slot
from convdoctor.model.records import Json, JsonPath, dig

BOOKKEEPING = "internal_chat_message_metadata_passthrough"

_TEXT_KEYS = {
    "message": ("role",),
    "function_call": ("name", "call_id", "arguments"),
    "custom_tool_call": ("name", "call_id", "input"),
    "custom_tool_call_output": ("call_id",),
}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_REBUILT = frozenset({*_TEXT_KEYS, *_OUTPUTS, "reasoning"})
"""The kinds of item whose keys are all known. Codex drops any other key from them."""
_SENT_KEYS = frozenset({"type", "id", "status", "phase", "end_turn", "namespace", "name", "summary", "content"})
_KNOWN = _REBUILT | {
    "additional_tools", "agent_message", "compaction", "compaction_summary", "compaction_trigger",
    "configuration_update", "context_compaction", "image_generation_call", "local_shell_call",
    "tool_search_call", "tool_search_output", "web_search_call",
}  # fmt: skip
_CONTEXT = (
    "<environment_context>", "# AGENTS.md instructions", "<user_instructions>", "<user_shell_command>",
    "<turn_aborted>", "<subagent_notification>", "<skill>",
)  # fmt: skip


class Flaw(NamedTuple):
    """This says why Codex cannot parse an item. If it has a `path`, putting `value` there cures it without loss."""

    problem: str
    path: JsonPath = ()
    value: Json = None


class Items(Responses):
    def __init__(self, release: Release) -> None:
        self.release = release

    def is_sent(self, item: Json) -> bool:
        kind = item.get("type") if type(item) is dict else None
        if type(kind) is not str or (kind == "message" and item.get("role") == "system"):
            return False
        return kind in _KNOWN or (self.release.is_newer_than_known and kind != "ghost_snapshot")

    def flaw(self, item: dict[str, Json]) -> Flaw | None:
        kind = item["type"]
        for key in _TEXT_KEYS.get(kind, ()):
            if type(value := item.get(key)) is not str:
                if key in ("arguments", "input"):
                    return Flaw(f"its {key} must be a string", (key,), _as_text({} if value is None else value))
                return Flaw(f"it has no {key}")
        if item.get("id") is not None and type(item["id"]) is not str:
            return Flaw("its id is not a string", ("id",), REMOVE)
        if kind == "message":
            return _content_flaw(item)
        if kind == "reasoning" and type(item.get("summary")) is not list:
            return Flaw("its summary is not a list", () if item.get("summary") else ("summary",), [])
        if kind in _OUTPUTS and not isinstance(output := item.get("output"), str | list):
            return Flaw("its output is neither a string nor a list", ("output",), _as_text(output))
        return None

    def decode(self, value: Json, slot: Slot) -> Message:
        message = super().decode(value, slot)
        if type(value) is not dict:
            return message
        kind = value.get("type")
        extra = message.extra or {}
        rebuilt = type(kind) is str and kind in _REBUILT and message.role != "other"
        sent = {key: item for key, item in extra.items() if (key in _SENT_KEYS if rebuilt else key != BOOKKEEPING)}
        if "id" in sent and not self._sends_id(sent["id"]):
            del sent["id"]
        if kind == "reasoning" and _lacks_reasoning_text(sent.get("content")):
            del sent["content"]
        message.extra = sent
        return message

    def _sends_id(self, item_id: Json) -> bool:
        if type(item_id) is not str or not self.release.sends_item_ids:
            return False
        prefix, _, rest = item_id.partition("_")
        return bool(prefix and rest) or not self.release.is_0_177_or_later


def _lacks_reasoning_text(content: Json) -> bool:
    return isinstance(content, list) and not any(dig(block, ("type",)) == "reasoning_text" for block in content)


def _as_text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _content_flaw(item: dict[str, Json]) -> Flaw | None:
    content = item.get("content")
    own_type = "output_text" if item["role"] == "assistant" else "input_text"
    if type(content) is not list:
        if type(content) is not str:
            return Flaw("its content is not a list")
        return Flaw("its content is a string, not a list", ("content",), [{"type": own_type, "text": content}])
    for index, block in enumerate(content):
        kind = block.get("type") if type(block) is dict else None
        if kind is None or (kind in ("input_text", "output_text", "text") and type(block.get("text")) is not str):
            return Flaw("one of its blocks is ill-formed")
        if kind == "text":
            blocks = [{**other, "type": own_type} if dig(other, ("type",)) == "text" else other for other in content]
            return Flaw(f"its block {index} has the type text, not {own_type}", ("content",), blocks)
    return None


def replies_like_openai(items: Sequence[Message]) -> bool:
    """Tell whether the latest reply looks like OpenAI's: its reasoning is encrypted, and it has OpenAI's item ids."""
    reasoning = next((item for item in reversed(items) if item.of("reasoning")), None)
    if reasoning and (not reasoning.parts[0].signature or dig(reasoning.extra, ("content",))):
        return False
    output = next((item for item in reversed(items) if item.role == "assistant"), None)
    ids = (dig(item.extra, ("id",)) for item in (reasoning, output) if item)
    return all(re.fullmatch(r"(?=.{1,64}$)(rs|msg|fc|ctc)_[\w-]+", id) for id in ids if id)


def is_context(item: dict[str, Json]) -> bool:
    """Tell whether Codex added this message itself, so that it does not begin a user's turn."""
    if item.get("type") != "message" or item.get("role") != "user":
        return item.get("role") == "developer" and item.get("type") == "message"
    kinds = dig(item, (BOOKKEEPING, "content_item_kinds"))
    if isinstance(kinds, list) and kinds and "unknown" not in kinds:
        return not any(str(kind).startswith(("user.", "compaction.")) for kind in kinds)
    text = dig(item, ("content", 0, "text"))
    return isinstance(text, str) and text[:200].lstrip().startswith(_CONTEXT)
