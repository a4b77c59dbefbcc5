"""Bringing the records of parallel calls onto the chain, before a change that would strand them beside it.

Claude Code finds such a record only while it is a block of a linked reply, or a result whose parent is that block.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

from convdoctor.hosts.claude_code.chain import Chain
from convdoctor.hosts.claude_code.log import Entry
from convdoctor.model.changes import RecordChanges
from convdoctor.model.records import Json, Record, dig


def straightened(chain: Chain, batch: Mapping[Record, RecordChanges]) -> dict[str, str]:
    """Return new parents by uuid, which link the records of each affected reply in the order in which they are sent."""
    if len(chain.sent) == len(chain.linked):
        return {}
    linked = set(chain.linked)
    affected = {
        _reply_of(chain, record)
        for record, planned in batch.items()
        if isinstance(record, Entry) and _may_strand(record, planned, record in linked)
    }
    parents: dict[str, str] = {}
    for before, entry in pairwise(chain.sent):
        is_beside_chain = entry not in linked and _reply_of(chain, entry) in affected
        if is_beside_chain or (before not in linked and before.uuid in parents):
            parents[entry.uuid] = before.uuid
    return parents


def _reply_of(chain: Chain, entry: Entry) -> object:
    """Return the id of the reply that a block belongs to, or that a result answers."""
    block = entry if entry.kind == "assistant" else chain.log.find(entry.parent)
    return block.reply if block else None


def _may_strand(entry: Entry, planned: RecordChanges, is_linked: bool) -> bool:
    if any(dig(message, ("role",)) == "assistant" for message in (*planned.before, *planned.after)):
        return True
    if is_linked or not entry.results or not planned.tree.edited or planned.tree.cut:
        return False
    blocks: Json = dig(planned.tree.apply(entry.value), ("message", "content"))
    return not isinstance(blocks, list) or all(dig(block, ("type",)) != "tool_result" for block in blocks)
