"""Changes events, together with those that repeat their call ids. Gaps in the `parentId` links do no harm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.hostkit.json_log import plain_patches
from convdoctor.hosts.copilot_cli.schema import new_id
from convdoctor.hosts.copilot_cli.session import Session
from convdoctor.model.changes import BytePatch, Change, ChangeTree, Cut, Moved, Put, Spawn, by_record
from convdoctor.model.messages import Part


def patches_for(session: Session, changes: Sequence[Change]) -> list[BytePatch]:
    requested = [
        _as_event(change, number) if isinstance(change, Spawn) else change for number, change in enumerate(changes)
    ]
    note = "repeats the id of a call that was changed or removed"
    of_companions = plain_patches(list(_changes_of_companions(session, changes)))
    return plain_patches(requested) + [patch._replace(note=note) for patch in of_companions]


def _as_event(spawn: Spawn, number: int) -> Spawn:
    """Give a new message the ids and the time that every event needs."""
    if isinstance(spawn.value, Moved):
        return spawn
    neighbour = spawn.record.value
    id = new_id(neighbour.get("id"), number, spawn.value)
    parent = neighbour.get("parentId" if spawn.before else "id")
    event = {**spawn.value, "id": id, "timestamp": neighbour.get("timestamp"), "parentId": parent}
    if event["type"] == "assistant.message":
        event["data"] = {"messageId": new_id(id), **event["data"]}
    return spawn._replace(value=event)


def _changes_of_companions(session: Session, changes: Sequence[Change]) -> Iterator[Change]:
    """Remove the companions of each part that is removed, and give those of a renamed part its new id."""
    changed = by_record(changes)
    for part, companions in session.companions.items():
        if not part.slot or part.slot.record not in changed:
            continue
        tree = changed[part.slot.record].tree
        id = tree.at(part.path + part.fields["id"])
        for event in companions:
            if event in changed:
                continue
            if _is_removed(part, tree):
                yield Cut(event, ())
            elif id.replaced:
                yield Put(event, ("data", "toolCallId"), id.value)


def _is_removed(part: Part, tree: ChangeTree) -> bool:
    becomes_text = part.kind == "result" and tree.at(("type",)).replaced
    return tree.cut or tree.at(part.path).cut or becomes_text
