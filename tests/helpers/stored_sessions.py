"""Editing a copy of a host's healthy fixture, and the round trip of its repair."""

import json

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import snapshot


def records_of(store):
    return [json.loads(line) for line in store.read_bytes().splitlines()]


def save(store, records):
    store.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))


def found(store, **options):
    report = convdoctor.scan(store, **options)
    assert not report.failures
    return sorted({(finding.severity, finding.rule) for finding in report.findings})


def sent(store, **options):
    return json.dumps(convdoctor.export(store, **options), ensure_ascii=False)


def repaired(store, **options):
    """Repairs strictly, having checked that an undo is exact. Returns the request as text."""
    before = snapshot(store.parent)
    assert convdoctor.repair(store, strict=True, **options).written
    convdoctor.undo(store)
    assert snapshot(store.parent) == before
    assert convdoctor.repair(store, strict=True, **options).exit_status() == 0
    assert convdoctor.scan(store, **options).exit_status(strict=True) == 0
    assert judge.objections(convdoctor.export(store, **options)) == []
    return sent(store, **options)


def assert_sends(store, present=(), absent=(), **options):
    """Check for pieces of the exported request's JSON text."""
    request = sent(store, **options)
    assert [piece for piece in present if piece not in request] == [], request
    assert [piece for piece in absent if piece in request] == [], request
