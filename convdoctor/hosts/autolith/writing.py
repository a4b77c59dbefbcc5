"""Turning changes to items into patches. An edit replaces one literal, and a removal leaves a tombstone."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.errors import Declined
from convdoctor.hosts.autolith.items import BuiltItem, DerivedItem, Item, decode_wire
from convdoctor.hosts.autolith.records import IRREPLACEABLE, Parsed, item_record, parse, tombstone
from convdoctor.model.changes import BytePatch, Change, ChangeTree, RecordChanges, by_record, resolve
from convdoctor.model.records import Json
from convdoctor.syntax import sexp
from convdoctor.syntax.jsonspans import JsonText
from convdoctor.syntax.jsontext import dumps
from convdoctor.syntax.sexp_edit import literal


def patches_for(changes: Sequence[Change]) -> list[BytePatch]:
    by_place: dict[tuple[str, int], list[tuple[Item, RecordChanges]]] = {}
    for item, entry in by_record(changes).items():
        assert isinstance(item, Item)
        if isinstance(item, DerivedItem):
            raise Declined("the record is damaged, or its image files cannot be found")
        by_place.setdefault((item.source.address, item.start), []).append((item, entry))
    patches = []
    for (address, start), changed in by_place.items():
        record = stored = changed[0][0].parsed()
        # Start with the last row, so that removing one does not shift the rows that are still to be changed.
        for item, entry in sorted(changed, key=lambda pair: pair[0].row or ("", 0), reverse=True):
            record = _changed(record, item, entry)
        patches.append(BytePatch(address, start, stored.raw, record.raw))
    return patches


def _changed(record: Parsed, item: Item, changes: RecordChanges) -> Parsed:
    tree = changes.tree
    added = changes.before + changes.after
    if len(added) > tree.cut:
        raise Declined("a new record would change the sequence numbers of all later ones")
    if not added and tree.cut:
        return without_item(record, item)
    if added or tree.replaced:
        value = resolve(added[0] if added else tree.value)
        return with_wire(record, item, dumps(value).decode()) if item.row else rewritten(record, value)
    if not isinstance(item, BuiltItem):
        record = with_wire(record, item, _edited(sexp.text_of(item.literal_in(record)) or "", tree))
    elif set(tree.below) != {"call_id"}:
        return rewritten(record, tree.apply(item.value))
    return record if item.row else _with_plain_keys(record, item.value, tree)


def _edited(wire: str, tree: ChangeTree) -> str:
    end = decode_wire(wire).end
    return JsonText(wire[:end].encode()).rewritten(tree).decode() + wire[end:]


def _with_plain_keys(record: Parsed, value: Json, tree: ChangeTree) -> Parsed:
    """Update `:CALL-ID` too. The host's display pairs by it, and so does the request for a result with images."""
    if "call_id" in tree.below and "CALL-ID" in record.fields:
        return record.with_value("CALL-ID", literal(tree.apply(value)["call_id"]))
    return record


def with_wire(record: Parsed, item: Item, wire: str) -> Parsed:
    node = item.literal_in(record)
    assert node
    return record.with_node(node, literal(wire))


def without_item(record: Parsed, item: Item) -> Parsed:
    if item.row:
        return record.with_node(record.items(item.row[0])[item.row[1]], b"")
    _check_replaceable(record)
    return parse(tombstone(record.integer("SEQ"), record.integer("TIME"), record.kind))


def rewritten(record: Parsed, value: Json) -> Parsed:
    """Write a record for another item, with this record's number and time."""
    _check_replaceable(record)
    new = parse(item_record(value, record.integer("SEQ"), record.integer("TIME")))
    tool = record.text("TOOL")
    return new.with_value("TOOL", literal(tool)) if tool and "TOOL" in new.fields else new


def _check_replaceable(record: Parsed) -> None:
    if record.kind in IRREPLACEABLE:
        raise Declined(f"the segment needs its :{record.kind} record")
