"""Conversations as a person recognises them: by agent, project, latest prompt and last error, with a short id."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from convdoctor.model.findings import ConversationReport
from convdoctor.options import is_prefix_of
from convdoctor.output.lines import PATH, SEVERITY_STYLES, Line
from convdoctor.support.masking import masked
from convdoctor.support.phrases import age, count, from_home, shortened, when

_SHORTEST_ID = 8
_AFTER_REPAIR = {"not-retried": "repaired, not yet retried", "resumed": "resumed", "wedged-again": "wedged again"}


def short_ids(conversations: Sequence[ConversationReport]) -> dict[str, str]:
    """Shorten each generated id to a prefix that tells it from the others. A name that someone chose stays whole."""
    ids = sorted({conversation.id for conversation in conversations})
    if not ids:
        return {}
    shared = [0, *(len(os.path.commonprefix(pair)) for pair in pairwise(ids)), 0]  # noqa: RUF071 - these are no paths
    lengths = (max(_SHORTEST_ID, before + 1, after + 1) for before, after in pairwise(shared))
    is_generated = re.compile(r"(?=.*\d)[\w-]{24,}").fullmatch
    prefixes = {id: id[:length] for id, length in zip(ids, lengths, strict=True)}
    return {id: prefix if is_generated(id) and is_prefix_of(prefix, id) else id for id, prefix in prefixes.items()}


def verdict_of(conversation: ConversationReport) -> tuple[str, str]:
    """Return the word for a conversation's verdict, and its style."""
    severities = {finding.severity for finding in conversation.findings}
    if conversation.wedged:
        return "WEDGED", SEVERITY_STYLES["error"]
    if conversation.is_failing:
        return "FAILING", SEVERITY_STYLES["error"]
    if "warning" in severities:
        return "WARNING", SEVERITY_STYLES["warning"]
    return ("NOTE", SEVERITY_STYLES["note"]) if severities else ("ok", "green")


def after_repair(conversation: ConversationReport) -> str | None:
    if conversation.needs_reload:
        return "repaired, not yet reloaded"
    return _AFTER_REPAIR.get(conversation.after_repair or "")


def by_urgency(conversations: Sequence[ConversationReport]) -> list[ConversationReport]:
    """Sort those that a pasted error fits first, then the failing ones, then other wedged ones.

    Each group is newest first.
    """

    def urgency(c: ConversationReport) -> tuple[object, ...]:
        rank = len(conversations) if c.error_rank is None else c.error_rank
        return rank, not c.is_failing, not c.wedged, c.secondary, -c.updated.timestamp() if c.updated else 0

    return sorted(conversations, key=urgency)


def heading_lines(conversation: ConversationReport, id: str, prompts: bool, lead: str = "") -> Iterator[Line]:
    when_updated = age(conversation.updated) if conversation.updated else None
    facts = "".join(f" · {fact}" for fact in (conversation.owner, when_updated, after_repair(conversation)) if fact)
    yield [lead, verdict_of(conversation), f"  {conversation.host}  ", (id, "bold"), (facts, "dim")]
    if conversation.project:
        yield ["  ", (from_home(conversation.project), PATH)]
    if prompts and (prompt := conversation.last_prompt or conversation.first_prompt):
        yield [f'  "{shortened(masked(prompt), 74)}"']


def error_lines(conversation: ConversationReport, length: int = 400) -> Iterator[Line]:
    if conversation.is_failing:
        first = conversation.failing_since
        since = f" since {when(first, conversation.has_zoneless_times)}" if first else ""
        yield [f"  {count(conversation.failed_turns, 'failed turn')}{since}"]
        yield ["  Last error: ", (shortened(masked(conversation.last_error or ""), length), "italic")]


def list_lines(conversations: Sequence[ConversationReport], prompts: bool, show_all: bool) -> Iterator[Line]:
    """Yield a line for each conversation, with its prompt beneath."""
    if not conversations:
        yield ["There are no conversations to list."]
    ids = short_ids(conversations)
    id_width = min(max(map(len, ids.values()), default=0), 36)
    host_width = max((len(conversation.host) for conversation in conversations), default=0)
    has_main = any(not c.secondary for c in conversations)
    shown = [c for c in conversations if show_all or not (has_main and c.secondary) or c.wedged or c.is_failing]
    for c in shown:
        word, style = verdict_of(c)
        where = from_home(c.project) if c.project else c.owner or ""
        facts = f"  {c.host:<{host_width}}  {age(c.updated) if c.updated else '':<14}  "
        yield [
            (f"{word:<8}", style),
            (f"{ids[c.id]:<{id_width}}", "bold"),
            facts,
            (where, PATH),
            ("  (a subagent or side branch)" if c.secondary else "", "dim"),
        ]
        if prompts and (prompt := c.last_prompt or c.first_prompt):
            yield [(f'        "{shortened(masked(prompt), 68)}"', "dim")]
    if hidden := len(conversations) - len(shown):
        yield [(f"--all also lists {count(hidden, 'conversation')} of subagents and side branches.", "dim")]
