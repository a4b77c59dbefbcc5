"""Conversations as their host will send them: in the dialect it speaks, cut to its window."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from convdoctor.dialects import DIALECTS
from convdoctor.errors import DESCRIBE_THE_LAYOUT, HEAL_ON_THE_WIRE, NotUnderstood, UnrecognisedStore, UsageError
from convdoctor.hostkit.host import Host
from convdoctor.model.conversation import Conversation
from convdoctor.model.model_names import target_for
from convdoctor.model.pairing import pair
from convdoctor.model.times import moment
from convdoctor.model.tools import read_tools
from convdoctor.model.window import cut_index, preamble_length
from convdoctor.options import Options
from convdoctor.reading.activity import Activity
from convdoctor.reading.choices import check_options
from convdoctor.reading.discovery import Search, Store, find_stores
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.support.parallel import CONVERSATIONS_READ


def conversations(view: View, host: Host, only: Collection[str] | None = None) -> Iterator[Conversation]:
    activity, since = Activity(view, host), host.options.since
    if since and only is None and not host.tables and (saved := moment(activity.modified)) and saved < since:
        return
    for conversation in _read(view, host, only):
        CONVERSATIONS_READ.add()
        if since and only is None and (last := activity.last_change(conversation)) and last < since:
            continue
        prepare(conversation, host.options)
        conversation.behaviour.read_only = host.read_only
        conversation.is_running = activity.test_for(conversation)
        yield conversation


def _read(view: View, host: Host, only: Collection[str] | None) -> Iterator[Conversation]:
    try:
        yield from host.read(view, only)
    except NotUnderstood as refusal:
        if host.guesses_layout:
            refusal.next_step = refusal.next_step.replace(HEAL_ON_THE_WIRE, DESCRIBE_THE_LAYOUT)
        raise


def prepare(conversation: Conversation, options: Options) -> None:
    """Apply the options, and bring the messages into the form in which they are sent."""
    if options.dialect in DIALECTS and options.dialect != conversation.dialect:
        conversation.dialect = options.dialect
        conversation.settings = {}
        conversation.settings_at = None
    if conversation.grouped_as_dialect != conversation.dialect:
        _rearrange(conversation)
    conversation.model = options.model or conversation.model
    conversation.target = target_for(
        options.provider or conversation.provider, conversation.model, conversation.dialect
    )
    if options.tools is not None:
        conversation.tools = read_tools(options.tools)
    conversation.window = options.window or conversation.window
    if conversation.window:
        _cut(conversation, conversation.window)


def _rearrange(conversation: Conversation) -> None:
    dialect, messages = DIALECTS[conversation.dialect], conversation.messages
    start = preamble_length(messages)
    system = dialect.system_settings("\n\n".join(message.text for message in messages[:start])) if start else None
    if system:
        conversation.settings = {**conversation.settings, **system}
    conversation.messages = dialect.arrange(messages[start:] if system else messages)
    if unhealed := conversation.unhealed:
        conversation.unhealed = dialect.arrange(unhealed[preamble_length(unhealed) :] if system else unhealed)
    conversation.grouped_as_dialect = conversation.dialect
    if (reply := conversation.behaviour.last_accepted_reply) and reply.slots:
        same = (message for message in conversation.messages if reply.slots[0] in message.slots)
        conversation.behaviour.last_accepted_reply = next(same, None)


def _cut(conversation: Conversation, window: int) -> None:
    whole = conversation.whole = conversation.messages
    kept = whole[: preamble_length(whole)] + whole[cut_index(whole, window - 1) :]
    if conversation.behaviour.window_cut == "mended":
        from convdoctor.hostkit.healing import without

        kept = without(kept, pair(kept, conversation.dialect).orphans)
    conversation.messages = kept


class Chosen(NamedTuple):
    store: Store
    conversation: Conversation


def one_conversation(view: View, name: str, options: Options) -> Chosen:
    """Choose the conversation for a command that takes only one. A main one is preferred to subagents and forks."""
    check_options(options)
    if len(options.conversations) > 1:
        raise UsageError("--conversation", "is given more than once, and this command takes one", "Choose one.")
    search = find_stores(view, [name], options)
    # The conversation that was asked for by its id can be read, whatever lies beside it.
    if search.failures and not (options.conversation and search.stores):
        raise search.failures[0]
    chosen: Chosen | None = None
    main: list[str] = []
    others: list[str] = []
    for store, conversation in each_conversation(view, search):
        (others if conversation.about.secondary else main).append(conversation.id)
        if chosen is None or (chosen.conversation.about.secondary and not conversation.about.secondary):
            chosen = Chosen(store._replace(only=[conversation.id]), conversation)
    if chosen is None:
        raise UnrecognisedStore(shown(name), "holds no conversation", "Check the path.")
    if len(ids := main or others) > 1:
        listed = "".join(f"\n  {id}" for id in ids[:30]) + ("\n  …" if len(ids) > 30 else "")
        raise UsageError(shown(name), f"holds {len(ids)} conversations", f"Choose one with --conversation:{listed}")
    return chosen


def each_conversation(view: View, search: Search) -> Iterator[tuple[Store, Conversation]]:
    for store in search.stores:
        try:
            for conversation in conversations(view, store.host, store.only):
                yield store, conversation
        except UnrecognisedStore:
            if store.named:
                raise
        view.release()
