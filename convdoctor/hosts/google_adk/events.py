"""Which events of a session the next agent sees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from convdoctor.model.records import Json, JsonPath, Record, dig

_INTERNAL_CALLS = ("adk_request_credential", "adk_request_confirmation", "adk_framework")
_ALWAYS_VISIBLE = ("function_call", "function_response", "thought_signature", "tool_call", "tool_response")
_VISIBLE = (*_ALWAYS_VISIBLE, "text", "inline_data", "file_data", "executable_code", "code_execution_result")
"""The keys that make a part visible. A thought needs one of `_ALWAYS_VISIBLE`."""
_COMPACTION = ("actions", "compaction")
_SUMMARY = (*_COMPACTION, "compacted_content")
_TYPES: dict[JsonPath, tuple[type, ...]] = {
    ("content",): (dict,),
    ("content", "parts"): (list,),
    ("invocation_id",): (str,),
    ("timestamp",): (int, float),
    ("long_running_tool_ids",): (list,),
    ("actions", "rewind_before_invocation_id"): (str,),
    (*_COMPACTION, "start_timestamp"): (int, float),
    (*_COMPACTION, "end_timestamp"): (int, float),
}


class Content(NamedTuple):
    """Where an event has its content, or the summary of a compaction."""

    event: Record
    path: JsonPath
    time: float
    """The time by which ADK sorts it. For a summary, that is the end of the period that it covers."""

    @property
    def is_summary(self) -> bool:
        return self.path == _SUMMARY


class _Compaction(NamedTuple):
    event: Record
    start: float
    end: float


def why_unread(events: Sequence[Record]) -> str | None:
    """Return the reason why the session cannot be checked, if there is one."""
    for event in events:
        value = event.value
        if value.get("live_session_id") or value.get("input_transcription") or value.get("output_transcription"):
            return "it is a live audio session, which convdoctor cannot read"
        if not _is_readable(value):
            return f"event {value.get('id')} is not in ADK's layout"
    return "it is in the middle of a delegated task" if last_agent_event(events).get("isolation_scope") else None


def _is_readable(event: dict[str, Json]) -> bool:
    if any(type(dig(event, path)) not in (*kinds, type(None)) for path, kinds in _TYPES.items()):
        return False
    parts = dig(event, ("content", "parts")) or ()
    ids = event.get("long_running_tool_ids") or ()
    return all(type(part) is dict for part in parts) and all(type(id) is str for id in ids)


def after_rewinds(events: Sequence[Record]) -> list[Record]:
    """Leave out each rewind, and everything since the start of the invocation that it names."""
    starts = {event.value.get("invocation_id"): index for index, event in reversed(list(enumerate(events)))}
    kept = []
    index = len(events) - 1
    while index >= 0:
        if target := dig(events[index].value, ("actions", "rewind_before_invocation_id")):
            index = min(index, starts.get(target, index))
        else:
            kept.append(events[index])
        index -= 1
    return kept[::-1]


def last_agent_event(events: Sequence[Record]) -> dict[str, Json]:
    """Return the last event that an agent wrote. That agent is assumed to run next."""
    by_agents = (event.value for event in reversed(events) if event.value.get("author") != "user")
    return next((event for event in by_agents if event.get("content") or event.get("error_code")), {})


def visible_contents(events: Sequence[Record], branch: str | None) -> list[Content]:
    """Return what an agent on this branch sees, with summaries in place of the events that they cover."""
    contents, compactions = [], []
    for event in events:
        if event.value.get("isolation_scope") or not _is_on_branch(event.value, branch):
            continue
        if _has_visible_content(event.value):
            contents.append(Content(event, ("content",), event.value.get("timestamp") or 0))
        elif compaction := _compaction_in(event):
            compactions.append(compaction)
    return _compacted(contents, compactions) if compactions else contents


def _compacted(contents: list[Content], compactions: list[_Compaction]) -> list[Content]:
    summaries = []
    for index, compaction in enumerate(compactions):
        contents = [content for content in contents if not compaction.start <= content.time <= compaction.end]
        if not _is_superseded(index, compactions):
            summaries.append(Content(compaction.event, _SUMMARY, compaction.end))
    return sorted(contents + summaries, key=lambda content: content.time)


def _is_superseded(index: int, compactions: list[_Compaction]) -> bool:
    """Tell whether another compaction covers a wider period, or a later one covers the same period."""
    _, start, end = compactions[index]
    for other_index, other in enumerate(compactions):
        is_same_period = (other.start, other.end) == (start, end)
        if other.start <= start and end <= other.end and (not is_same_period or other_index > index):
            return True
    return False


def _is_on_branch(event: dict[str, Json], branch: str | None) -> bool:
    own = event.get("branch")
    return not branch or not own or f"{branch}.".startswith(f"{own}.")


def _compaction_in(event: Record) -> _Compaction | None:
    start = dig(event.value, (*_COMPACTION, "start_timestamp"))
    end = dig(event.value, (*_COMPACTION, "end_timestamp"))
    if start is None or end is None or not dig(event.value, _SUMMARY):
        return None
    return _Compaction(event, start, end)


def _has_visible_content(event: Json) -> bool:
    parts = dig(event, ("content", "parts"))
    if not parts or not event["content"].get("role") or dig(event, _COMPACTION):
        return False
    names = (dig(part, (key, "name")) for part in parts for key in ("function_call", "function_response"))
    return not any(name in _INTERNAL_CALLS for name in names) and any(map(_is_visible, parts))


def _is_visible(part: dict[str, Json]) -> bool:
    return any(map(part.get, _ALWAYS_VISIBLE if part.get("thought") else _VISIBLE))
