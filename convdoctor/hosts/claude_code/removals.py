"""Applying the records with which Claude Code stops sending thinking or media that the provider rejected."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.hosts.claude_code.branch import Branch
from convdoctor.hosts.claude_code.log import Entry
from convdoctor.hosts.claude_code.versions import Version
from convdoctor.model.messages import Part
from convdoctor.model.records import Json, dig

_MEDIA_REMOVED = "(media removed — rejected by API)"


def without_rejected_content(branch: Branch, version: Version) -> Branch:
    thinking_removal: Entry | None = None
    media_removals: dict[Entry, str] = {}
    for entry in branch.entries_to_heal:
        if entry.kind == "attachment" and _is_thinking_removal(entry):
            thinking_removal = entry
        elif entry.kind == "error" and (kind := _kind_of_removed_media(entry.value)):
            media_removals[entry] = kind
    if thinking_removal and version.does("strips-rejected-thinking"):
        earlier = branch.entries[: branch.entries.index(thinking_removal)]
        branch = branch.without_parts(earlier, lambda part: part.kind == "reasoning")
    if media_removals and version.does("strips-rejected-media"):
        branch = branch.with_parts(_parts_without_media(branch.entries, media_removals))
    return branch


def _is_thinking_removal(attachment: Entry) -> bool:
    """Search the bytes first, since nearly every turn has an attachment and parsing them all is slow."""
    return (
        b"thinking_stripped" in attachment.raw and dig(attachment.value, ("attachment", "type")) == "thinking_stripped"
    )


def _kind_of_removed_media(record: dict[str, Json]) -> str | None:
    if record.get("apiError") == "media_removed":
        return "image" if dig(record, ("apiErrorParams", "media")) == "image" else "document"
    if record.get("healsDistinctCarrier") is True and str(record.get("errorDetails")).startswith("Image "):
        return "image"  # It exceeds the host's own size limit, so it was never sent.
    return None


def _parts_without_media(entries: Sequence[Entry], removals: dict[Entry, str]) -> dict[Entry, list[Part]]:
    """Return the new parts of each entry that loses media.

    A removal applies to the nearest earlier entry that still has media of its kind, whichever entry the error named.
    Several removals of one kind in a row count as one.
    """
    new_parts: dict[Entry, list[Part]] = {}
    holders: dict[str, list[Entry]] = {"image": [], "document": []}
    just_removed: set[str] = set()
    for entry in _attachments_before_prompts(entries):
        if kind := removals.get(entry):
            if kind not in just_removed and holders[kind]:
                holder = holders[kind].pop()
                new_parts[holder] = _without_kind(new_parts.get(holder, holder.parts or []), kind)
            just_removed.add(kind)
        elif entry.kind in ("user", "assistant") or (entry.kind == "attachment" and entry.parts):
            just_removed.clear()
            for media_kind in holders.keys() & _kinds_in(entry):
                holders[media_kind].append(entry)
    return new_parts


def _attachments_before_prompts(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Put the entries in the order in which they are sent. A prompt's attachments are stored after it."""
    prompts: list[Entry] = []
    for entry in entries:
        if entry.kind == "user" and not entry.results:
            prompts.append(entry)
            continue
        if entry.slot:
            yield from prompts
            prompts.clear()
        yield entry
    yield from prompts


def _kinds_in(entry: Entry) -> set[str]:
    return {item.kind for part in entry.parts or () for item in (part, *part.children)}


def _without_kind(parts: list[Part], kind: str) -> list[Part]:
    note = Part("text", content=_MEDIA_REMOVED)
    kept = []
    for part in parts:
        if part.kind == kind:
            continue
        children = [child for child in part.children if child.kind != kind]
        kept.append(part if len(children) == len(part.children) else part.sent_as(children=children or [note]))
    return kept or [note]
