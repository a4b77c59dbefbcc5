"""How Claude Code deals with calls that have no result, and with results that have no call."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from convdoctor.hosts.claude_code.blocks import NO_CONTENT
from convdoctor.hosts.claude_code.log import Entry
from convdoctor.hosts.claude_code.versions import Version
from convdoctor.model.messages import Message, Part

_LOST_RESULT = "[Tool result missing due to internal error]"
_INTERRUPTED = "[Tool call interrupted: the session ended before this call's result was recorded.]"


def open_calls_in(entries: Sequence[Entry]) -> dict[Entry, list[Part]]:
    """Find the calls whose id no result has, anywhere in these entries."""
    ids = _ids_without_result(entries)
    if not ids:
        return {}
    open_calls: dict[Entry, list[Part]] = {}
    for entry in entries:
        for part in entry.parts or ():
            if part.kind == "call" and part.id in ids:
                open_calls.setdefault(entry, []).append(part)
    return open_calls


def _ids_without_result(entries: Sequence[Entry]) -> set[str]:
    # Discarding ids along the way keeps the set small. The second pass finds results that precede their calls.
    ids: set[str] = set()
    for entry in entries:
        for part in entry.parts or ():
            if part.kind == "call":
                ids.add(part.id)
            elif part.kind == "result":
                ids.discard(part.id)
    if ids:
        ids.difference_update(part.id for entry in entries for part in entry.parts or () if part.kind == "result")
    return ids


def calls_of_last_reply(entries: Sequence[Entry]) -> set[Part]:
    """Return the calls that may still be running. There are none once the user has spoken again."""
    calls: set[Part] = set()
    last: Entry | None = None
    for entry in reversed(entries):
        if entry.kind == "assistant" and entry.parts:
            last = last or entry
            if entry.reply != last.reply:
                break
            calls.update(part for part in entry.parts if part.kind == "call")
        elif entry.kind != "attachment" and entry.parts and not entry.results:
            break
    return calls


def parts_dropped_with(open_calls: dict[Entry, list[Part]], running: set[Part], version: Version) -> set[Part]:
    """Newer versions drop a whole record if none of its calls has a result. Older ones drop each open call."""
    dropped: set[Part] = set()
    for entry, calls in open_calls.items():
        parts = entry.parts or []
        if not version.does("drops-unanswered-records"):
            dropped.update(calls)
        elif len(calls) == sum(part.kind == "call" for part in parts) and running.isdisjoint(calls):
            dropped.update(parts)
    return dropped


def open_server_calls(entries: Sequence[Entry]) -> set[Part]:
    """Find the calls of the provider's own tools that have no result in the same reply."""
    calls: dict[Part, tuple[str, str]] = {}
    answered = set()
    for entry in entries:
        for part in entry.parts or ():
            if part.kind == "server_call":
                calls[part] = (str(entry.reply), part.id)
            elif part.kind == "server_result":
                answered.add((str(entry.reply), part.id))
    return {call for call, reply_and_id in calls.items() if reply_and_id not in answered}


def paired(messages: list[Message], running: set[Part], version: Version) -> list[Message]:
    """Give each open call an error result. Depending on the version, also drop repeats and stray results."""
    sent: list[Message] = []
    seen_ids: set[str] = set()
    waiting: dict[str, Part] = {}
    last_reply: list[Part] = []
    for message in messages:
        if message.role == "assistant":
            if waiting:
                sent.append(Message("user", _error_results(waiting.values(), running)))
                waiting.clear()
            last_reply = message.parts
        kept = []
        for part in message.parts:
            if part.kind == "call":
                if part.id in seen_ids and version.does("drops-second-calls"):
                    continue
                seen_ids.add(part.id)
                waiting[part.id] = part
            elif part.kind == "result" and not waiting.pop(part.id, None) and _is_dropped(part, last_reply, version):
                continue
            kept.append(part)
        if waiting and message.role == "user":
            message = with_parts_or_placeholder(message, _error_results(waiting.values(), running) + kept)
            waiting.clear()
        elif len(kept) < len(message.parts):
            message = with_parts_or_placeholder(message, kept)
        sent.append(message)
    if waiting:
        sent.append(Message("user", _error_results(waiting.values(), running)))
    return sent


def _is_dropped(result: Part, last_reply: list[Part], version: Version) -> bool:
    """Tell whether this version drops a result for which no call is waiting."""
    is_second = any(part.kind == "call" and part.id == result.id for part in last_reply)
    return version.does("drops-second-results" if is_second else "drops-stray-results")


def _error_results(calls: Collection[Part], running: set[Part]) -> list[Part]:
    return [
        Part("result", content=_INTERRUPTED if call in running else _LOST_RESULT, id=call.id, failed=True)
        for call in calls
    ]


def with_parts_or_placeholder(message: Message, parts: list[Part]) -> Message:
    return Message(message.role, parts or [Part("text", content=NO_CONTENT)], message.slots, time=message.time)
