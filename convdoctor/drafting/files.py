"""The layouts that could describe a JSON document or JSON lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from convdoctor.dialects.histories import history_paths
from convdoctor.drafting.document import Document
from convdoctor.drafting.messages import MessageDraft, message_drafts
from convdoctor.drafting.places import Place, top_of
from convdoctor.hostkit.json_log import read_document, read_lines
from convdoctor.hosts.general.request.logs import is_log
from convdoctor.hosts.general.request.message_lines import thread_keys
from convdoctor.model.records import Json
from convdoctor.stores.source import Source

_LINES_TO_DRAFT_FROM = 2000


def drafted_documents(source: Source) -> Iterator[Document]:
    if is_log(source):
        lines = islice(read_lines(source), _LINES_TO_DRAFT_FROM)
        yield from _documents({"file": "jsonl"}, [line.value for line, damage in lines if not damage])
        return
    value = read_document(source, "A layout describes JSON, JSON lines or a database.").value
    for draft in message_drafts([value], are_rows=False):
        yield _of_document(draft, value)


def _documents(top: dict[str, Any], lines: Sequence[Json]) -> Iterator[Document]:
    thread = _thread_key(top_of(lines))
    for draft in message_drafts(lines, are_rows=False):
        is_whole_on_each_line = draft.start.steps and all(map(history_paths, lines))
        if is_whole_on_each_line and not thread:
            thread = next((key for key in ("id", "custom_id") if all(key in line for line in lines)), None)
        document = Document.of_draft({**top, "conversation": thread}, draft, {thread or ""})
        if is_whole_on_each_line and not thread and len(lines) > 1:
            document.remarks.append('All lines are read as one conversation, unless you add conversation = "PATH".')
        yield document


def _of_document(draft: MessageDraft, value: Json) -> Document:
    """If the messages are in lists inside a list, the outer one holds the conversations."""
    top: dict[str, Any] = {"file": "json"}
    steps = draft.start.steps
    if steps.count("[*]") > 1:
        outer = steps.index("[*]") + 1
        top["records"] = "$" + "".join(steps[:outer])
        draft.keys["each"] = "$" + "".join(steps[outer:])
    elif steps and (thread := _thread_key(draft.start)):
        top |= {"records": draft.keys.pop("each"), "conversation": thread}
    elif draft.keys.get("json") == "$" and history_paths(value):  # The list is read with the settings beside it.
        draft.keys = {"json": "$" + "".join(steps[:-1])}
        top["model"] = None
    return Document.of_draft(top, draft, {top.get("conversation", "")})


def _thread_key(place: Place) -> str | None:
    records = place.objects
    keys = thread_keys(records[0]) if records else ()
    return next((key for key in keys if all(record.get(key) is not None for record in records)), None)
