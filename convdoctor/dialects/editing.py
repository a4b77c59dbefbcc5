"""Translating edits of a conversation into changes of its records, through the shapes that they are stored in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from convdoctor.dialects.shape import add_message, is_lone_block, remove_message, shape_of
from convdoctor.errors import Declined
from convdoctor.model.changes import Add, Change, ChangeTree, Cut, Moved, Put, by_record
from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import (
    REMOVE,
    Answer,
    AsText,
    Drop,
    Edit,
    Insert,
    Mend,
    Move,
    Set,
    SetKey,
    SetOption,
    subjects,
)
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json


def changes_for(conversation: Conversation, edits: Sequence[Edit]) -> list[Change]:
    """Translate edits into changes of records. Raises `Declined` if a shape cannot take one of them."""
    media: dict[Part, list[Part]] = {edit.part: [] for edit in edits if isinstance(edit, AsText)}
    others = []
    for edit in _calls_joined(edits):
        if isinstance(edit, Move) and edit.anchor in media and edit.part in edit.anchor.children:
            media[edit.anchor].append(edit.part)
        else:
            others.append(edit)
    changes: list[Change] = []
    for edit in others:
        if isinstance(edit, AsText) and media[edit.part]:
            changes += _as_text_with_media(edit, media[edit.part])
        else:
            changes += _changes(conversation, edit)
    return changes


def _as_text_with_media(edit: AsText, media: list[Part]) -> list[Change]:
    """Replace a result with its text and the media that it held."""
    slot = _slot(edit.part)
    moved = [Moved(_slot(part).record, _slot(part).path + part.path) for part in media]
    return shape_of(slot).as_blocks(slot, edit.part, [shape_of(slot).text_block(edit.text, "user"), *moved])


def tidying(edits: Iterable[Edit], changes: Sequence[Change]) -> list[Change]:
    """Return further changes for the messages that `changes` take parts from, such as removing one left empty."""
    slots = {
        part.slot: None
        for edit in edits
        if not isinstance(edit, Set | SetKey)
        for part in subjects(edit)
        if isinstance(part, Part) and part.slot and part.path
    }
    trees = {record: entry.tree for record, entry in by_record(changes).items()}
    further: list[Change] = []
    for slot in slots:
        root = trees.get(slot.record, ChangeTree())
        tree = root.at(slot.path)
        if tree.edited and not (tree.cut or root.cut):
            further += shape_of(slot).tidy(slot, tree.apply(slot.value))
    return further


def _calls_joined(edits: Sequence[Edit]) -> list[Edit]:
    """Join several calls of one message into one text, since some shapes have only a single string to hold it."""
    joined: list[Edit] = []
    first: dict[Slot, tuple[int, Part, list[str]]] = {}
    for edit in edits:
        if isinstance(edit, AsText) and edit.part.slot and shape_of(edit.part.slot).shared_text(edit.part):
            index, _, texts = first.setdefault(edit.part.slot, (len(joined), edit.part, []))
            texts.append(edit.text)
            edit = edit if index == len(joined) else Drop(edit.part)
        joined.append(edit)
    for index, call, texts in first.values():
        joined[index] = AsText(call, "\n".join(texts))
    return joined


def _changes(conversation: Conversation, edit: Edit) -> Sequence[Change]:
    match edit:
        case Set(part, field, value):
            slot = _slot(part)
            return shape_of(slot).set(slot, part, field, value)
        case SetKey(target, key, value):
            slot = _slot(target)
            return shape_of(slot).set_key(slot, target.path if isinstance(target, Part) else (), key, value)
        case SetOption():
            return _set_option(conversation, edit)
        case Drop(target):
            return _drop(target)
        case AsText(part, text):
            slot = _slot(part)
            return shape_of(slot).as_text(slot, part, _role(conversation, part), text)
        case Move():
            return _move(conversation, edit)
        case Insert():
            return _insert(edit)
        case Answer():
            return _answer(edit)
        case Mend():
            return edit.changes


def _slot(target: Part | Message, last: bool = False) -> Slot:
    slots = target.slots if isinstance(target, Message) else (target.slot,)
    slot = slots[-1 if last else 0] if slots else None
    if slot is None:
        raise Declined("the host makes this up while sending; no record holds it")
    return slot


def _role(conversation: Conversation, part: Part) -> str:
    if part.kind == "result":
        return "user"
    if part.kind == "call" and conversation.position(part) is None:
        return "assistant"
    if conversation.position(part) is not None:
        return conversation.message_of(part).role
    slot = _slot(part)
    return slot.shape.decode(slot.value, slot).role


def _set_option(conversation: Conversation, edit: SetOption) -> list[Change]:
    if conversation.settings_at is None:
        raise Declined("the store does not hold the request's settings")
    record, path = conversation.settings_at
    return [Cut(record, (*path, edit.key)) if edit.value is REMOVE else Put(record, (*path, edit.key), edit.value)]


def _drop(target: Part | Message) -> list[Change]:
    if isinstance(target, Part):
        slot = _slot(target)
        return shape_of(slot).drop(slot, target)
    _slot(target)
    # A stored message that is sent as several keeps the parts that belong to the others.
    changes: list[Change] = []
    by_slot: dict[Slot | None, list[Part]] = {}
    for part in target.parts:
        by_slot.setdefault(part.slot, []).append(part)
    for slot in target.slots:
        held = by_slot.get(slot, [])
        stored = [part for part in slot.shape.decode(slot.value, slot).parts if part.kind != "reasoning"]
        # Reasoning that is sent as an item of its own does not stand for the rest of its message.
        if sum(part.kind != "reasoning" for part in held) >= len(stored):
            changes.append(remove_message(slot))
        else:
            changes += [change for part in held for change in _drop(part)]
    return changes


def _extract(part: Part, role: str) -> tuple[Json, list[Change]]:
    """Return a part as a value to put elsewhere, and the changes that take it from where it is."""
    slot = _slot(part)
    bare_text = bool(part.path) and not isinstance(part.path[-1], int) and not is_lone_block(part)
    value = shape_of(slot).text_block(part.text, role) if bare_text else Moved(slot.record, slot.path + part.path)
    return value, shape_of(slot).drop(slot, part)


def _insert_beside(anchor: Part, value: Json, before: bool) -> Change:
    slot = _slot(anchor)
    if not anchor.path:
        return add_message(slot, value, before)
    if not isinstance(index := anchor.path[-1], int):
        raise Declined("that message holds a single string or object, not a list of blocks")
    return Add(slot.record, (*slot.path, *anchor.path[:-1], index + (not before)), value)


def _move(conversation: Conversation, edit: Move) -> list[Change]:
    if bool(edit.part.path) != bool(edit.anchor.path):
        raise Declined("a block and a whole message cannot change places in this format")
    value, removal = _extract(edit.part, _role(conversation, edit.part))
    return [*removal, _insert_beside(edit.anchor, value, edit.before)]


def _insert(edit: Insert) -> list[Change]:
    slot = _slot(edit.anchor, last=not edit.before)
    shape, changes = shape_of(slot), []
    parts = [item if isinstance(item, Part) else None for item in edit.items]
    if not any(parts):
        text = "\n\n".join(item for item in edit.items if isinstance(item, str))
        return [add_message(slot, shape.text_message(edit.role, text), edit.before)]
    blocks = []
    for item in edit.items:
        block, removal = (shape.text_block(item, edit.role), []) if isinstance(item, str) else _extract(item, edit.role)
        blocks.append(block)
        changes += removal
    whole_messages = all(part is not None and not part.path for part in parts)
    values = blocks if whole_messages else [shape.message_with(edit.role, parts, blocks)]
    return changes + [add_message(slot, value, edit.before) for value in values]


def _answer(edit: Answer) -> list[Change]:
    slot = _slot(edit.after, last=True)
    shape = shape_of(slot)
    values = []
    changes = []
    for call, result in edit.results:
        value, removal = (shape.new_result(call, result), []) if isinstance(result, str) else _extract(result, "user")
        values.append(value)
        changes += removal
    if not shape.results_are_blocks:
        return changes + [add_message(slot, value) for value in values]
    if isinstance(edit.after, Part):
        return changes + [_insert_beside(edit.after, value, before=False) for value in values]
    follower = edit.follower
    if (
        follower
        and follower.role == "user"
        and follower.slots
        and (shape.results_share_message or follower.of("result"))
    ):
        return changes + shape_of(follower.slots[0]).prepend(follower.slots[0], "user", values)
    return [*changes, add_message(slot, shape.new_message("user", values))]
