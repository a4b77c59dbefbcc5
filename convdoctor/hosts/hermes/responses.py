"""Hermes on the Responses API, where it sends back the items that it stored with each reply.

Until `to_wire`, each item is a placeholder part of its reply. The placeholder's slot says where the item is stored,
and its id is the one that will be sent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.dialects import RESPONSES
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.healing import map_parts, with_id
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hosts.hermes.routes import is_copilot
from convdoctor.hosts.hermes.rows import MESSAGE_ITEMS, REASONING_ITEMS, items_of
from convdoctor.model.changes import Change, Cut, Put, by_record
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Record, dig

_LONGEST_ID = 64


def item_placeholders(record: Record) -> Iterator[Part]:
    for index, item in items_of(record, REASONING_ITEMS):
        if item.get("encrypted_content"):
            slot = Slot(record, (REASONING_ITEMS, index), RESPONSES)
            yield Part("opaque", slot, id=string(item.get("id")))
    for index, item in items_of(record, MESSAGE_ITEMS):
        if (item.get("type"), item.get("role")) == ("message", "assistant"):
            slot = Slot(record, (MESSAGE_ITEMS, index), RESPONSES)
            yield Part("opaque", slot, id=string(item.get("id")).strip())


def _is_item(part: Part, column: str) -> bool:
    return part.slot is not None and part.slot.path[:1] == (column,)


def drop_foreign_reasoning(messages: list[Message], transcript: Transcript) -> list[Message]:
    if transcript.route.dialect != "responses":
        return messages

    def unless_foreign(part: Part) -> Part | None:
        is_foreign = _is_item(part, REASONING_ITEMS) and _is_foreign(part.raw.get("_issuer_kind"), transcript.route)
        return None if is_foreign else part

    return map_parts(messages, unless_foreign)


def _is_foreign(issuer: object, route: Route) -> bool:
    """Hermes stamps reasoning with the service that made it, and sends it to no other."""
    if route.provider in ("xai", "xai-oauth") or route.server == "api.x.ai":
        own = "xai_responses"
    elif is_copilot(route):
        own = "github_responses"
    elif route.provider == "openai-codex" or route.server == "chatgpt.com":
        own = "codex_backend"
    else:
        own = "other" if issuer == "other" else f"other:{route.url}"
    return isinstance(issuer, str) and own != "other:" and issuer.rstrip("/") != own.rstrip("/")


def drop_repeated_reasoning(messages: list[Message], dialect: str) -> list[Message]:
    seen: set[str] = set()

    def unless_repeated(part: Part) -> Part | None:
        if not part.id or not _is_item(part, REASONING_ITEMS):
            return part
        if part.id in seen:
            return None
        seen.add(part.id)
        return part

    return map_parts(messages, unless_repeated)


def drop_item_ids(messages: list[Message], transcript: Transcript) -> list[Message]:
    """Drop the ids of reasoning items, and those of message items if they are too long or go to Copilot."""
    if transcript.route.dialect != "responses":
        return messages
    longest = 0 if is_copilot(transcript.route) else _LONGEST_ID

    def cleared(part: Part) -> Part:
        if _is_item(part, REASONING_ITEMS) or (_is_item(part, MESSAGE_ITEMS) and len(part.id) > longest):
            return with_id(part, "")
        return part

    return map_parts(messages, cleared)


def with_items(messages: Sequence[Message]) -> list[Message]:
    """Replace the placeholders with their items."""
    sent: list[Message] = []
    for message in messages:
        sent += _reply_items(message) if message.role == "assistant" else [message]
    return sent


def _reply_items(reply: Message) -> list[Message]:
    items: list[Message] = []
    replaced: set[Record] = set()  # A row's message items are sent in place of its content.
    rest: list[Part] = []
    for part in reply.parts:
        if part.slot is None:
            rest.append(part)
        elif _is_item(part, REASONING_ITEMS):
            items.append(_reasoning_item(part.slot, part.id))
        elif _is_item(part, MESSAGE_ITEMS):
            if item := _message_item(part.slot, part.id):
                items.append(item)
                replaced.add(part.slot.record)
        elif part.kind != "text" or not (part.blank or part.slot.record in replaced):
            rest.append(part)
    if items and not replaced and not any(part.kind == "text" for part in rest):
        items.append(Message("assistant", [Part("text", content="")], form="string"))
    return [*items, reply.with_parts(rest)] if rest else items


def _reasoning_item(slot: Slot, id: str) -> Message:
    item = RESPONSES.read(slot.record, slot.path)
    left_out = ("_issuer_kind",) if id else ("_issuer_kind", "id")
    item.extra = {key: value for key, value in (item.extra or {}).items() if key not in left_out}
    return item


def _message_item(slot: Slot, id: str) -> Message | None:
    item = RESPONSES.read(slot.record, slot.path)
    if item.form != "list" or not item.of("text"):
        return None
    keys = {
        "type": "message",
        "status": slot.value.get("status") or "completed",
        "id": id,
        "phase": slot.value.get("phase"),
    }
    item.parts = item.of("text")
    item.extra = {key: value for key, value in keys.items() if value}
    return item


def with_unsent_copies(changes: Sequence[Change], records: Sequence[Record]) -> list[Change]:
    """Also remove the reasoning items that share an id with a removed one, since Hermes would send those instead."""
    cut = {(c.record, c.path) for c in changes if isinstance(c, Cut) and c.path[:-1] == (REASONING_ITEMS,)}
    ids = {string(dig(record.value, (*path, "id"))) for record, path in cut} - {""}
    if not ids:
        return list(changes)
    copies = [
        Cut(record, (REASONING_ITEMS, index))
        for record in records
        for index, item in items_of(record, REASONING_ITEMS)
        if string(item.get("id")) in ids and (record, (REASONING_ITEMS, index)) not in cut
    ]
    return [*changes, *copies]


def with_copied_content(changes: Sequence[Change]) -> list[Change]:
    """Also remove a row's content when its last message item is removed, since Hermes would send that instead."""
    added: list[Change] = []
    for record, (tree, _, _) in by_record(changes).items():
        if MESSAGE_ITEMS in tree.below and not tree.cut and not (left := tree.apply(record.value)).get(MESSAGE_ITEMS):
            has_more = left.get("tool_calls") or left.get(REASONING_ITEMS)
            added.append(Put(record, ("content",), "") if has_more else Cut(record, ()))
    return [*changes, *added]
