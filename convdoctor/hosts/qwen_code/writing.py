"""Changing records so that the chain stays whole.

A removed record leaves its id on a marker that is not sent. A running Qwen Code links its next record to the last id,
or after its own /rewind to an earlier one, and the next resume would lose all history before an id that is missing.
"""

from __future__ import annotations

from collections.abc import Sequence
from uuid import NAMESPACE_OID, uuid5

from convdoctor.errors import Declined
from convdoctor.hosts.qwen_code.chain import Chain
from convdoctor.model.changes import BytePatch, Change, ChangeTree, Put, RecordChanges, by_record, resolve
from convdoctor.model.records import Json, Record, dig
from convdoctor.stores.spans import LineRecord

_ENVELOPE = ("sessionId", "timestamp", "cwd", "version", "isSidechain")


def patches_for(chain: Chain, changes: Sequence[Change]) -> list[BytePatch]:
    asked = by_record([*changes, *filter(None, map(_shown_id, changes))])
    parents = _new_parents(chain, asked)
    changed = dict(asked)
    for record, parent in parents.items():
        if record in asked and asked[record].tree.cut:
            changed[record] = RecordChanges(ChangeTree(), asked[record].before, [])
            changed[record].tree.take(Put(record, (), _marker(record.value, parent)))
        elif parent != record.value["parentUuid"]:
            entry = changed.setdefault(record, RecordChanges(ChangeTree(), [], []))
            entry.tree.take(Put(record, ("parentUuid",), parent))
    note = "is linked to a record that was added"
    return [
        record.patch(entry)._replace(note="" if record in asked else note)
        for record, entry in changed.items()
        if isinstance(record, LineRecord)
    ]


def _shown_id(change: Change) -> Put | None:
    """The interface finds a result's call by `toolCallResult.callId`."""
    if not isinstance(change, Put) or change.path[-2:] != ("functionResponse", "id"):
        return None
    value = change.record.value
    same = "toolCallResult" in value and dig(value, ("toolCallResult", "callId")) == dig(value, change.path)
    return Put(change.record, ("toolCallResult", "callId"), change.value) if same else None


def _new_parents(chain: Chain, changed: dict[Record, RecordChanges]) -> dict[Record, Json]:
    """Each record's parent after the changes. The messages that they add become records, in place."""
    parents: dict[Record, Json] = {}
    tip = chain.by_id[chain.path[0]][0].value["parentUuid"] if chain.path else None
    for id in chain.path:
        record, *pieces = chain.by_id[id]
        entries = [changed[each] for each in (record, *pieces) if each in changed]
        if pieces and any(entry.tree.cut or entry.before or entry.after for entry in entries):
            raise Declined("this message is stored in several records")
        tree, before, after = entries[0] if entries else (None, [], [])
        if tree and tree.cut:  # the marker goes last, so that a record linked to it follows what was added
            before += after
            after.clear()
        parents[record] = _make_records(before, record.value, tip, chain)
        tip = _make_records(after, record.value, id, chain)
    return parents


def _make_records(messages: list[Json], neighbour: Json, tip: Json, chain: Chain) -> Json:
    """Returns the id of the last."""
    for index, message in enumerate(messages):
        value, id = resolve(message), str(uuid5(NAMESPACE_OID, ascii([neighbour["uuid"], tip])))
        while id in chain.by_id:
            id = str(uuid5(NAMESPACE_OID, id))
        is_result = any(dig(part, ("functionResponse",)) for part in value["parts"])
        kind = "assistant" if value.get("role") == "model" else "tool_result" if is_result else "user"
        messages[index], tip = {**_envelope(neighbour, id, tip), "type": kind, "message": message}, id
    return tip


def _marker(removed: Json, parent: Json) -> Json:
    """Build the record that keeps an id. It has no subtype, since an unknown one marks the transcript as incomplete."""
    payload = {"note": "convdoctor removed a record here."}
    return {**_envelope(removed, removed["uuid"], parent), "type": "system", "systemPayload": payload}


def _envelope(neighbour: Json, id: str, parent: Json) -> dict[str, Json]:
    return {"uuid": id, "parentUuid": parent, **{key: neighbour[key] for key in _ENVELOPE if key in neighbour}}
