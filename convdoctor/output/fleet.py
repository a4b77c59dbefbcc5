"""Many conversations at a glance: who is stuck, since when and why, and who came back after a repair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from convdoctor.model.findings import ConversationReport, Report
from convdoctor.output.conversations import after_repair
from convdoctor.output.lines import PATH, Line

_NO_RULE = "(error not recognised)"


def stuck_in(report: Report) -> list[ConversationReport]:
    """Return the stuck conversations, oldest first by their first recorded failure, or else by their last change."""
    stuck = (c for c in report.conversations if c.wedged or c.is_failing)
    return sorted(stuck, key=lambda c: time.timestamp() if (time := c.failing_since or c.updated) else float("inf"))


def causes_of(stuck: Sequence[ConversationReport]) -> Counter[str]:
    return Counter((c.rule or _NO_RULE) if c.wedged else _NO_RULE for c in stuck)


def fleet_lines(report: Report, most: int | None) -> Iterator[Line]:
    if not (stuck := stuck_in(report)):
        return
    yield [("By cause", "bold")]
    for rule, number in causes_of(stuck).most_common():
        yield [f"  {number:>5,}  {rule}"]
    yield []
    zone = "no time zone" if any(conversation.has_zoneless_times for conversation in stuck) else "UTC"
    rows = [("id", "owner", f"first failure ({zone})", "failed turns", "rule"), *map(_row, stuck[:most])]
    filled = [column for column in range(5) if any(row[column] != "-" for row in rows[1:])]
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    yield [("Stuck, oldest first", "bold")]
    for row in rows:
        yield [("  " + "  ".join(f"{row[column]:<{widths[column]}}" for column in filled).rstrip(), PATH)]
    if most is not None and len(stuck) > most:
        yield [(f"  … and {len(stuck) - most:,} more; --all lists them", "dim")]
    yield []


def _row(c: ConversationReport) -> tuple[str, ...]:
    rule = (c.rule if c.wedged else None) or _NO_RULE
    again = f" ({after_repair(c)})" if c.after_repair == "wedged-again" else ""
    return c.id, c.owner or "-", _minute(c.failing_since), str(c.failed_turns or "-"), rule + again


def _minute(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else "-"


def repaired_lines(report: Report) -> Iterator[Line]:
    if states := Counter(filter(None, map(after_repair, report.conversations))):
        yield [
            "Since their repair: " + "; ".join(f"{number:,} {state}" for state, number in states.most_common()) + "."
        ]
