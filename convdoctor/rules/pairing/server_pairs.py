"""Pairing the calls and results of tools that run on Anthropic's side, and turning them into text."""

from __future__ import annotations

import json

from msgspec import Struct

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import AsText, Drop, Edit, Fix
from convdoctor.model.messages import Message, Part
from convdoctor.model.numbers import exact_float, to_text
from convdoctor.model.records import Json
from convdoctor.rules.fixes import call_as_text, fenced


class ServerPairs(Struct, frozen=True):
    result_of: dict[Part, Part]
    split: set[Part]
    """Calls whose result lies in a later turn."""
    orphans: list[Part]
    open: set[Part]
    """Unanswered calls of the turn on which the history ends."""


def server_pairs(conversation: Conversation) -> ServerPairs:
    pairs = ServerPairs({}, set(), [], set())
    if conversation.dialect != "anthropic":
        return pairs
    if not conversation.parts("server_call") and not conversation.parts("server_result"):
        return pairs
    waiting: dict[str, Part] = {}
    for message in conversation.messages:
        if _ends_turn(message):
            pairs.open.clear()
        for part in message.parts:
            if part.kind == "server_call":
                waiting[part.id] = part
                pairs.open.add(part)
            elif part.kind == "server_result" and (call := waiting.pop(part.id, None)):
                pairs.result_of[call] = part
                if call not in pairs.open:
                    pairs.split.add(call)
                pairs.open.discard(call)
            elif part.kind == "server_result":
                pairs.orphans.append(part)
    return pairs


def _ends_turn(message: Message) -> bool:
    """A server tool may wait while the host answers its own calls, so a message of results alone ends nothing."""
    return message.role == "user" and (not message.parts or any(part.kind != "result" for part in message.parts))


def server_parts_as_text(*parts: Part | None) -> list[Fix]:
    stored = [part for part in parts if part]

    def edits() -> list[Edit]:
        return [call_as_text(part) if part.kind == "server_call" else _result_as_text(part) for part in stored]

    what = "the call and its result" if len(stored) > 1 else "it"
    as_text = Fix(f"turn {what} into text", edits, keeps_content=not any(map(_holds_a_file, stored)))
    return [as_text, Fix(f"move {what} to the quarantine", list(map(Drop, stored)))]


def _holds_a_file(part: Part) -> bool:
    return part.kind == "server_result" and '"base64"' in part.text


def _result_as_text(result: Part) -> AsText:
    """Encrypted page content and inline files would only fill the context as text. They stay in the quarantine."""

    def readable(members: dict[str, Json]) -> dict[str, Json]:
        opaque = ("data",) if members.get("type") == "base64" else ()
        return {key: value for key, value in members.items() if key not in opaque and not key.startswith("encrypted_")}

    output = result.content
    if not isinstance(output, str):
        output = to_text(json.loads(result.text or "null", object_hook=readable, parse_float=exact_float))
    return AsText(result, f"[Output of a server tool]{fenced(output)}")
