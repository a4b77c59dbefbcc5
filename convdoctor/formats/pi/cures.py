"""Fixes for faults that pi makes while it sends, such as a result without its call although the call is stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.formats.pi.tree import Entry, last_boundary
from convdoctor.model.changes import Put
from convdoctor.model.edits import Answer, AsText, Drop, Edit, Fix, Mend
from convdoctor.model.messages import Message, Slot
from convdoctor.model.pairing import pair


def _replies_with_results(entries: Sequence[Entry]) -> list[tuple[Entry, list[Entry]]]:
    """List each reply that is directly followed by results of its own calls, with those results."""
    turns: list[tuple[Entry, list[Entry]]] = []
    call_ids: set[str] = set()
    for entry in entries:
        if entry.message is None or entry.type == "compaction":
            continue
        if entry.message.role != "tool":
            turns.append((entry, []))
            call_ids = {call.id for call in entry.message.of("call")}
        elif entry.message.parts[0].id in call_ids:
            turns[-1][1].append(entry)
    return [(reply, results) for reply, results in turns if results]


def failed_with_results(context: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry], Fix]]:
    """Yield each failed reply whose tools ran. Such a reply was complete, whatever its `stopReason` says."""
    if not any(entry.failed for entry in context):
        return
    for reply, results in _replies_with_results(context):
        if reply.failed:
            mend = Mend(changes=[Put(reply.record, ("message", "stopReason"), "toolUse")])
            yield reply, results, Fix("mark the reply that made the call as complete, so that it is sent", [mend])


def cut_by_compaction(path: Sequence[Entry], context: Sequence[Entry]) -> Iterator[tuple[list[Entry], Fix]]:
    """Yield the results that the last compaction keeps without their call."""
    boundary = last_boundary(path)
    if boundary is None or not boundary.target:
        return
    kept = set(context)
    for reply, results in _replies_with_results(path[: path.index(boundary)]):
        if reply not in kept and (cut_off := [result for result in results if result in kept]):
            mend = Mend(changes=[Put(boundary.record, ("firstKeptEntryId",), reply.id)])
            yield cut_off, Fix("make the compaction keep the call too", [mend])


def late_results(messages: Sequence[Message]) -> dict[Slot, Fix]:
    """Return a fix for each result that is stored after the turn of its call has ended."""
    pairing = pair(messages, "chat")
    if not pairing.misplaced:
        return {}
    fixes: dict[Slot, Fix] = {}
    for exchange in pairing.exchanges:
        answered = [(call, pairing.result_of[call]) for call in exchange.calls if call in pairing.result_of]
        late = [(call, result) for call, result in answered if result in pairing.misplaced]
        answer = Answer(late, exchange.last_result or messages[exchange.end])
        fix = Fix("move the result directly behind its call", [answer])
        fixes.update((result.slot, fix) for _, result in late if result.slot)
    return fixes


def joined_texts(messages: Sequence[Message]) -> dict[Slot, Fix]:
    """Return a fix for each reply with several texts that have no item id. Before 0.77, pi gives them the same one."""
    fixes: dict[Slot, Fix] = {}
    for reply in (message for message in messages if message.role == "assistant" and message.slots):
        texts = [part for part in reply.of("text") if part.slot and not part.blank and not part.signature]
        if len(texts) > 1:
            edits: list[Edit] = [AsText(texts[0], "\n\n".join(part.text for part in texts)), *map(Drop, texts[1:])]
            fixes[reply.slots[0]] = Fix("join the reply's texts, and any thinking that is sent as text", edits)
    return fixes
