"""A scan as JSON. Keys are only ever added."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from convdoctor.errors import ConvdoctorError
from convdoctor.model.findings import ConversationReport, Report
from convdoctor.model.numbers import to_text
from convdoctor.output.fleet import causes_of, stuck_in
from convdoctor.support.masking import masked

VERSION = 1
_PROMPTS = ("first_prompt", "last_prompt")


def as_json(value: Any) -> str:
    """Serialise to ASCII, so that no stored character reaches a terminal and lone surrogates survive."""
    return to_text(value, ensure_ascii=True, indent=2).replace("\x7f", "\\u007f") + "\n"


def scan_json(report: Report, prompts: bool) -> str:
    return as_json(
        {
            "version": VERSION,
            "findings": [finding.to_dict() for finding in report.findings],
            "conversations": [conversation_json(conversation, prompts) for conversation in report.conversations],
            "failures": list(map(failure_json, report.failures)),
            "empty_files": report.nearly_empty,
            "summary": {
                "stores": report.stores,
                "conversations": len(report.conversations),
                "wedged": len(report.wedged),
                "errors": report.count("error"),
                "warnings": report.count("warning"),
                "notes": report.count("note"),
                "passed_over": report.passed_over,
                "git_ignored": len(report.git_ignored),
                "not_read": report.not_read,
                "in_baseline": report.in_baseline,
                "failing": sum(conversation.is_failing for conversation in report.conversations),
                "causes": dict(causes_of(stuck_in(report)).most_common()),
                "unreadable": len(report.failures),
            },
        }
    )


def failure_json(failure: ConvdoctorError) -> dict[str, str]:
    return {"store": failure.place, "message": str(failure)}


def conversation_json(conversation: ConversationReport, prompts: bool = True) -> dict[str, Any]:
    names = (
        "id",
        "store",
        "host",
        "wedged",
        "messages",
        "model",
        "provider",
        "dialect",
        "project",
        "config",
        "guessed",
        "owner",
        "rule",
        "after_repair",
        "needs_reload",
        "secondary",
    )
    times = {name: getattr(conversation, name) for name in ("updated", "last_worked", "failing_since")}
    worked = conversation.last_worked
    return {
        **{name: getattr(conversation, name) for name in (*names, "failed_turns")},
        **{name: masked(text) if prompts and (text := getattr(conversation, name)) else None for name in _PROMPTS},
        "last_error": conversation.last_error and masked(conversation.last_error),
        **{name: time and time.isoformat(timespec="seconds") for name, time in times.items()},
        "seconds_since_last_worked": worked and max(0, int((datetime.now(UTC) - worked).total_seconds())),
    }
