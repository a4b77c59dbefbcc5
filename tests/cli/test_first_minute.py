"""Someone with only an error's text, and a dozen sessions of several agents, at a terminal."""

import json
import re
import shutil
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.helpers import judge
from tests.helpers.cases import FIXTURES
from tests.helpers.command import convdoctor
from tests.helpers.snapshots import assert_snapshot
from tests.helpers.systems import words_of
from tests.helpers.terminal import on_terminal

SIGNATURE = "messages.1.content.0: Invalid `signature` in `thinking` block"
ORPHAN = "messages.2.content.0: unexpected `tool_use_id` found in `tool_result` blocks: toolu_gone"
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmF0dXJl"}


def said(text):
    return [{"type": "text", "text": text}]


def session(home, number, project, hours, *turns):
    """A transcript of Claude Code 2.0.77. A turn is a prompt, a reply's blocks, or a tuple of an error's text."""
    id, parent, lines = str(uuid.uuid5(uuid.NAMESPACE_OID, str(number))), None, []
    (home / project).mkdir(exist_ok=True)
    for index, turn in enumerate(turns):
        time = datetime.now(UTC) - timedelta(hours=hours, minutes=len(turns) - index)
        record = {"parentUuid": parent, "isSidechain": False, "cwd": str(home / project), "sessionId": id}
        record |= {"version": "2.0.77", "uuid": (parent := f"{id[:-2]}{index:02}"), "timestamp": time.isoformat()}
        if isinstance(turn, str) or (isinstance(turn, list) and turn[0]["type"] == "tool_result"):
            record |= {"type": "user", "message": {"role": "user", "content": turn}}
        else:
            failed = isinstance(turn, tuple)
            message = {"role": "assistant", "id": f"msg_{index}", "type": "message"}
            message |= {"model": "<synthetic>" if failed else "claude-sonnet-4-5"}
            message |= {"content": said(f"API Error: 400 {turn[0]}") if failed else turn}
            record |= {"type": "assistant", "message": message, "isApiErrorMessage": failed}
        lines.append(json.dumps(record) + "\n")
    (folder := home / ".claude/projects" / f"-{project}").mkdir(parents=True, exist_ok=True)
    (folder / f"{id}.jsonl").write_text("".join(lines))
    return id


@pytest.fixture
def ids(home):
    for number in range(6):
        session(home, number, "blog", 30 + number, f"Write post {number}", [THINKING, *said("Written.")])
    orphan = [{"type": "tool_result", "tool_use_id": "toolu_gone", "content": "Two files"}]
    reminder = "<system-reminder>Mind the tests.</system-reminder>"
    for source, target in (("codex/healthy", ".codex"), ("autolith/wedged", ".local/share/autolith")):
        shutil.copytree(FIXTURES / source, home / target, ignore=shutil.ignore_patterns("case.json"))
    return {
        "signature": session(
            home, 6, "shop", 3, "Fix the total", [THINKING, *said("Fixed.")], "Add a test", (SIGNATURE,)
        ),
        "orphan": session(home, 7, "api", 50, "List the routes", said("Looking."), orphan, "Well?", (ORPHAN,)),
        "odd": session(
            home,
            8,
            "game",
            5,
            reminder,
            "Draw it",
            said("Drawn."),
            "Add a marmot",
            ("Code Q7",),
            "Hello?",
            ("Code Q7",),
        ),
        "sound": session(home, 9, "shop", 9, "Rename the cart", [THINKING, *said("Renamed.")]),
    }


