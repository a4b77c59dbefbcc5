"""A guess that is printed and given back must find what the guess finds."""

import json

import pytest

from tests.helpers.cases import copy_case
from tests.helpers.command import convdoctor

CALL = '[{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]'
ROWS = f"""('a', 'Human', 'Hi', NULL), ('a', 'AI', NULL, '{CALL}'), ('a', 'Human', 'Well?', NULL),
    ('a', 'AI', 'So.', NULL), ('b', 'Human', 'Hi', NULL), ('b', 'event', 'joined', NULL),
    ('b', 'AI', NULL, '{CALL}'), ('b', 'Human', 'Well?', NULL)"""
PROMPT = {"role": "user", "content": "Hi"}
HISTORY = json.dumps([PROMPT, {"role": "assistant", "tool_calls": json.loads(CALL)}, PROMPT])
COLUMNS = "id integer PRIMARY KEY, chat_id text, role text, content text, tool_calls text, tool_call_id text"
INSERT = f"INSERT INTO log(chat_id, role, content, tool_calls) VALUES {ROWS}"


@pytest.mark.parametrize(
    "script",
    [
        f"CREATE TABLE log({COLUMNS}); {INSERT}",
        f"CREATE TABLE log({COLUMNS}, tokens integer); {INSERT}",
        f"CREATE TABLE chats(name text PRIMARY KEY, history text); INSERT INTO chats VALUES ('a', '{HISTORY}')",
    ],
)
def test_the_findings_are_the_same(sqlite, layout, script):
    store = sqlite.create(script)

    def errors(*options):
        findings = json.loads(convdoctor("scan", store, "--format", "json", *options).stdout)["findings"]
        return [
            (each["rule"], each["conversation"], each["location"]) for each in findings if each["severity"] == "error"
        ]

    printed = convdoctor("layout", store).stdout
    assert "guesses" in printed
    assert errors("--layout", layout(printed)) == errors() != []


def test_a_host_with_a_reader_of_its_own_has_no_layout(tmp_path):
    done = convdoctor("layout", copy_case("codex/healthy", tmp_path))
    assert (done.returncode, done.stdout) == (2, "")
    assert "codex" in done.stderr
