"""Results that are sent without their call although the call is on record, and how the two are joined again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.formats.pi.tree import Entry, last_boundary
from convdoctor.model.changes import Put
from convdoctor.model.edits import Fix, Mend


def _replies_with_results(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
    """Each reply that has results directly behind it, with those."""
    reply: Entry | None = None
    ids: set[str] = set()
    results: list[Entry] = []
    for entry in entries:
        if entry.message is None or entry.type == "compaction":
            continue
        if entry.message.role == "tool":
            results += [entry] if entry.message.parts[0].id in ids else []
            continue
        if reply and results:
            yield reply, results
        reply, ids, results = entry, {call.id for call in entry.message.of("call")}, []
    if reply and results:
        yield reply, results


def failed_with_results(context: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry], Fix]]:
    """A reply whose tools ran was complete, whatever its `stopReason` says."""
    for reply, results in _replies_with_results(context) if any(entry.failed for entry in context) else ():
        if reply.failed:
            mend = Mend(changes=[Put(reply.record, ("message", "stopReason"), "toolUse")])
            yield reply, results, Fix("mark the reply that made the call as complete, so that it is sent", [mend])


def cut_by_compaction(path: Sequence[Entry], context: Sequence[Entry]) -> Iterator[tuple[list[Entry], Fix]]:
    if (boundary := last_boundary(path)) is None or not boundary.target:
        return
    kept = set(context)
    for reply, results in _replies_with_results(path[: path.index(boundary)]):
        if reply not in kept and (cut_off := [result for result in results if result in kept]):
            mend = Mend(changes=[Put(boundary.record, ("firstKeptEntryId",), reply.id)])
            yield cut_off, Fix("make the compaction keep the call too", [mend])
