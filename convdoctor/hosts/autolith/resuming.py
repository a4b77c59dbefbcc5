"""Building the conversation that Autolith would send after resuming."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from convdoctor.errors import UnreadableStore
from convdoctor.hostkit.host import Host, check_mostly_readable
from convdoctor.hostkit.recorded import rejection_of
from convdoctor.hostkit.routes import Route, Speaks, choose_route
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
from convdoctor.hosts.autolith.versions import Version
from convdoctor.model.conversation import About, Behaviour, Conversation, Damage, Demand
from convdoctor.model.messages import Message
from convdoctor.options import Options
from convdoctor.stores.inputs import depends_on
from convdoctor.stores.view import View

SPEAKS = Speaks(("chat", "responses", "anthropic"))

_BOUND_TO_MODEL_FAMILY = ("reasoning", "compaction", "web_search_call")
_UNSEGMENTED_HEADER = rb"(?i)\(:CONVERSATION\s+:VERSION\s+1\s"


class _Items(NamedTuple):
    """The items of a conversation at the stages between loading and sending."""

    in_memory: list[Message]
    """What the host holds once it has applied the last `:PRECOMPACTION` record."""
    paired: Paired
    unhealed: list[Message]
    """Those in memory, without the ones that are left out although they are no fault."""
    healed: list[Message]


def resumed(name: str, view: View, host: Host[bool], had_later_records: bool) -> Conversation:
    """Read a conversation. Its `host_state` says whether it has records that only later releases write.

    Pass that back as `had_later_records`, so that a repair which rewrites the only such record keeps the version.
    """
    store = host.store
    options = host.options
    files = files_of(store)
    if not files:
        raise UnreadableStore(store, "no longer holds a segment", "Run the command again.")
    # Segments came with version 2 of the header. Before that, every file is replayed.
    is_unsegmented = re.search(_UNSEGMENTED_HEADER, view.file(files[-1]).read(0, 256))
    older_files = [] if is_unsegmented else files[:-1]
    loader = _loaded(view, store, files[len(older_files) :])
    check_mostly_readable(host, unreadable=loader.lost_records, readable=max(loader.records_read, 1))
    version = Version.of(options.host_version, had_later_records or loader.has_later_records)
    route = choose_route(SPEAKS, Route("", loader.model or "", "chat"), options)
    items = _heal(loader, version)

    damage = loader.damage + items.paired.damage
    if route.dialect != "responses":
        damage += fold_namespaces(items.healed, _has_readable_names(items.healed, version, options))
    if older_files:
        damage += _gaps_between(view, files)

    sent = _with_arguments_of(version, items.healed)
    conversation = Conversation(
        name,
        _on_wire(sent, route),
        route.dialect,
        grouped_as_dialect="chat" if route.dialect == "chat" else "responses",
        model=route.model or None,
        damage=damage,
        host_state=version.has_later_records,
        about=_about(loader, store, options),
        behaviour=Behaviour(demands=_demands(damage)),
    )
    if items.unhealed != items.healed or (version.does("replaces-bad-arguments") and sent != items.healed):
        conversation.unhealed = _on_wire(with_sent_arguments(items.unhealed, objects_only=False), route)
    is_same_sender = not options.host_version and conversation.model == loader.model
    if version.has_later_records and is_same_sender and not loader.failures:
        by_current_model = loader.messages[loader.model_since :]
        conversation.behaviour.last_accepted_reply = _last_reply(conversation.messages, by_current_model)
    if options.unsent:
        unsent = _unsent(_loaded(view, store, older_files), loader, items)
        conversation.about.unsent = _on_wire(with_sent_arguments(unsent, objects_only=False), route)
    return conversation


def _loaded(view: View, store: str, files: Sequence[str]) -> Loader:
    filed_as = installed_id(store)
    images = Path(os.path.abspath(store)).parents[1] / "conversation-images" / filed_as if filed_as else None
    loader = Loader(filed_as, images)
    for path in files:
        loader.load(view.file(path))
    return loader


def _heal(loader: Loader, version: Version) -> _Items:
    in_memory = loader.precompaction.applied(loader.messages) if loader.precompaction else loader.messages
    paired = Paired(in_memory)
    keeps_order = version.does("keeps-stored-order") and paired.is_complete and not paired.late
    ordered = paired.messages if version.does("pairs-outputs") and not keeps_order else in_memory
    foreign = _items_of_other_model_family(loader) if version.does("drops-foreign-reasoning") else set()
    return _Items(
        in_memory,
        paired,
        unhealed=_without(in_memory, {*foreign, *paired.late}),
        healed=_without(ordered, foreign),
    )


def _items_of_other_model_family(loader: Loader) -> set[Message]:
    earlier = loader.messages[: loader.family_since]
    return {message for message in earlier if item_type(message) in _BOUND_TO_MODEL_FAMILY}


def _without(messages: list[Message], unwanted: set[Message]) -> list[Message]:
    return [message for message in messages if message not in unwanted] if unwanted else messages


def _has_readable_names(items: Sequence[Message], version: Version, options: Options) -> bool:
    return version.does("writes-readable-names") or (not options.host_version and has_reply_after_long_name(items))


def _with_arguments_of(version: Version, items: list[Message]) -> list[Message]:
    """Return the items with the arguments that this version sends."""
    if version.does("replaces-bad-arguments"):
        return with_sent_arguments(items, objects_only=True)
    if version.does("fills-absent-arguments"):
        return with_sent_arguments(items, objects_only=False)
    return items


def _on_wire(items: list[Message], route: Route) -> list[Message]:
    """Convert items to Chat Completions messages. For any other dialect they stay items, which convdoctor regroups."""
    if route.dialect == "chat":
        return list(as_chat(items))
    return [message for message in items if item_type(message) != "reasoning_content"]


def _gaps_between(view: View, files: Sequence[str]) -> list[Damage]:
    return [damage for earlier, later in pairwise(files) for damage in gap_before(view.file(earlier), later)]


def _demands(damage: Sequence[Damage]) -> list[Demand]:
    demands: list[Demand] = ["unique-call-ids", "single-results"]
    if any(each.kind == "short-tool-names" for each in damage):
        demands.append("short-tool-names")
    return demands


def _about(loader: Loader, store: str, options: Options) -> About:
    folders = Path(os.path.abspath(store)).parents
    return About(
        compacted=loader.compacted,
        rejection=rejection_of(loader.failures),
        last_worked=unix_time(loader.last_worked),
        updated=unix_time(loader.updated),
        host_version=options.host_version,
        project=loader.header.text("DIRECTORY") if loader.header else None,
        secondary=not loader.expected_id and any(map(_is_subagent_folder, folders)),
    )


def _is_subagent_folder(folder: Path) -> bool:
    """Tell whether child agents or traces keep their conversations in this folder."""
    if folder.name not in ("tasks", "inferences"):
        return False
    depends_on(folder.parent)
    return (folder.parent / "conversations").is_dir()


def _last_reply(sent: Sequence[Message], by_current_model: Sequence[Message]) -> Message | None:
    """Return the first message of the last response.

    An item that a checkpoint carried over does not count, because it answered another history.
    """
    stored = (slot for message in by_current_model if message.role == "assistant" for slot in message.slots)
    own = {slot for slot in stored if isinstance(slot.record, Item) and not slot.record.row and not slot.path}
    first = None
    for message in reversed(sent):
        if message.slots and message.slots[0] in own:
            first = message
        elif first:
            break
    return first


def _unsent(older: Loader, newest: Loader, items: _Items) -> list[Message]:
    kept = {message.slots for message in items.in_memory}
    precompacted = [message for message in newest.messages if message.slots not in kept]
    return [*older.replaced, *older.messages, *newest.replaced, *precompacted, *items.paired.late]
