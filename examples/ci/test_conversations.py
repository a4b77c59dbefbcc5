"""Copy this into your tests, and set FOLDER. It fails with each finding, its place and its fix."""

from pathlib import Path

import pytest

import convdoctor

FOLDER = Path(__file__).parent / "exports"


def test_stored_conversations_can_be_resumed():
    report = convdoctor.scan(FOLDER)
    problems = [str(failure) for failure in report.failures]
    ignored = [path for path in report.git_ignored if path.endswith((".json", ".jsonl"))]
    problems += [f"{path} was not checked, because git ignores it" for path in ignored]
    problems += [f"{path} is empty or cut off" for path in report.nearly_empty]
    for finding in report.findings:
        if finding.severity == "error":
            fix = f" (repair would try to {finding.fix})" if finding.fix else ""
            problems.append(f"{finding.location}: {finding.rule}: {finding.message}{fix}")
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
