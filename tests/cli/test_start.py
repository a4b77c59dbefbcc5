"""What a command loads before it starts, and that loading less changes nothing."""

import gc
import json

import pytest

import convdoctor as library
from convdoctor.model.records import Record
from tests.helpers.cases import FIXTURES, case_names, copy_case, read_case
from tests.helpers.command import convdoctor


def test_a_small_scan_imports_only_what_it_needs(tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "Hello"}]))
    done = convdoctor("scan", tmp_path / "chat.json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "convdoctor.checking.examine" in imported
    ours = ("rules.media.links", "rules.hints.calls", "rules.provider_errors.parsing", "checking.cache", "journal.run")
    assert imported.isdisjoint({"typer", "rich", "sqlite3", "hashlib", *(f"convdoctor.{name}" for name in ours)})


@pytest.mark.parametrize(
    "names", [["rules/orphan-tool-result/broken.json"], ["claude-code", "recording"], ["missing.json"], []]
)
def test_a_scan_without_options_equals_one_that_typer_has_parsed(names):
    direct, parsed = (convdoctor("scan", *options, *names, cwd=FIXTURES) for options in ([], ["--format", "text"]))
    assert (direct.returncode, direct.stdout, direct.stderr) == (parsed.returncode, parsed.stdout, parsed.stderr)


@pytest.mark.parametrize("host", sorted({name.partition("/")[0] for name in case_names()}))
def test_no_record_outlives_a_scan_or_a_repair(host, tmp_path):
    """The collector does not see messages and parts, so a cycle through one would keep its record for ever."""

    def records():
        gc.collect()
        return sum(issubclass(type(each), Record) for each in gc.get_objects())

    before = records()
    for number, name in enumerate(name for name in case_names() if name.startswith(f"{host}/")):
        (tmp_path / str(number)).mkdir()
        store, options = copy_case(name, tmp_path / str(number)), read_case(name).get("options", {})
        library.scan(store, **options)
        library.repair(store, dry_run=True, strict=True, **options)
    assert records() <= before
