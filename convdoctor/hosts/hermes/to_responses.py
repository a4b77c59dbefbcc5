"""What Hermes's converter to the Responses API does: it replays the items that it kept of each reply."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.dialects import RESPONSES
from convdoctor.dialects.dialect import string
from convdoctor.hostkit.routes import Route
from convdoctor.hosts.hermes.routes import is_copilot
from convdoctor.hosts.hermes.rows import MESSAGE_ITEMS, REASONING_ITEMS, items_of
from convdoctor.model.changes import Change, Cut, Put, by_record
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Record, dig

_LONGEST_ID = 64


def for_responses(messages: Sequence[Message], route: Route, mends: bool = True) -> list[Message]:
    """Without `mends`, the ids and the reasoning that Hermes would leave out stay."""
    sent: list[Message] = []
    seen: set[str] = set()
    for message in messages:
        if message.role != "assistant":
            sent.append(message)
            continue
        replayed: set[Slot | None] = set()
        start = len(sent)
        for slot in message.slots:
            sent += _reasoning(slot, route, seen, mends)
            if said := list(_message_items(slot, route, mends)):
                sent += said
                replayed.add(slot)
        parts = [p for p in message.parts if p.kind != "text" or not (p.blank or p.slot in replayed)]
        if len(sent) > start and not replayed and not any(part.kind == "text" for part in parts):
            sent.append(Message("assistant", [Part("text", content="")], form="string"))
        if parts:
            sent.append(message.with_parts(parts))
    return sent


def _reasoning(row: Slot, route: Route, seen: set[str], mends: bool) -> Iterator[Message]:
    for index, value in items_of(row.record, REASONING_ITEMS):
        id, issuer = string(value.get("id")), value.get("_issuer_kind")
        if not value.get("encrypted_content") or (mends and (id in seen or _is_foreign(issuer, route))):
            continue
        seen.update([id] if id else ())
        item = RESPONSES.read(row.record, (REASONING_ITEMS, index))
        left_out = ("_issuer_kind", "id") if mends else ("_issuer_kind",)
        item.extra = {key: kept for key, kept in (item.extra or {}).items() if key not in left_out}
        yield item


def with_unsent_copies(changes: Sequence[Change], records: Sequence[Record]) -> list[Change]:
    """Add the removal of later reasoning with the id of an item that goes. Hermes would send that in its place."""
    cut = {(c.record, c.path) for c in changes if isinstance(c, Cut) and c.path[:-1] == (REASONING_ITEMS,)}
    ids = {string(dig(record.value, (*path, "id"))) for record, path in cut} - {""}
    copies = [
        Cut(record, (REASONING_ITEMS, index))
        for record in (records if ids else ())
        for index, item in items_of(record, REASONING_ITEMS)
        if string(item.get("id")) in ids and (record, (REASONING_ITEMS, index)) not in cut
    ]
    return [*changes, *copies]


def with_copied_content(changes: Sequence[Change]) -> list[Change]:
    """Add the removal of a row's content when its last message item goes. Hermes would send that in its place."""
    added: list[Change] = []
    for record, (tree, _, _) in by_record(changes).items():
        if MESSAGE_ITEMS in tree.below and not tree.cut and not (left := tree.apply(record.value)).get(MESSAGE_ITEMS):
            has_more = left.get("tool_calls") or left.get(REASONING_ITEMS)
            added.append(Put(record, ("content",), "") if has_more else Cut(record, ()))
    return [*changes, *added]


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


def _message_items(row: Slot, route: Route, mends: bool) -> Iterator[Message]:
    """These are sent in place of the row's content."""
    for index, value in items_of(row.record, MESSAGE_ITEMS):
        if (value.get("type"), value.get("role")) != ("message", "assistant"):
            continue
        item = RESPONSES.read(row.record, (MESSAGE_ITEMS, index))
        if item.form != "list" or not (texts := item.of("text")):
            continue
        keys = {"type": "message", "status": value.get("status") or "completed"}
        id = string(value.get("id")).strip()
        if id and not (mends and (is_copilot(route) or len(id) > _LONGEST_ID)):
            keys["id"] = id
        if value.get("phase"):
            keys["phase"] = value["phase"]
        item.parts, item.extra = texts, keys
        yield item
