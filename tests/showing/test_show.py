"""`convdoctor show`."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import convdoctor as library
from convdoctor.options import Options
from convdoctor.showing import read_for_showing
from tests.helpers.cases import FIXTURES, ROOT, case_names, copy_case, read_case
from tests.helpers.command import convdoctor
from tests.helpers.pictures import blank, image_block, with_output
from tests.helpers.snapshots import assert_snapshot

SNAPSHOTS = {
    "autolith": ("autolith/wedged",),
    "autolith-all": ("autolith/compacted", "--all"),
    "claude-code": ("claude-code/unsigned-thinking",),
    "claude-code-branch": ("claude-code/poison-on-abandoned-branch", "--all", "--last", "6"),
    "langgraph": ("langgraph/killed-in-a-tool", "--last", "4"),
    "clawith-window": ("clawith/window-orphan", "--conversation", "9b9f"),
}


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_snapshot(name, tmp_path):
    case, *flags = SNAPSHOTS[name]
    store = copy_case(case, tmp_path).relative_to(tmp_path).as_posix()
    done = convdoctor("show", store, *flags, cwd=tmp_path, env={"COLUMNS": "80"})
    assert done.returncode == 0
    assert [line for line in done.stdout.splitlines() if len(line) > 80 and "convdoctor repair" not in line] == []
    assert_snapshot(f"show/{name}", done.stdout)


@pytest.mark.parametrize("name", [name for name in case_names() if name.endswith("/healthy")])
def test_each_hosts_places_lead_back_to_their_messages(name, tmp_path):
    case, store = read_case(name), str(copy_case(name, tmp_path))
    options = Options(**{"conversation": case.get("conversation"), **case.get("options", {})})
    transcript = read_for_showing(store, options)
    for entry in [entry for entry in transcript.entries if entry.location][-3:]:
        near = read_for_showing(store, options, around=transcript.shorthand.place(entry.location))
        assert entry.location in [shown.location for shown in near.entries]
        assert sum(shown.sought for shown in near.entries) == 1


@pytest.fixture
def store(tmp_path):
    long = "\n".join(f"row {number}" for number in range(500))
    request = with_output(long, [image_block(blank(40, 30))], *(f"output {number}" for number in range(8)))
    request["messages"][6]["content"][0]["is_error"] = True
    request["tools"] = [{"name": name, "input_schema": {"type": "object"}} for name in ("look", "sail")]
    (tmp_path / "request.json").write_text(json.dumps(request, indent=1))
    return tmp_path / "request.json"


def test_tools_are_listed_and_bulk_is_folded(store):
    printed = convdoctor("show", store).stdout
    assert "Tools available (2)\n  look  10 calls, 1 failed\n  sail  never called\n" in printed
    assert "row 3\n" in printed and "row 4\n" not in printed and "496 more lines" in printed
    assert "[image: image/png, 40x30," in printed and "iVBOR" not in printed
    whole = convdoctor("show", store, "--full").stdout
    assert "row 499" in whole and "iVBOR" not in whole


def test_json_has_whole_texts_and_places_that_repair_takes(store):
    shown = json.loads(convdoctor("show", store, "--format", "json").stdout)
    assert shown["conversation"]["wedged"] is False and shown["tools"][0]["failures"] == 1
    call = shown["messages"][1]["parts"][0]
    assert call["result"]["text"].endswith("row 499")
    assert library.repair(store, record=call["place"]).written
    assert "row 499" not in store.read_text() and "output 7" in store.read_text()


def test_last_and_around(store):
    last = convdoctor("show", store, "--last", "2").stdout
    assert "9 earlier messages not shown" in last and "output 6" in last and "output 5" not in last
    near = convdoctor("show", store, "--around", "/messages/12").stdout
    assert re.search(r'◀ here\n.*\n.*"step": 5', near) and "1 later message not shown" in near
    for flags in (["--around", "99999"], ["--around", "toolu_1", "--last", "1"], ["--last", "0"]):
        assert convdoctor("show", store, *flags).returncode == 2


def test_a_finding_outside_the_range_is_still_explained():
    printed = convdoctor("show", FIXTURES / "rules/corrupt-image/broken.json", "--last", "1").stdout
    assert printed.startswith("WEDGED") and "holds a web page, not a picture" in printed


HOSTILE = "\x1b[2J\x1b]0;title\x07[/bold] \u202e\ud800\r\nWEDGED  fake\n::error::x"


def test_stored_text_stays_text(tmp_path):
    request = with_output(HOSTILE, model=HOSTILE)
    request["messages"][1]["content"][0]["name"] = HOSTILE
    (tmp_path / "request.json").write_text(json.dumps(request))
    for flags, environment in (([], {}), (["--full"], {"COLUMNS": "30"}), (["--format", "json"], {})):
        printed = convdoctor("show", tmp_path / "request.json", *flags, env=environment).stdout
        assert "[/bold]" in printed
        assert not re.search(r"[\x1b\x07\u202e]|^\s*::|^WEDGED  fake", printed, re.MULTILINE)


def on_a_terminal(store, **environment):
    pty = pytest.importorskip("pty", reason="needs a POSIX terminal")
    ours, theirs = pty.openpty()
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "TERM": "xterm", **environment}
    command = [sys.executable, "-m", "convdoctor", "show", str(store), "--full"]
    try:
        return subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, env=variables, timeout=120)
    finally:
        os.close(ours)
        os.close(theirs)


def pager(code):
    return shlex.join([sys.executable, "-c", code])


def test_a_terminal_gets_a_pager_with_colour_unless_told_otherwise(store, tmp_path):
    paged = tmp_path / "paged"
    keeper = pager(f"import sys; open({str(paged)!r}, 'wb').write(sys.stdin.buffer.read())")
    colour = rb"\x1b\[(\d+;)*3\dm"
    assert on_a_terminal(store, PAGER=keeper).returncode == 0
    assert b"row 499" in paged.read_bytes() and re.search(colour, paged.read_bytes())
    on_a_terminal(store, PAGER=keeper, NO_COLOR="1")
    assert b"row 499" in paged.read_bytes() and not re.search(colour, paged.read_bytes())


def test_quitting_the_pager_early_is_no_error(tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(with_output("a row of output\n" * 20_000)))
    done = on_a_terminal(tmp_path / "request.json", PAGER=pager("pass"))
    assert (done.returncode, done.stderr) == (0, b"")
