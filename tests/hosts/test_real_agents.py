"""Real agents write a store, fail on it once it is wedged, and resume it once it is repaired."""

import pytest

import convdoctor
from tests.helpers.agents import PROMPT, SLOW, Crush, Goose, KiloCode, Opencode, OpenHands
from tests.helpers.cases import query
from tests.helpers.command import convdoctor as command
from tests.helpers.pictures import blank
from tests.provider import call

CUT = '{"command": "echo hi'


def rewound(agent, place):
    assert not agent.turn("Go on")
    assert command("rewind", agent.store, "--to", place).returncode == 0
    assert PROMPT in str(agent.turn("And the moon?"))


def terminal(id, line="echo high water", name="terminal"):
    return call(id, name, command=line, security_risk="LOW")


@pytest.mark.parametrize(("api", "resumed"), [("chat", True), ("chat", False), ("anthropic", True)])
def test_openhands_killed(home, api, resumed):
    with OpenHands(home, api) as agent:
        agent.turn(PROMPT, [terminal("call_1"), terminal("call_2", SLOW)], kill=True)
        agent.resumes_after(fails=resumed, keeps=["slack water"])


def test_openhands_bad_calls(home):
    with OpenHands(home, "chat") as agent:
        assert not agent.turn(PROMPT, [("call_1", "terminal", CUT), terminal("call_2", name="terminal<|channel|>x")])
        agent.resumes_after(fails=False, keeps=["echo hi"])


def test_openhands_reused_id(home):
    with OpenHands(home, "chat") as agent:
        assert not agent.turn(PROMPT, [terminal("call_1")], [terminal("call_1", "echo $((6*7))cm")])
        agent.resumes_after(fails=False, keeps=["42cm"])


def test_openhands_bad_images_and_foreign_ids(home):
    with OpenHands(home, "anthropic") as agent:
        (agent.project / "a.png").write_bytes(blank(kind="JPEG"))
        (agent.project / "b.png").write_bytes(b"no picture")
        view = {"command": "view", "security_risk": "LOW"}
        views = [call(f"functions.view:{n}", "file_editor", path=f"{agent.project}/{n}.png", **view) for n in "ab"]
        assert not agent.turn(PROMPT, views)
        agent.resumes_after(fails=False, keeps=["image/jpeg"])


def test_openhands_torn_result(home):
    with OpenHands(home, "anthropic") as agent:
        assert agent.turn(PROMPT, [terminal("call_1")])
        assert not convdoctor.scan().findings
        result = next(agent.store.glob("events/event-00003-*"))
        result.write_bytes(result.read_bytes()[:90])
        agent.resumes_after(keeps=["All done."])


def test_openhands_rewound(home):
    with OpenHands(home, "chat") as agent:
        agent.turn(PROMPT, [("call_1", "terminal", CUT)])
        rewound(agent, "call_1")


def shell(id, name="shell"):
    return call(id, name, command="echo high water")


def test_goose_wide_image(home):
    with Goose(home, "anthropic") as agent:
        (agent.project / "a.png").write_bytes(blank(9000, 2))
        agent.turn(PROMPT, [call("toolu_1", "read_image", source="a.png")])
        agent.resumes_after(keeps=["image/png"])


@pytest.mark.parametrize("rewinds", [False, True])
def test_goose_foreign_id(home, rewinds):
    with Goose(home, "chat") as agent:
        assert agent.turn(PROMPT, [shell("functions.shell:0")])
        agent.api = "anthropic"
        rewound(agent, "functions.shell:0") if rewinds else agent.resumes_after(keeps=["high water"])


GOOSE_DAMAGE = {
    "torn": "SET content_json = substr(content_json, 1, 30) WHERE content_json LIKE '%toolResponse%'",
    "unknown part": """SET content_json = '[{"type":"sketch","of":"a buoy"}]' WHERE content_json LIKE '%All done%'""",
    "late result": "SET created_timestamp = created_timestamp + 1 WHERE content_json LIKE '%toolResponse%'",
}


@pytest.mark.parametrize("api", ["anthropic", "chat"])
@pytest.mark.parametrize("damage", GOOSE_DAMAGE)
def test_goose_damaged(home, api, damage):
    with Goose(home, api) as agent:
        assert agent.turn(PROMPT, [shell("call_1")]) and agent.turn("And tomorrow?")
        query(agent.store, "UPDATE messages SET created_timestamp = 1700000000")
        query(agent.store, f"UPDATE messages {GOOSE_DAMAGE[damage]}")
        agent.resumes_after(keeps=["And tomorrow?"])


