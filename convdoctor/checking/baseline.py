"""A baseline: the findings that a repository already has, so that a scan fails only on new ones."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from convdoctor.checking.fingerprints import name_in_project
from convdoctor.errors import UsageError
from convdoctor.model.findings import RANK, Report, Severity
from convdoctor.options import Options
from convdoctor.stores.addresses import is_url
from convdoctor.support.repositories import repository_of

_VERSION = 1


class Known(msgspec.Struct, order=True):
    file: str
    rule: str
    fingerprint: str
    severity: Severity


class _Baseline(msgspec.Struct):
    convdoctor_baseline: int
    findings: list[Known]


def as_text(known: list[Known]) -> str:
    """It is sorted and has no line numbers, so it changes only when the findings do. It holds no content."""
    return msgspec.json.format(msgspec.json.encode(_Baseline(_VERSION, sorted(known)))).decode() + "\n"


def updated(known: list[Known], report: Report, options: Options, names: Sequence[str]) -> list[Known]:
    """Return the report's findings, and the known ones that this scan did not look for."""
    looked_for = {each.fingerprint for each in _looked_for(known, report, options, names)}
    by_fingerprint = {each.fingerprint: each for each in known if each.fingerprint not in looked_for}
    for finding in report.findings:
        if finding.severity != "note" and finding.fingerprint:
            file = name_in_project(finding.store, os.getcwd())
            by_fingerprint[finding.fingerprint] = Known(file, finding.rule, finding.fingerprint, finding.severity)
    return list(by_fingerprint.values())


def no_longer_found(known: list[Known], report: Report, options: Options, names: Sequence[str]) -> list[Known]:
    found = {finding.fingerprint for finding in report.findings}
    return [each for each in _looked_for(known, report, options, names) if each.fingerprint not in found]


def _looked_for(known: list[Known], report: Report, options: Options, names: Sequence[str]) -> list[Known]:
    """Choose the findings that this scan would have made again: in the files that it read or found to be gone."""
    if options.select or options.ignore or options.since or options.conversation or report.failures:
        return []
    folder = os.getcwd()
    checked = {name_in_project(conversation.store, folder) for conversation in report.conversations}
    root = repository_of(Path(folder)) or Path(folder)
    scanned = [Path(os.path.abspath(name)) for name in names]

    def is_gone(file: Path) -> bool:
        return not file.exists() and any(map(file.is_relative_to, scanned))

    return [each for each in known if each.file in checked or (not is_url(each.file) and is_gone(root / each.file))]


def is_baseline(name: str) -> bool:
    with suppress(OSError), open(name, "rb") as file:
        return b'"convdoctor_baseline"' in file.read(4096)
    return False


def read(name: str) -> list[Known]:
    advice = "Give --baseline a file that --write-baseline has written."
    try:
        baseline = msgspec.json.decode(Path(name).read_text(encoding="utf-8-sig"), type=_Baseline)
    except OSError as error:
        raise UsageError(name, f"this baseline cannot be read: {error.strerror}", advice) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(name, f"is not a baseline: {error}", advice) from None
    if baseline.convdoctor_baseline != _VERSION:
        raise UsageError(name, "is a baseline of a later version of convdoctor", advice)
    return baseline.findings


def leave_out_known(report: Report, baseline: list[Known]) -> None:
    """A known warning that has become an error is new."""
    known: dict[str | None, Severity] = {each.fingerprint: each.severity for each in baseline}
    for conversation in report.conversations:
        findings = conversation.findings
        new = [f for f in findings if f.fingerprint not in known or RANK[f.severity] < RANK[known[f.fingerprint]]]
        report.in_baseline += len(findings) - len(new)
        if findings and not any(finding.severity != "note" for finding in new) and len(new) < len(findings):
            conversation.last_error = None  # The rejection that it recorded is as old as its fault.
        conversation.findings = new