def screens(home, *steps):
    """Each step is a command, or None for the first one that the last screen suggested, with what is typed."""
    shown = ""
    for command, typed in steps:
        command = command or re.findall(r"(?m)^  (convdoctor .*)", shown.rpartition("$ ")[2])[0]
        shown += f"$ {command}\n{on_terminal(command, typed, cwd=home / 'blog')[1]}\n"
    shown = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d|\d\d:\d\d:\d\d|\d{4}-\d\d-\d\d(?= \()", "TIME", shown)
    return re.sub(r"\d+ (days|months|years) ago *", "LONG AGO ", shown)


def test_from_the_error_to_a_resumed_session_in_three_commands(ids, home):
    shown = screens(home, (f"convdoctor scan --error '{SIGNATURE}'", ""), (None, "y\n"))
    assert_snapshot("first-minute/pasted-error", shown)
    assert f"Resume: cd ~/shop && claude --resume {ids['signature']}" in shown
    assert "signature" not in convdoctor("export", ids["signature"]).stdout
    assert "signature" in convdoctor("export", ids["sound"]).stdout
    assert_snapshot("first-minute/undo", screens(home, ("convdoctor undo", "y\n")))


def test_the_overview_the_list_and_the_picker(ids, home):
    steps = [("convdoctor scan", ""), ("convdoctor list", ""), ("convdoctor repair", "\n")]
    assert_snapshot("first-minute/overview", screens(home, *steps))


def test_a_failure_that_no_rule_knows_has_a_way_out_without_a_key(ids, home):
    shown = screens(
        home, ("convdoctor scan --error 'API Error: 400 Code Q7'", ""), (f"convdoctor rewind {ids['odd'][:8]}", "y\n")
    )
    assert_snapshot("first-minute/rewind", shown)
    assert "none wedged" not in shown
    request = json.loads(convdoctor("export", ids["odd"]).stdout)
    assert judge.objections(request) == [] and "marmot" not in str(request) and "Drawn." in str(request)


def test_an_error_that_was_not_recorded_goes_to_this_folders_session_alone(ids, home):
    (transcript,) = home.glob(f".claude/projects/*/{ids['signature']}.jsonl")
    transcript.unlink()
    done = convdoctor("scan", "--error", SIGNATURE, "--format", "json", cwd=home / "shop")
    findings = json.loads(done.stdout)["findings"]
    assert [f["conversation"] for f in findings if f["rule"] == "invalid-thinking-signature"] == [ids["sound"]]


def test_last_is_the_newest_conversation_of_this_project(ids, home):
    (inside := home / "shop/src").mkdir()
    assert "Fix the total" in convdoctor("export", "--last", cwd=inside).stdout
    assert ids["signature"] in convdoctor("show", "--last", cwd=inside).stdout
    assert "Fix the total" not in convdoctor("show", "--last", "--last", "1", cwd=inside).stdout
    assert convdoctor("repair", "--last", cwd=inside).returncode == 0
    refused = convdoctor("scan", "--last", cwd=home)
    assert refused.returncode == 2 and "convdoctor list" in refused.stderr


def test_list_as_json_has_sound_conversations_too_newest_first(ids):
    listed = json.loads(convdoctor("list", "--format", "json", "--since", "10h").stdout)["conversations"]
    expected = [(ids["signature"], True), (ids["odd"], False), (ids["sound"], False)]
    assert [(c["id"], c["wedged"]) for c in listed if c["host"] == "claude-code"] == expected


def test_explain_ends_in_the_scan_that_finds_it(ids):
    last = convdoctor("explain", ORPHAN).stdout.splitlines()[-1]
    status, screen = on_terminal(last)
    assert status == 1 and ids["orphan"][:8] in screen and ids["signature"][:8] not in screen


def test_a_warning_says_why_and_repair_names_the_flag_that_cures_it(tmp_path):
    (store := tmp_path / "chat.json").write_text(
        '[{"role": "assistant", "content": "Hi"}, {"role": "user", "content": ""}]'
    )
    assert "only a warning, since" in convdoctor("scan", store).stdout
    printed = convdoctor("repair", store).stdout
    (offered,) = re.findall(r"convdoctor repair .*", printed)
    assert "Nothing to repair" in printed
    assert words_of(offered) == ["convdoctor", "repair", "--backup", "--strict", str(store)]


def test_repairs_help_is_grouped():
    titles = re.findall(r"(?m)^(\w.*):$", convdoctor("repair", "--help").stdout)
    assert {"Writing", "Which conversations", "Asking the provider"} <= set(titles)
