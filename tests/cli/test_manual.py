"""The manual covers every command, rule and host, and is not stale."""

import re
import runpy
import shutil
import subprocess

import pytest

from convdoctor import hostkit
from convdoctor.cli.app import COMMANDS
from convdoctor.programs import GENERAL_PROGRAMS, PROGRAMS
from convdoctor.rules import all_rules
from tests.helpers.cases import FIXTURES, ROOT, case_names, read_case
from tests.helpers.command import convdoctor

PAGES = sorted((ROOT / "man").glob("man[17]/*"))


def test_man_pages_are_current():
    generated = runpy.run_path(str(ROOT / "man/generate.py"))["pages"]()
    assert {page.name: page.read_text() for page in PAGES} == generated, "run: python man/generate.py"


@pytest.mark.skipif(not shutil.which("mandoc"), reason="mandoc is not installed")
def test_man_pages_are_clean():
    done = subprocess.run(["mandoc", "-T", "lint", *PAGES], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    assert f"    convdoctor {command}" in convdoctor(command, "--help").stdout.partition("Examples:")[2]
    assert f"`{command}" in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("host", PROGRAMS)
def test_each_host_has_a_page_and_a_healthy_fixture(host):
    index = (ROOT / "docs/hosts.md").read_text(encoding="utf-8")
    assert f"`{host}`" in index
    assert PROGRAMS[host] in GENERAL_PROGRAMS or (
        f"(hosts/{host}.md)" in index and (ROOT / f"docs/hosts/{host}.md").exists()
    )
    assert (FIXTURES / host / "healthy/case.json").exists()


@pytest.mark.parametrize("name", hostkit.__all__)
def test_each_public_name_of_the_host_kit_exists_and_is_documented(name):
    assert getattr(hostkit, name)
    assert re.search(rf"`{name}[`(]", (ROOT / "docs/host-kit.md").read_text(encoding="utf-8"))


def test_each_rule_has_a_fixture_or_a_test_of_its_own():
    in_stores = {
        rule for name in case_names() for key in ("errors", "warnings") for rule in read_case(name).get(key, ())
    }
    in_requests = {path.name.partition("--")[0] for path in (FIXTURES / "rules").iterdir()}
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [r.name for r in all_rules() if r.name not in in_stores | in_requests and f'"{r.name}"' not in tests] == []


def test_rule_names_are_unique():
    assert len({rule.name for rule in all_rules()}) == len(all_rules())
