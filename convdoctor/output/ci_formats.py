"""A scan for CI systems: SARIF, JUnit XML and GitHub workflow commands, each with file and line."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from convdoctor.model.findings import Finding, Report
from convdoctor.output.json_format import as_json
from convdoctor.output.lines import visible
from convdoctor.output.text import fix_sentence
from convdoctor.support.repositories import repository_of
from convdoctor.support.system import real_path
from convdoctor.version import __version__

_NEARLY_EMPTY = "This JSON file is empty or cut off, so it was not checked."


def _described(finding: Finding) -> str:
    """Add the row or the pointer to a finding's text, since these formats have no field for it."""
    location = finding.location
    inside = location.place if location.table else location.pointer
    where = f" (at {inside})" if inside else ""
    return visible(f"{finding.message}{where}" + (f"; {fix_sentence(finding)}" if finding.fix else ""))


def _file(finding: Finding) -> str:
    return _relative(finding.location.file or finding.store)


def _relative(name: str) -> str:
    """Make a path relative to the repository, or else the current folder, as code hosting sites need."""
    if not name or "://" in name:
        return name
    path, here = Path(os.path.abspath(name)), repository_of(os.curdir) or Path.cwd()
    if not path.is_relative_to(here):  # it may be named through a link, as /tmp is one to /private/tmp on macOS
        resolved, here = Path(real_path(path)), Path(real_path(here))
        path = resolved if resolved.is_relative_to(here) else path
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


class Help(NamedTuple):
    summary: str
    explanation: str
    cure: str


def _sarif_rule(name: str, help: Help) -> dict[str, Any]:
    return {
        "id": name,
        "shortDescription": {"text": help.summary},
        "fullDescription": {"text": help.explanation},
        "help": {"text": f"Cause: {help.explanation}\n\nCure: {help.cure}"},
    }


def sarif(report: Report, helps: Mapping[str, Help]) -> str:
    rules = {name: index for index, name in enumerate(dict.fromkeys(finding.rule for finding in report.findings))}
    driver = {
        "name": "convdoctor",
        "version": __version__,
        "rules": [_sarif_rule(name, helps[name]) for name in rules],
    }
    notifications = [{"level": "error", "message": {"text": _sarif_text(str(failure))}} for failure in report.failures]
    notifications += [
        {"level": "warning", "message": {"text": _sarif_text(f"{_relative(name)}: {_NEARLY_EMPTY}")}}
        for name in report.nearly_empty
    ]
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not report.failures, "toolExecutionNotifications": notifications}],
        "results": [_sarif_result(finding, rules[finding.rule]) for finding in report.findings],
    }
    return as_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _sarif_text(text: str) -> str:
    """Escape text for SARIF, which reads `[text](target)` as a link and `{0}` as a placeholder."""
    return re.sub(r"\{(\d+)\}", r"{{\1}}", visible(text).replace("](", "\\]("))


def _sarif_result(finding: Finding, rule_index: int) -> dict[str, Any]:
    name = _file(finding)
    uri = Path(name).as_uri() if os.path.isabs(name) else quote(os.fsencode(name), safe="/:@" if "://" in name else "/")
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.location.line or 1}}
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": _sarif_text(_described(finding))},
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"convdoctor/v1": finding.fingerprint},
        "properties": {"host": finding.host, "conversation": finding.conversation},
    }


def junit(report: Report, strict: bool) -> str:
    """Write a test case for each conversation. It fails on whatever would fail the scan."""
    suite = ElementTree.Element("testsuite", name="convdoctor")
    failing = ("error", "warning") if strict else ("error",)
    for conversation in report.conversations:
        case = _element(suite, "testcase", classname=conversation.store, name=conversation.id)
        failed = [finding for finding in conversation.findings if finding.severity in failing]
        if first := next(iter(failed or conversation.findings), None):
            case.attrib |= {"file": _xml_text(_file(first)), "line": str(first.location.line or 1)}
        if failed:
            _element(case, "failure", type=failed[0].rule, message=failed[0].message).text = _listed(failed)
        if others := [finding for finding in conversation.findings if finding.severity not in failing]:
            _element(case, "system-out").text = _listed(others)
    for failure in report.failures:
        _element(_element(suite, "testcase", classname=failure.place, name="read"), "error", message=str(failure))
    for name in report.nearly_empty:
        case = _element(suite, "testcase", classname=name, name="read")
        _element(case, "failure" if strict else "skipped", message=_NEARLY_EMPTY)
    tallies = {"tests": "testcase", "failures": "testcase/failure", "errors": "testcase/error"}
    counts = {name: str(len(suite.findall(path))) for name, path in tallies.items()}
    suite.attrib |= counts
    root = ElementTree.Element("testsuites", counts, name="convdoctor")
    root.append(suite)
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode").encode("ascii", "xmlcharrefreplace").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _xml_text(text: str) -> str:
    return visible(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


def _element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: _xml_text(value) for name, value in attributes.items()})


def _listed(findings: list[Finding]) -> str:
    lines = (f"{_file(f)}:{f.location.line or 1}: {f.severity} {f.rule}: {_described(f)}" for f in findings)
    return "\n".join(map(_xml_text, lines))


def github(report: Report) -> str:
    commands = [
        _workflow_command(
            "notice" if finding.severity == "note" else finding.severity,
            _described(finding),
            file=_file(finding),
            line=str(finding.location.line or 1),
            title=finding.rule,
        )
        for finding in report.findings
    ]
    for failure in report.failures:
        commands.append(_workflow_command("error", str(failure), file=_relative(failure.place), title="not checked"))
    for name in report.nearly_empty:
        commands.append(_workflow_command("warning", _NEARLY_EMPTY, file=_relative(name), title="not checked"))
    return "".join(commands)


def _workflow_command(level: str, message: str, **properties: str) -> str:
    def data(text: str) -> str:
        return visible(text).replace("%", "%25").replace("##[", "##\\[")

    listed = ",".join(f"{k}={data(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items() if v)
    return f"::{level} {listed}::{data(message)}\n"
