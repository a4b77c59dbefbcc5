"""Checks whether a compaction still replaces the start of the history. Cline compares a hash of those messages."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from hashlib import sha256

from convdoctor.model.records import Json, dig

_HASHED_KEYS = ("role", "content", "agent", "sessionId", "metadata", "modelInfo", "metrics")
_COMMAND = re.compile(r'<user_command\b[^>]*?slash="([^"]+)"[^>]*>.*</user_command>', re.DOTALL)
_TEAM_PREFIX = "spawn a team of agents for the following task:"


def replaced_count(compaction: Json, history: list[Json], is_tested_version: bool) -> int | None:
    """Return how many messages of the history the compaction replaces, or None if Cline ignores it.

    An untested version may compute another hash, so there the id of the last replaced message decides. If the
    compaction were wrongly taken to be stale, a repair could edit the replaced messages and so lose the summary.
    """
    count = dig(compaction, ("source_message_count",))
    if type(count) is not int or not 0 <= count <= len(history) or not isinstance(compaction.get("messages"), list):
        return None
    if stored_hash := compaction.get("source_prefix_hash"):
        if stored_hash == prefix_hash(history[:count]):
            return count
        if is_tested_version:
            return None
    if count == 0:
        return None
    last_id = dig(history[count - 1], ("id",))
    return count if compaction.get("source_last_message_key") == f"id:{last_id}" else None


def prefix_hash(messages: list[Json]) -> str:
    lines = ["cline-session-compaction-source-v2", str(len(messages))]
    for message in map(_displayed_message, messages):
        lines.append(_stringified([[key, dig(message, (key,))] for key in _HASHED_KEYS]))
    text = "\n".join(lines) + "\n"
    return f"sha256:{sha256(text.encode('utf-8', 'backslashreplace')).hexdigest()}"


def unwrapped(prompt: str) -> str:
    """Remove the tags that Cline puts around a stored prompt."""
    return re.sub(r"<user_(input|command)[^>]*>|</user_(input|command)>", "", prompt).strip()


def _displayed_message(message: Json) -> Json:
    """Return the message as Cline displays it, which is the form that it hashes."""
    if dig(message, ("role",)) != "user":
        return message
    content = message.get("content")
    if isinstance(content, list):
        return {**message, "content": [_displayed_block(block) for block in content]}
    return {**message, "content": _displayed_prompt(content)}


def _displayed_block(block: Json) -> Json:
    if dig(block, ("type",)) != "text":
        return block
    return {**block, "text": _displayed_prompt(block.get("text"))}


def _displayed_prompt(prompt: Json) -> Json:
    if not isinstance(prompt, str):
        return prompt
    text = re.sub(r"(?s)<mode_notice>.*?</mode_notice>", "", unwrapped(prompt)).strip()
    if not (command := _COMMAND.fullmatch(prompt.strip())):
        return text
    if command[1] == "team" and text.lower().startswith(_TEAM_PREFIX):
        text = text[len(_TEAM_PREFIX) :].strip()
    return f"/{command[1]} {text}".strip()


def _stringified(value: Json) -> str:
    """Serialise like JavaScript's `JSON.stringify`, which writes numbers differently from Python."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_stringified(key)}:{_stringified(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_stringified, value)) + "]"
    if isinstance(value, float):
        number = Decimal(repr(float(value))).normalize()
        return format(number, "f" if not value or 1e-6 <= abs(value) < 1e21 else "e")
    return json.dumps(value, ensure_ascii=False)