@pytest.mark.parametrize("api", ["anthropic", "chat"])
@pytest.mark.parametrize(
    "edit",
    [
        ('"text","text":"Working on it."', '"thinking","thinking":"Hm.","signature":""'),
        ('"shell"', '"shell<|x|>"'),
        ('{"command":"echo high water"}', "[1]"),
        ('"toolResponse","id":"', '"toolResponse","id":"x'),
    ],
)
def test_goose_heals(home, api, edit):
    with Goose(home, api) as agent:
        assert agent.turn(PROMPT, [shell("call_1")])
        query(agent.store, "UPDATE messages SET content_json = replace(content_json, ?, ?)", *edit)
        agent.works_unrepaired()


def bash(id, line="echo high water", name="bash"):
    return call(id, name, command=line, description="tides")


@pytest.mark.parametrize("api", ["anthropic", "chat"])
@pytest.mark.parametrize("calls", [[bash("call_2", SLOW)], [bash("call_1"), bash("call_2", SLOW)]])
def test_crush_killed(home, api, calls):
    with Crush(home, api) as agent:
        agent.turn(PROMPT, calls, kill=True)
        agent.resumes_after(keeps=["slack water"])


CRUSH_REPLIES = {
    "cut arguments": [("call_1", "bash", CUT)],
    "one id twice": [bash("call_1"), bash("call_1", "echo low water")],
    "bad name": [bash("call_1", name="bash<|channel|>x")],
    "mistyped image": [call("call_1", "view", file_path="a.png")],
    "corrupt image": [call("call_1", "view", file_path="b.png")],
}


@pytest.mark.parametrize(
    ("api", "reply"),
    [("chat", "cut arguments"), ("chat", "bad name"), *(("anthropic", r) for r in CRUSH_REPLIES if r != "bad name")],
)
def test_crush_wedged_by_a_reply(home, api, reply):
    with Crush(home, api) as agent:
        (agent.project / "a.png").write_bytes(blank(kind="JPEG"))
        (agent.project / "b.png").write_bytes(b"no picture")
        agent.turn(PROMPT, CRUSH_REPLIES[reply])
        agent.resumes_after()


CRUSH_DAMAGE = {
    "torn result": "UPDATE messages SET parts = substr(parts, 1, 30) WHERE role = 'tool'",
    "unknown part": """UPDATE messages SET parts = replace(parts, '"finish"', '"sketch"') WHERE role = 'user'""",
    "orphan": "DELETE FROM messages WHERE parts LIKE '%\"tool_call\"%'",
}


@pytest.mark.parametrize("damage", CRUSH_DAMAGE)
def test_crush_damaged(home, damage):
    with Crush(home, "anthropic") as agent:
        assert agent.turn(PROMPT, [bash("call_1")])
        query(agent.store, "UPDATE messages SET created_at = 1700000000")
        query(agent.store, CRUSH_DAMAGE[damage])
        agent.resumes_after(keeps=["high water", "All done."])


def test_crush_rewound(home):
    with Crush(home, "chat") as agent:
        agent.turn(PROMPT, CRUSH_REPLIES["bad name"])
        rewound(agent, "call_1")


@pytest.mark.parametrize("program", [KiloCode, Opencode])
@pytest.mark.parametrize("kind", ["text", "tool"])
def test_flat_metadata(home, program, kind):
    with program(home, "chat") as agent:
        assert agent.turn(PROMPT, [bash("call_1")])
        flat = "UPDATE part SET data = json_set(data, '$.metadata.note', 'pending') WHERE data ->> 'type' = ?"
        query(agent.store, flat, kind)
        agent.resumes_after(keeps=["high water", "All done."])


def test_kilo_bad_name(home):
    with KiloCode(home, "chat") as agent:
        assert not agent.turn(PROMPT, [bash("call_1", name="bash<|channel|>x")])
        agent.resumes_after(fails=False)


def test_kilo_torn_part(home):
    with KiloCode(home, "anthropic") as agent:
        assert agent.turn(PROMPT, [bash("call_1")])
        query(agent.store, "UPDATE part SET data = substr(data, 1, 30) WHERE data ->> 'type' = 'tool'")
        agent.resumes_after(keeps=["high water"])


def test_kilo_rewound(home):
    with KiloCode(home, "chat") as agent:
        agent.turn(PROMPT, [bash("call_1", name="bash<|channel|>x")])
        rewound(agent, "call_1")
