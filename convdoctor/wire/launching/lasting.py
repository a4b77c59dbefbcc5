"""The `repair` commands that make the cures of a run last."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from convdoctor.checking.scan import scan_stores
from convdoctor.model.findings import ConversationReport
from convdoctor.options import Options
from convdoctor.reading.discovery import default_locations
from convdoctor.repairing.offers import Rehearsal
from convdoctor.stores.view import View
from convdoctor.wire.launching.running import Finished

_CLOCK_SLACK = timedelta(seconds=2)
"""Some file systems and stores keep whole seconds."""
_NEEDS_ERROR = (
    "Only the provider's error points to this fault. Resume without `convdoctor run` to see it, and add --error 'TEXT'."
)
_NEEDS_KEY = (
    "Only the provider can point to this fault, so add --api-key-env NAME if it needs a key. Or resume without "
    "`convdoctor run` to see its error, and give --error 'TEXT' in place of --replay and --base-url."
)


class Offer(NamedTuple):
    command: list[str]
    advice: str = ""
    """What the user must add, where no rule finds the fault in the store."""


def repair_offers(run: Finished, provider: str | None) -> list[Offer]:
    """Return the commands to offer. There are none if the agent's store is not known, or was not written."""
    conversations = _conversations_of(run, provider)
    # The run has left its rejections as evidence, so whatever a rule cured on the wire is an error here.
    wedged = [conversation for conversation in conversations if conversation.wedged]
    if wedged:
        rehearsal = Rehearsal(View(), Options(provider=provider))
        return [offer for conversation in wedged if (offer := _offer_that_works(conversation, provider, rehearsal))]
    # Another session may have been updated meanwhile, and it must not be replayed to this one's provider.
    if len(conversations) == len(run.base_urls) == 1:
        base_url = run.base_urls[0].partition("?")[0]  # a query may hold a key
        return [Offer(_repair(conversations[0], provider, "--replay", "--base-url", base_url), _NEEDS_KEY)]
    return [Offer(_repair(conversation, provider), _NEEDS_ERROR) for conversation in conversations]


def _offer_that_works(conversation: ConversationReport, provider: str | None, rehearsal: Rehearsal) -> Offer | None:
    if rehearsal.why_no_repair(conversation) is None:
        return Offer(_repair(conversation, provider))
    if rehearsal.can_simplify(conversation):
        return Offer(_repair(conversation, provider, "--simplify"))
    return None


def _repair(conversation: ConversationReport, provider: str | None, *options: str) -> list[str]:
    judge = ["--provider", provider] if provider else []
    return ["convdoctor", "repair", *options, *judge, "--conversation", conversation.id, conversation.store]


def _conversations_of(run: Finished, provider: str | None) -> list[ConversationReport]:
    """Return the one that the arguments name, or else all of the host's that were updated during the run."""
    host = run.agent.host
    locations = [places for _, places in default_locations(host)] if host else []
    if not locations:
        return []
    since = run.started - _CLOCK_SLACK
    words = {word.rpartition("=")[2] for word in run.arguments.words}
    places = [*locations[0], *map(Path, run.arguments.values(*run.agent.store_options))]
    files = list(dict.fromkeys(file for place in places for file in _written_since(place, since.timestamp())))
    if not files:
        return []
    report = scan_stores(files, Options(provider=provider, since=since, pass_over=True))
    own = [conversation for conversation in report.conversations if conversation.host == host]
    named = [conversation for conversation in own if conversation.id in words]
    return named or [each for each in own if each.updated is None or each.updated >= since]


def _written_since(place: Path, since: float) -> Iterator[str]:
    """Find the stores that were written since then, including SQLite's log. Reading all would keep the user waiting."""
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(place) for name in names)
    for file in inside if place.is_dir() else (str(place), f"{place}-wal"):
        with suppress(OSError):
            if os.stat(file).st_mtime >= since:
                yield os.path.abspath(file.removesuffix("-wal"))
