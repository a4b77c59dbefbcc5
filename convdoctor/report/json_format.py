"""A scan as JSON. Keys are only ever added."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

from convdoctor.model.findings import ConversationReport, Report

VERSION = 1


def as_json(value: Any) -> str:
    """Escaped to ASCII, so that no stored character reaches a terminal and lone surrogates survive."""
    return json.dumps(value, indent=2, default=str).replace("\x7f", "\\u007f") + "\n"


def scan_json(report: Report) -> str:
    return as_json(
        {
            "version": VERSION,
            "findings": [finding.to_dict() for finding in report.findings],
            "conversations": [conversation_json(conversation) for conversation in report.conversations],
            "failures": [{"store": failure.place, "message": str(failure)} for failure in report.failures],
            "summary": {
                "stores": report.stores,
                "conversations": len(report.conversations),
                "wedged": len(report.wedged),
                "errors": report.count("error"),
                "warnings": report.count("warning"),
                "notes": report.count("note"),
                "passed_over": report.passed_over,
                "unreadable": len(report.failures),
            },
        }
    )


def conversation_json(conversation: ConversationReport) -> dict[str, Any]:
    names = ("id", "store", "host", "wedged", "messages", "model", "provider", "dialect", "project", "first_prompt")
    times = {name: getattr(conversation, name) for name in ("updated", "last_worked", "failing_since")}
    worked = conversation.last_worked
    return {
        **{name: getattr(conversation, name) for name in (*names, "last_error", "failed_turns")},
        **{name: time and time.isoformat(timespec="seconds") for name, time in times.items()},
        "seconds_since_last_worked": worked and max(0, int((datetime.now(UTC) - worked).total_seconds())),
    }
