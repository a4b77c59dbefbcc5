"""Changes records without breaking the chain of parent links.

A removed record is replaced with a marker that keeps its id and is not sent. A running Qwen Code links its next record
to the last id, or to an earlier one after its own /rewind. If that id were missing, the next resume would lose all the
history before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from uuid import NAMESPACE_OID, uuid5

from convdoctor.errors import Declined
from convdoctor.hosts.qwen_code.chain import Chain
from convdoctor.model.changes import BytePatch, Change, ChangeTree, Put, RecordChanges, by_record, resolve
from convdoctor.model.records import Json, Record, dig
from convdoctor.stores.spans import LineRecord

_COPIED_KEYS = ("sessionId", "timestamp", "cwd", "version", "isSidechain")


def patches_for(chain: Chain, changes: Sequence[Change]) -> list[BytePatch]:
    requested = by_record([*changes, *filter(None, map(_change_of_displayed_id, changes))])
    changed = dict(requested)
    for record, parent in _link_new_records(chain, requested).items():
        if record in requested and requested[record].tree.cut:
            changed[record] = RecordChanges(ChangeTree(), requested[record].before, [])
            changed[record].tree.take(Put(record, (), _marker(record.value, parent)))
        elif parent != record.value["parentUuid"]:
            entry = changed.setdefault(record, RecordChanges(ChangeTree(), [], []))
            entry.tree.take(Put(record, ("parentUuid",), parent))
    note = "is linked to a record that was added"
    return [
        record.patch(entry)._replace(note="" if record in requested else note)
        for record, entry in changed.items()
        if isinstance(record, LineRecord)
    ]


def _change_of_displayed_id(change: Change) -> Put | None:
    """Repeat a result's new id in `toolCallResult.callId`, by which Qwen Code's interface finds the call."""
    if not isinstance(change, Put) or change.path[-2:] != ("functionResponse", "id"):
        return None
    value = change.record.value
    if "toolCallResult" in value and dig(value, ("toolCallResult", "callId")) == dig(value, change.path):
        return Put(change.record, ("toolCallResult", "callId"), change.value)
    return None


def _link_new_records(chain: Chain, changed: dict[Record, RecordChanges]) -> dict[Record, Json]:
    """Turn the messages that `changed` adds into linked records, in place. Return each live record's new parent."""
    if not chain.live_ids:
        return {}
    parents: dict[Record, Json] = {}
    last_id = chain.by_id[chain.live_ids[0]][0].value["parentUuid"]
    for id in chain.live_ids:
        pieces = chain.by_id[id]
        before, after = _added_around(pieces, changed)
        record = pieces[0]
        parents[record] = _wrap_in_records(before, record.value, last_id, chain)
        last_id = _wrap_in_records(after, record.value, id, chain)
    return parents


def _added_around(pieces: Sequence[Record], changed: dict[Record, RecordChanges]) -> tuple[list[Json], list[Json]]:
    """Return the lists, inside `changed`, of the messages that are added before and after a stored message."""
    entries = [changed[piece] for piece in pieces if piece in changed]
    if not entries:
        return [], []
    if len(pieces) > 1 and any(entry.tree.cut or entry.before or entry.after for entry in entries):
        raise Declined("this message is stored in several records")
    tree, before, after = entries[0]
    if tree.cut:  # The marker goes last, so that a record which is linked to it follows the added ones.
        before += after
        after.clear()
    return before, after


def _wrap_in_records(messages: list[Json], neighbour: Json, parent: Json, chain: Chain) -> Json:
    """Replace each message with a record that is linked to the one before. Return the last id, or else `parent`."""
    for index, message in enumerate(messages):
        id = str(uuid5(NAMESPACE_OID, ascii([neighbour["uuid"], parent])))
        while id in chain.by_id:
            id = str(uuid5(NAMESPACE_OID, id))
        messages[index] = {**_envelope(neighbour, id, parent), "type": _type_for(resolve(message)), "message": message}
        parent = id
    return parent


def _type_for(message: Json) -> str:
    if message.get("role") == "model":
        return "assistant"
    return "tool_result" if any(dig(part, ("functionResponse",)) for part in message["parts"]) else "user"


def _marker(removed: Json, parent: Json) -> Json:
    """Build the record that keeps an id. It has no subtype, since an unknown one marks the transcript as incomplete."""
    payload = {"note": "convdoctor removed a record here."}
    return {**_envelope(removed, removed["uuid"], parent), "type": "system", "systemPayload": payload}


def _envelope(neighbour: Json, id: str, parent: Json) -> dict[str, Json]:
    return {"uuid": id, "parentUuid": parent, **{key: neighbour[key] for key in _COPIED_KEYS if key in neighbour}}
