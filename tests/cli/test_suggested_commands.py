"""Every command that the output for a fixture suggests is run, and must do what it is offered for."""

import json
import re
import shlex
import shutil

import pytest

from convdoctor.cli.causes import cause_lines
from convdoctor.hostkit.host import Host
from convdoctor.hosts.general.request import Request
from convdoctor.options import Options
from convdoctor.output.lines import plain
from convdoctor.output.scan import ScanText
from convdoctor.repairing.offers import Rehearsal
from convdoctor.stores.view import View
from tests.helpers.cases import case_names, copy_case, read_case, snapshot
from tests.helpers.command import convdoctor
from tests.helpers.systems import IS_WINDOWS

pytestmark = pytest.mark.skipif(IS_WINDOWS, reason="commands are quoted for PowerShell there")
UNKNOWN_ERROR = "400 Upstream said no (code Q7)"


def suggested(done):
    found = re.findall(r"(?m)^(?:  |Undo: +|Redo: )convdoctor (.*)$", done.stdout + done.stderr)
    # A replay needs a provider, and has tests of its own.
    return [words for words in map(shlex.split, found) if "--replay" not in words]


def flags_of(case):
    options = {"at_rest": 0, **case.get("options", {})}
    columns = [word for pair in options.pop("columns", {}).items() for word in ("--column", "=".join(pair))]
    return [*columns, *(word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value))]


def check_works(words, folder):
    """A command that writes must change the store, and so must the commands that it suggests in turn."""
    before = snapshot(folder)
    done = convdoctor(*words)
    assert done.returncode in (0, 1), (words, done.stderr)
    if words[0] in ("repair", "rewind", "undo"):
        assert snapshot(folder) != before, (words, done.stdout)
    for more in suggested(done)[:1] if words[0] != "undo" else ():
        check_works(more, folder)


@pytest.mark.parametrize("name", [name for name in case_names() if "/recorded-" not in name])
def test_what_scan_suggests_works(name, tmp_path):
    """A sound fixture is given an error that no rule knows, so that it gets the last resorts."""
    case, folder = read_case(name), tmp_path / "store"
    store = copy_case(name, tmp_path)
    is_sound = not case.get("errors") and not case.get("warnings")
    chosen = ["--conversation", case["conversation"]] if is_sound and "conversation" in case else []
    error = ["--error", UNKNOWN_ERROR, *chosen] if is_sound else []
    commands = suggested(convdoctor("scan", store, *flags_of(case), *error))
    assert commands or is_sound or case.get("declined")
    for words in commands:
        shutil.rmtree(folder)
        copy_case(name, tmp_path)
        check_works(words, folder)


def test_a_repair_that_would_be_declined_is_not_suggested(tmp_path, monkeypatch):
    from convdoctor import scan

    store = copy_case("request/wedged", tmp_path)
    monkeypatch.setattr(Request, "write", Host.write)
    text = ScanText(scan(store), [str(store)], [], Rehearsal(View(), Options()), cause_lines)
    printed = "\n".join(map(plain, text.lines()))
    assert "convdoctor repair" not in printed and "cannot be repaired" in printed and "convdoctor run" in printed


@pytest.mark.parametrize("verb", ["scan", "show"])
def test_a_long_conversation_is_offered_a_dry_run(verb, tmp_path):
    turn = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Done."}]
    orphan = {"role": "tool", "tool_call_id": "c9", "content": "x"}
    store = tmp_path / "long.json"
    store.write_text(json.dumps([*turn * 5000, orphan, turn[0]]))
    suggested = convdoctor(verb, store).stdout.splitlines()[-1].split()
    assert suggested[:4] == ["convdoctor", "repair", "--backup", "--dry-run"]
    assert "1 conversation would be repaired" in convdoctor(*suggested[1:4], store).stdout
