"""Every host's fixtures through scan, repair, an independent judge, a second repair and undo."""

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import case_names, copy_case, lost_from, read_case, snapshot


def rules(report, severity):
    return sorted({finding.rule for finding in report.findings if finding.severity == severity})


@pytest.mark.parametrize("name", case_names())
def test_case(name, tmp_path):
    case, store = read_case(name), copy_case(name, tmp_path)
    options = {"at_rest": 0, **case.get("options", {})}  # a copy is young, whatever the age of its case
    errors, warnings = case.get("errors", []), case.get("warnings", [])
    assert case["origin"]
    before = snapshot(tmp_path)

    report = convdoctor.scan(store, **options)
    assert not report.failures
    assert (rules(report, "error"), rules(report, "warning")) == (sorted(errors), sorted(warnings))
    assert snapshot(tmp_path) == before

    strict = bool(warnings) and not errors
    convdoctor.repair(store, strict=strict, **options)
    after = snapshot(tmp_path)
    if case.get("declined"):
        assert after == before
        return
    assert (after != before) == bool(errors or warnings)
    assert convdoctor.scan(store, **options).exit_status(strict) == 0
    request = convdoctor.export(store, **{"conversation": case.get("conversation"), **options})
    assert judge.objections(request) == []
    assert lost_from(request, case["keep"]) == []

    convdoctor.repair(store, strict=strict, **options)
    assert snapshot(tmp_path) == after
    if after != before:
        convdoctor.undo(store)
        assert snapshot(tmp_path) == before
