"""A conversation as Autolith would send it after resuming."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from convdoctor.errors import UnreadableStore
from convdoctor.hostkit.host import version_of
from convdoctor.hosts.autolith.files import files_of, gap_before, installed_id
from convdoctor.hosts.autolith.items import Item
from convdoctor.hosts.autolith.loading import Loader
from convdoctor.hosts.autolith.records import unix_time
from convdoctor.hosts.autolith.sending import (
    Paired,
    as_chat,
    fold_namespaces,
    has_reply_after_long_name,
    item_type,
    with_sent_arguments,
)
from convdoctor.model.conversation import About, Behaviour, Conversation, Demand
from convdoctor.model.messages import Message
from convdoctor.options import Options
from convdoctor.stores.view import View

_READABLE_NAMES_FROM = (0, 45)
_RAW_ARGUMENTS_UP_TO = (0, 46, 0)
_WRITES_LATER_RECORDS = (0, 47)
_KEEPS_ORDER_FROM = (0, 59)
_BOUND_TO_FAMILY = ("reasoning", "compaction", "web_search_call")


def resumed(name: str, view: View, store: str, options: Options, had_later_records: bool) -> Conversation:
    """Its `host_state` says whether it has later records. A repair that rewrites the only one must not change that."""
    files, place = files_of(store), Path(os.path.abspath(store))
    if not files:
        raise UnreadableStore(store, "no longer holds a segment", "Run the command again.")
    filed_as = installed_id(store)
    images = place.parents[1] / "conversation-images" / filed_as if filed_as else None
    # Segments came with version 2 of the header. Before it, every file is replayed.
    unsegmented = re.search(rb"(?i)\(:CONVERSATION\s+:VERSION\s+1\s", view.file(files[-1]).read(0, 256))
    older, live = ([], files) if unsegmented else (files[:-1], files[-1:])
    loader = Loader(filed_as, images)
    loader.has_later_records = had_later_records
    for path in live:
        loader.load(view.file(path))

    version = version_of(options.host_version) or (_WRITES_LATER_RECORDS if loader.has_later_records else (0,))
    foreign = {m for m in loader.messages[: loader.family_since] if item_type(m) in _BOUND_TO_FAMILY}
    held = loader.precompaction.applied(loader.messages) if loader.precompaction else loader.messages
    paired = Paired(held)
    keeps_order = (loader.has_later_records or version >= _KEEPS_ORDER_FROM) and paired.is_complete and not paired.late
    items = [message for message in (held if keeps_order else paired.messages) if message not in foreign]
    native = "chat" if options.dialect in (None, "chat") else "responses"
    damage = loader.damage + paired.damage
    if options.dialect != "responses":
        readable = version >= _READABLE_NAMES_FROM or (not options.host_version and has_reply_after_long_name(items))
        damage += fold_namespaces(items, readable)

    def sent(messages: list[Message], objects_only: bool = False) -> list[Message]:
        messages = with_sent_arguments(messages, objects_only)
        if native == "chat":
            return list(as_chat(messages))
        return [message for message in messages if item_type(message) != "reasoning_content"]

    heals_arguments = version > _RAW_ARGUMENTS_UP_TO
    left_out = {*foreign, *paired.late}
    stored = [message for message in held if message not in left_out]
    is_healed = stored != items or (heals_arguments and with_sent_arguments(items, True) != items)
    demands: list[Demand] = ["unique-call-ids", "single-results"]
    if any(found.kind == "short-tool-names" for found in damage):
        demands.append("short-tool-names")
    conversation = Conversation(
        name,
        sent(items, heals_arguments),
        native,
        native,
        loader.model,
        unhealed=sent(stored) if is_healed else None,
        damage=damage,
        host_state=loader.has_later_records,
        about=About(
            compacted=loader.compacted,
            rejection=loader.rejection,
            last_worked=unix_time(loader.last_worked),
            updated=unix_time(loader.updated),
            host_version=options.host_version,
            project=loader.header.text("DIRECTORY") if loader.header else None,
            secondary=not filed_as and any(_is_subagent_folder(folder) for folder in place.parents),
        ),
        behaviour=Behaviour(demands=demands),
    )
    is_same_sender = not options.host_version and options.model in (None, loader.model)
    if loader.has_later_records and is_same_sender and not loader.rejection:
        conversation.behaviour.last_accepted_reply = _last_reply(
            conversation.messages, loader.messages[loader.model_since :]
        )
    if older:
        conversation.damage += [found for old, new in pairwise(files) for found in gap_before(view.file(old), new)]
    if options.unsent:
        earlier = Loader(filed_as, images)
        for path in older:
            earlier.load(view.file(path))
        kept = {message.slots for message in held}
        dropped = [message for message in loader.messages if message.slots not in kept]
        conversation.about.unsent = sent(
            [*earlier.replaced, *earlier.messages, *loader.replaced, *dropped, *paired.late]
        )
    return conversation


def _last_reply(sent: Sequence[Message], by_current_model: Sequence[Message]) -> Message | None:
    """The first message of the last response. What a checkpoint carried over answered another history."""
    stored = (slot for message in by_current_model if message.role == "assistant" for slot in message.slots)
    own = {slot for slot in stored if isinstance(slot.record, Item) and not slot.record.row and not slot.path}
    first = None
    for message in reversed(sent):
        if message.slots and message.slots[0] in own:
            first = message
        elif first:
            break
    return first


def _is_subagent_folder(folder: Path) -> bool:
    """Where child agents and traces keep their conversations."""
    return folder.name in ("tasks", "inferences") and (folder.parent / "conversations").is_dir()
