"""Fixes for faults whose usual repair would be undone by Hermes's own healing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby

from convdoctor.dialects.dialect import string
from convdoctor.errors import Declined
from convdoctor.hostkit.healing import well_formed
from convdoctor.model.edits import Drop, Edit, Fix, Set
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.pairing import Pairing, pair
from convdoctor.model.records import dig


def fixes_for(messages: Sequence[Message]) -> dict[Slot, Fix]:
    """Choose the fixes for the messages as they are loaded, before healing."""
    pairing = pair(messages, "chat")
    return _fixes_for_call_ids(messages, pairing) | _fixes_for_orphans(messages, set(pairing.orphans))


def _fixes_for_call_ids(messages: Sequence[Message], pairing: Pairing) -> dict[Slot, Fix]:
    fixes: dict[Slot, Fix] = {}
    earlier_ids: set[str] = set()
    for message in messages:
        calls = message.of("call")
        if not calls:
            continue
        if all(call.id in earlier_ids for call in calls):
            description = "give its calls new ids, because Hermes drops calls that repeat an id"
            fixes |= dict.fromkeys(message.slots, Fix(description, partial(_renamings, calls, pairing)))
        elif without_id := [call for call in calls if not call.id]:
            description = "give the call an id, without which Hermes drops its result"
            fixes |= dict.fromkeys(message.slots, Fix(description, partial(_renamings, without_id, pairing)))
        earlier_ids.update(call.id for call in calls if call.id)
    return fixes


def _fixes_for_orphans(messages: Sequence[Message], orphans: set[Part]) -> dict[Slot, Fix]:
    if not orphans:
        return {}
    fixes: dict[Slot, Fix] = {}
    for is_tool, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group) if is_tool else []
        strays = [message for message in run if message.parts[0] in orphans]
        if strays and run[-len(strays) :] != strays:
            # A text in the orphan's place would end the turn, and Hermes would drop the results after it.
            fix = Fix("keep its output as a note at the end of the last result", partial(_as_text, strays, run))
            fixes |= {message.slots[0]: fix for message in strays}
    return fixes


def _renamings(calls: Sequence[Part], pairing: Pairing) -> list[Edit]:
    import hashlib

    edits: list[Edit] = []
    for call in calls:
        known = "" if call.id else string(dig(call.raw, ("call_id",)))
        new = known or "c" + hashlib.sha256(ascii((call.id, call.locate())).encode()).hexdigest()[:8]
        edits += [Set(part, "id", new) for part in (call, pairing.result_of.get(call)) if part]
    return edits


def _as_text(strays: Sequence[Message], run: Sequence[Message]) -> list[Edit]:
    results = [message.parts[0] for message in strays]
    holder = next((m.parts[0] for m in reversed(run) if m not in strays and not m.parts[0].children), None)
    if (
        holder is None
        or well_formed(holder).altered
        or any(child.kind != "text" for r in results for child in r.children)
    ):
        raise Declined("no result beside it can take its output as text")
    texts = [f"[Output of tool call {result.id}, whose call is not on record]\n{result.text}" for result in results]
    return [*map(Drop, results), Set(holder, "content", "\n\n".join([holder.text, *texts]))]
