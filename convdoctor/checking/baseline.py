"""A baseline: the findings that a repository already has, so that a scan fails only on new ones."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import msgspec

from convdoctor.errors import UsageError
from convdoctor.model.findings import RANK, Report, Severity

_VERSION = 1


class _Known(msgspec.Struct, order=True):
    rule: str
    fingerprint: str
    severity: Severity


class _Baseline(msgspec.Struct):
    convdoctor_baseline: int
    findings: list[_Known]


def baseline_text(report: Report) -> str:
    """It is sorted and has no line numbers, so it changes only when the findings do. It holds no content."""
    findings = (finding for finding in report.findings if finding.severity != "note")
    known = sorted(_Known(finding.rule, finding.fingerprint or "", finding.severity) for finding in findings)
    return msgspec.json.format(msgspec.json.encode(_Baseline(_VERSION, known))).decode() + "\n"


def is_baseline(name: str) -> bool:
    with suppress(OSError), open(name, "rb") as file:
        return b'"convdoctor_baseline"' in file.read(4096)
    return False


def read_baseline(name: str) -> dict[str | None, Severity]:
    advice = "Give --baseline a file that --write-baseline has written."
    try:
        baseline = msgspec.json.decode(Path(name).read_text(encoding="utf-8-sig"), type=_Baseline)
    except OSError as error:
        raise UsageError(name, f"this baseline cannot be read: {error.strerror}", advice) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(name, f"is not a baseline: {error}", advice) from None
    if baseline.convdoctor_baseline != _VERSION:
        raise UsageError(name, "is a baseline of a later version of convdoctor", advice)
    return {known.fingerprint: known.severity for known in baseline.findings}


def leave_out_known(report: Report, known: dict[str | None, Severity]) -> None:
    """A known warning that has become an error is new."""
    for conversation in report.conversations:
        findings = conversation.findings
        new = [f for f in findings if f.fingerprint not in known or RANK[f.severity] < RANK[known[f.fingerprint]]]
        report.in_baseline += len(findings) - len(new)
        if findings and not any(finding.severity != "note" for finding in new) and len(new) < len(findings):
            conversation.last_error = None  # The rejection that it recorded is as old as its fault.
        conversation.findings = new
