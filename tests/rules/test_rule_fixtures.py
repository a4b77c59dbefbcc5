"""Each rule's broken fixture is found and cured, and its healthy look-alike is left alone."""

import json
import shutil

import pytest

import convdoctor
from convdoctor.rules import rules_by_name
from tests.helpers import judge
from tests.helpers.cases import FIXTURES, lost_from, read_case

NAMES = sorted(path.parent.name for path in FIXTURES.glob("rules/*/case.json"))


def options_for(name):
    rule = name.partition("--")[0]
    hinted = {"select": [rule]} if rules_by_name()[rule].hint else {}
    return rule, {**read_case(f"rules/{name}").get("options", {}), **hinted}


@pytest.mark.parametrize("name", NAMES)
def test_broken(name, tmp_path):
    (rule, options), case = options_for(name), read_case(f"rules/{name}")
    severity, original = case.get("severity", "error"), FIXTURES / "rules" / name / "broken.json"
    store = shutil.copy(original, tmp_path)
    assert (rule, severity) in {(f.rule, f.severity) for f in convdoctor.scan(store, **options).findings}

    result = convdoctor.repair(store, strict=severity == "warning", **options)
    if severity == "note" or case.get("declined"):
        assert not result.written
        return
    findings = convdoctor.scan(store, **options).findings
    assert [f for f in findings if f.severity == "error" or f.rule == rule] == []
    repaired = json.loads((tmp_path / "broken.json").read_bytes())
    assert judge.objections(repaired) == []
    assert lost_from(repaired, case["keep"]) == []
    assert not convdoctor.repair(store, strict=severity == "warning", **options).written
    convdoctor.undo(store)
    assert (tmp_path / "broken.json").read_bytes() == original.read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_healthy(name):
    rule, options = options_for(name)
    options |= read_case(f"rules/{name}").get("healthy_options", {})
    findings = convdoctor.scan(FIXTURES / "rules" / name / "healthy.json", **options).findings
    assert [f for f in findings if f.severity != "note" or f.rule == rule] == []
