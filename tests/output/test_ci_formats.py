"""What a CI job relies on: formats, selection, configuration, and a folder's exit status."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import jsonschema
import pytest

from tests.helpers.cases import FIXTURES
from tests.helpers.command import convdoctor

HOSTILE = '\x1b]0;title\x07\x1b[2J[/b][bold]<a>&"]]>\n::error::x ##[error]y %0A \ud83d \ufffe \x9b\u202e'


@pytest.fixture
def project(tmp_path):
    """A wedged export, a healthy one, and two files that are no store."""
    folder = tmp_path / "exports"
    (folder / "bad").mkdir(parents=True)
    shutil.copy(FIXTURES / "request/wedged/chat.json", folder / "bad/chat.json")
    shutil.copy(FIXTURES / "request/healthy/chat.json", folder / "good.json")
    (folder / "notes.txt").write_text("Not a conversation.")
    (folder / "package.json").write_text('{"name": "demo", "messages": ["hello"]}')
    return tmp_path


@pytest.fixture
def hostile(tmp_path):
    messages = [{"role": "user", "content": HOSTILE}, {"role": "tool", "tool_call_id": HOSTILE, "content": HOSTILE}]
    path = tmp_path / ("a b.json" if os.name == "nt" else "a, b: $(x) 'c'\x1b.json")
    path.write_text(json.dumps(messages))
    return path


def scanned(*words, cwd):
    done = convdoctor("scan", *words, "--format", "json", cwd=cwd)
    return done.returncode, json.loads(done.stdout)


def test_a_folder_is_searched_and_other_files_are_counted(project):
    status, report = scanned("exports", cwd=project)
    assert status == 1
    assert report["summary"] | {"stores": 2, "wedged": 1, "passed_over": 2} == report["summary"]
    (finding,) = report["findings"]
    where = finding["location"]
    assert (where["file"], where["pointer"]) == (
        os.path.join("exports", "bad", "chat.json"),
        "/messages/2/tool_calls/0",
    )
    assert '"id": "call_1"' in (project / where["file"]).read_text().splitlines()[where["line"]]


def test_an_unreadable_store_fails_the_scan_but_does_not_stop_it(project):
    (project / "exports/cut.json").write_bytes((project / "exports/good.json").read_bytes()[:-40])
    status, report = scanned("exports", cwd=project)
    assert (status, report["summary"]["wedged"], report["summary"]["unreadable"]) == (2, 1, 1)


def test_finding_nothing_to_check_fails(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a conversation.")
    done = convdoctor("scan", tmp_path)
    assert done.returncode == 2 and "no conversation" in done.stderr


def test_a_hook_passes_over_the_files_that_it_is_handed(project):
    assert convdoctor("scan", "exports/package.json", cwd=project).returncode == 2
    assert convdoctor("scan", "--pass-over", "exports/package.json", cwd=project).returncode == 0
    assert (
        convdoctor("scan", "--pass-over", "exports/package.json", "exports/bad/chat.json", cwd=project).returncode == 1
    )


def test_many_stores_give_the_same_report_on_several_cores(project):
    for number in range(70):
        shutil.copy(project / "exports/bad/chat.json", project / f"exports/copy{number:02}.json")
    _, report = scanned("exports", cwd=project)
    assert [finding["conversation"] for finding in report["findings"]] == [f"copy{n:02}" for n in range(70)] + ["chat"]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--ignore", "invalid-tool-arguments"], 0),
        (["--select", "orphan-tool-result,empty-message"], 0),
        (["--select", "orphan-tool-result", "--select", "invalid-tool-arguments"], 1),
        (["--select", "no-such-rule"], 2),
        (["--ignore", "invalid-tool-argument"], 2),
    ],
)
def test_select_and_ignore(project, words, status):
    assert convdoctor("scan", "exports", *words, cwd=project).returncode == status


def test_unreadable_data_cannot_be_ignored_into_clean():
    store = FIXTURES / "request/damaged-lines/chat.jsonl"
    assert convdoctor("scan", store, "--select", "empty-message", "--ignore", "unreadable-record").returncode == 1


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ('exclude = ["exports/bad"]', 0),
        ('exclude = ["chat.*"]', 0),
        ('exclude = ["**/bad/*.json"]', 0),
        ('exclude = ["elsewhere"]', 1),
        ('ignore = ["invalid-tool-arguments"]', 0),
        ('per-path-ignores = { "exports/bad/*" = ["invalid-tool-arguments"] }', 0),
        ('per-path-ignores = { "exports/good.json" = ["invalid-tool-arguments"] }', 1),
        ('exclude = ["bad"]\nwindow = 5', 1),
        ('per-path-ignores = { "x" = ["no-such-rule"] }', 2),
        ('provider = "nobody"', 2),
        ('window = "five"', 2),
        ("windw = 5", 2),
        ("window = ", 2),
    ],
)
def test_configuration(project, settings, status):
    (project / "pyproject.toml").write_text(f"[tool.convdoctor]\n{settings}\n")
    assert convdoctor("scan", "exports", cwd=project).returncode == status


def test_an_option_outranks_the_configuration(project):
    (project / "pyproject.toml").write_text("[tool.convdoctor]\nwindow = 5\n")
    assert convdoctor("scan", "exports/good.json", "--window", "6", cwd=project).returncode == 0


def test_sarif_gives_file_and_line(project):
    (result,) = json.loads(convdoctor("scan", "exports", "--format", "sarif", cwd=project).stdout)["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], result["level"]) == ("invalid-tool-arguments", "error")
    assert place == {"artifactLocation": {"uri": "exports/bad/chat.json"}, "region": {"startLine": 16}}


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="set SARIF_SCHEMA to a copy of the SARIF 2.1.0 schema")
def test_sarif_is_valid(project, hostile):
    with open(os.environ["SARIF_SCHEMA"], encoding="utf-8-sig") as schema:
        done = convdoctor("scan", ".", "missing.json", "--format", "sarif", cwd=project)
        jsonschema.validate(json.loads(done.stdout), json.load(schema))


def test_junit_has_a_case_for_each_conversation_and_each_unread_store(project, hostile):
    suite = ElementTree.fromstring(convdoctor("scan", ".", "missing.json", "--format", "junit", cwd=project).stdout)[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "1"]
    assert ("exports/bad/chat.json", "16") in [(case.get("file"), case.get("line")) for case in suite]


def test_github_commands_stay_one_line_each(project, hostile):
    lines = convdoctor("scan", ".", "--format", "github", cwd=project).stdout.splitlines()
    assert all(line.startswith("::error file=") and "##[" not in line and "%0A" not in line for line in lines)
    assert lines[-1].startswith("::error file=exports/bad/chat.json,line=16,title=invalid-tool-arguments::")


@pytest.mark.parametrize("colour", [{}, {"FORCE_COLOR": "1", "NO_COLOR": "1", "TERM": "dumb"}])
@pytest.mark.parametrize("words", [["scan"], ["scan", "--format", "json"], ["repair"], ["export"], ["show"]])
def test_stored_text_cannot_act_on_the_terminal(hostile, words, colour):
    done = convdoctor(*words, hostile, env=colour)
    assert done.returncode < 2 and "[/b][bold]" in done.stdout
    assert not set(done.stdout) & set("\x1b\x07\x9b\u202e")
    assert not any(line.lstrip().startswith("::") for line in done.stdout.splitlines())


@pytest.mark.skipif(not shutil.which("bash") or os.name == "nt", reason="needs bash")
def test_the_printed_command_is_read_back_as_the_same_path(hostile):
    command = convdoctor("scan", hostile).stdout.splitlines()[-1]
    script = f'convdoctor() {{ printf %s "$3"; }}; {command}'
    assert subprocess.run(["bash", "-c", script], capture_output=True).stdout == os.fsencode(hostile)
