"""Hints speak up on the incidents that they are for, and nowhere in the healthy fixtures."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import convdoctor
from convdoctor.rules import all_rules
from convdoctor.rules.hints.schema import breaches
from tests.helpers.cases import case_names, copy_case, make_database, read_case
from tests.helpers.pictures import with_output

HINTS = [rule.name for rule in all_rules() if rule.hint]


def hints(store, **options):
    return [(f.rule, f.message) for f in convdoctor.scan(store, select=HINTS, **options).findings if f.rule in HINTS]


def written(tmp_path, request):
    (tmp_path / "request.json").write_text(json.dumps(request))
    return tmp_path / "request.json"


@pytest.mark.parametrize("name", [name for name in case_names() if "healthy" in name])
def test_silent_on_healthy_stores(name, tmp_path):
    assert hints(copy_case(name, tmp_path), **read_case(name).get("options", {})) == []


@pytest.mark.parametrize(
    ("reply", "rule"),
    [
        ("Sure. Let me send the card to the channel.", "announced-not-done"),
        ("好的，我现在就发送按钮。", "announced-not-done"),
        ("Shall I go on? Let me know.", None),
        ("I'll check again tomorrow.", None),
        ("Here it is:\n```sh\nls -l", "reply-cut-off"),
        ("The tide is low. The boat will not be able to dep", "reply-cut-off"),
        ("JsonPath:\n- open the gate\n- board the boat", None),
        ("The ferry is at the pier.\n---\nEl ferry está en el muelle y es tu turno.", "reply-said-twice"),
        ("It left.\n***\nIt left.", "reply-said-twice"),
        ("It left.\n\n---\n\nIt is a pity, and the next is tomorrow.", None),
    ],
)
def test_replies(reply, rule, tmp_path):
    messages = [{"role": "user", "content": "And the ferry?"}, {"role": "assistant", "content": reply}]
    assert [name for name, _ in hints(written(tmp_path, messages))] == ([rule] if rule else [])


def log_of(tmp_path, *rows):
    now = datetime.now(UTC)
    values = ", ".join(f"('{role}', 'Some words.', '{now - timedelta(minutes=ago)}')" for role, ago in rows)
    table = "CREATE TABLE log (id INTEGER PRIMARY KEY, role TEXT, content TEXT, created_at TEXT);"
    return make_database(tmp_path / "log.db", f"{table} INSERT INTO log (role, content, created_at) VALUES {values}")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([("user", 300), ("assistant", 299), ("user", 190), ("user", 20)], "of 3 hours ago, or the 1 after it"),
        ([("user", 310), ("user", 5), ("assistant", 4)], "until another came, 5 h later"),
        ([("user", 300), ("assistant", 299), ("user", 1)], None),
        ([("user", 300)], None),
    ],
)
def test_unanswered_messages_have_their_age(rows, said, tmp_path):
    found = hints(log_of(tmp_path, *rows))
    assert [said in message for _, message in found] == ([True] if said else [])


def test_what_fills_the_context_is_named_but_only_when_asked(tmp_path):
    store = written(tmp_path, with_output("x" * 120_000, "y" * 4000))
    ((rule, message),) = hints(store)
    assert rule == "crowded-context" and 'output of "look"' in message and "30,000 in this part" in message
    assert convdoctor.scan(store).findings == []
    assert not convdoctor.repair(store, strict=True, select=HINTS).written


def test_many_ordinary_outputs_crowd_nothing(tmp_path):
    assert hints(written(tmp_path, with_output(*["x" * 8000] * 40))) == []


SCHEMA = {
    "type": "OBJECT",
    "properties": {
        "count": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "items": {"type": "string"}},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "other": {"$ref": "#/elsewhere"},
    },
    "required": ["count"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"count": 2.0, "note": None, "other": [1]}, []),
        ({}, ['"count" is missing']),
        ({"count": True}, ['"count" should be of type integer, not boolean']),
        ({"count": 0, "size": 1}, ['"count" is below 1', '"size" is not a parameter']),
        ({"count": 1, "tags": ["a", 2]}, ['"tags[1]" should be of type string, not integer']),
        ({"count": 1, "note": 2}, ['"note" matches none of its allowed forms']),
    ],
)
def test_schema(value, expected):
    assert list(breaches(value, SCHEMA)) == expected


def calling(tmp_path, *steps):
    """Each step is a tool's name, its arguments and its output."""
    messages = [{"role": "user", "content": "Go"}]
    for n, (name, arguments, output) in enumerate(steps):
        call = {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": output})
    return [rule for rule, _ in hints(written(tmp_path, {"messages": messages}))]


@pytest.mark.parametrize(
    "step",
    [
        ("write_stdin", {"session_id": 7, "chars": ""}, "Output:\n"),
        ("BashOutput", {"bash_id": "7"}, "nothing new"),
        ("shell", {"command": "sleep 30 && cat build.txt"}, "compiling"),
        ("get_job", {"id": 7}, '{"state": "queued"}'),
    ],
)
def test_polling_is_no_loop(step, tmp_path):
    assert calling(tmp_path, *[step] * 8) == []


def test_checking_again_after_a_new_call_is_no_loop(tmp_path):
    lint = ("shell", {"command": "lint"}, "0 issues")
    edits = [("edit", {"line": n}, "edited") for n in range(3)]
    assert calling(tmp_path, *(step for edit in edits for step in (edit, lint))) == []
    assert "repeated-call" in calling(tmp_path, *[edits[0], lint] * 3)


def test_what_a_command_printed_is_no_refusal_of_the_call(tmp_path):
    assert calling(tmp_path, ("shell", {"command": "test"}, "Process exited with code 1\nbind: not permitted")) == []
