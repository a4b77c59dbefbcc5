"""A conversation as JSON. Keys are only ever added."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from convdoctor.model.messages import MEDIA
from convdoctor.model.records import Location
from convdoctor.model.shown import Entry, Item, Shorthand, ShownConversation
from convdoctor.output.json_format import VERSION, as_json, conversation_json


def transcript_json(transcript: ShownConversation) -> str:
    facts = {
        "host_version": transcript.host_version,
        "estimated_bytes": transcript.bytes,
        "estimated_tokens": transcript.tokens,
        "tokens_by_source": dict(transcript.shares),
        "compacted": transcript.compacted,
        "window": transcript.window,
    }
    return as_json(
        {
            "version": VERSION,
            "conversation": conversation_json(transcript.report) | facts,
            "tools_listed": transcript.tools_listed,
            "tools": [tool._asdict() for tool in transcript.tools],
            "findings": [finding.to_dict() for finding in transcript.report.findings],
            "not_shown": {"earlier": transcript.earlier, "later": transcript.later},
            "messages": [_entry(entry, transcript.shorthand) for entry in transcript.entries],
        }
    )


def _where(location: Location | None, shorthand: Shorthand) -> dict[str, Any]:
    return {"place": location and shorthand.place(location), "location": location and asdict(location)}


def _entry(entry: Entry, shorthand: Shorthand) -> dict[str, Any]:
    return {
        "role": entry.role,
        **_where(entry.location, shorthand),
        "time": entry.time and entry.time.isoformat(timespec="seconds"),
        "fate": entry.fate,
        "cuts_before": entry.cuts,
        "parts": [_item(item, shorthand) for item in entry.items],
        "rules": [finding.rule for finding in entry.findings],
    }


def _item(item: Item, shorthand: Shorthand) -> dict[str, Any]:
    own: dict[str, Any] = {"text": item.text}
    if item.kind in MEDIA:
        width, height = item.pixels or (None, None)
        own = {"media_type": item.media_type, "bytes": item.bytes, "width": width, "height": height, "url": item.url}
    elif item.kind == "call":
        own["result"] = item.result and _item(item.result, shorthand)
    elif item.kind == "result":
        own |= {"failed": item.failed, "media": [_item(media, shorthand) for media in item.media]}
    named = {key: value for key, value in (("name", item.name), ("id", item.id)) if value}
    return {
        "kind": item.kind,
        **_where(item.location, shorthand),
        **named,
        **own,
        "rules": [f.rule for f in item.findings],
    }
