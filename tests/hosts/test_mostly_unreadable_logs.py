"""A log in which most records cannot be read is refused. One with a little damage is still checked."""

import re

import pytest

import convdoctor
from tests.helpers.cases import copy_case
from tests.helpers.command import convdoctor as command

SEALED = b"gAAAAABsealed-by-another-program\n"


@pytest.fixture(params=["claude-code", "codex", "autolith"])
def log(request, tmp_path):
    store = copy_case(f"{request.param}/healthy", tmp_path)
    return store if store.is_file() else max(store.rglob("*.sexp"))


def records_in(log):
    return re.split(rb"(?m)^(?=\{|\(:)", log.read_bytes())[1:]


@pytest.mark.parametrize("kept", [1, 3])
def test_it_is_refused_and_left_as_it_is(log, kept):
    before = b"".join(records_in(log)[:kept]) + SEALED * 8
    log.write_bytes(before)
    for words in (["scan"], ["repair", "--strict", "--yes"]):
        done = command(*words, log)
        assert done.returncode == 2 and "may be encrypted" in " ".join((done.stdout + done.stderr).split())
    assert log.read_bytes() == before


def test_it_is_refused_if_only_its_first_line_is_left(log):
    log.write_bytes(log.read_bytes().splitlines(keepends=True)[0] + SEALED * 3)
    assert command("scan", log).returncode == 2


def test_one_unreadable_line_is_reported_as_damage(log):
    *earlier, last = records_in(log)
    log.write_bytes(b"".join([*earlier, SEALED, last]))
    report = convdoctor.scan(log, at_rest=0)
    assert not report.failures and len(report.conversations) == 1


def test_a_short_log_with_a_torn_last_record_is_reported_as_damaged(log):
    first, *others = records_in(log)
    torn = max(others, key=len)
    log.write_bytes(first + torn[: len(torn) // 2])
    report = convdoctor.scan(log, at_rest=0)
    assert not report.failures and report.findings
