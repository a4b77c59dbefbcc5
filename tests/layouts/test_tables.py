import json
import re

import pytest

from convdoctor.checking.scan import scan_stores
from convdoctor.layouts import parsing
from convdoctor.layouts.healing import HEALING_STEPS
from convdoctor.layouts.model import Program, Writing
from convdoctor.layouts.tables import LayoutTables
from convdoctor.options import Options
from tests.helpers.cases import ROOT, make_database, query
from tests.helpers.command import convdoctor
from tests.helpers.judge import objections
from tests.layouts.stores import EXAMPLES, SCRIPTS, WEDGED, script_for

METADATA = (EXAMPLES / "calls-in-metadata.toml").read_text(encoding="utf-8")


def wedged(store, *options, cwd=None):
    done = convdoctor("scan", store, "--format", "json", *options, cwd=cwd)
    assert done.returncode in (0, 1), done.stderr
    return [each["id"] for each in json.loads(done.stdout)["conversations"] if each["wedged"]]


def metadata_table(database, then=""):
    return database.create(script_for("calls-in-metadata", database.is_postgres) + then)


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example_is_repaired_and_undone_without_its_layout(database, name):
    store = database.create(script_for(name, database.is_postgres))
    given = ("--layout", EXAMPLES / f"{name}.toml")
    before = database.snapshot()
    assert wedged(store, *given) == [WEDGED[name]]

    repaired = convdoctor("repair", store, "-y", *given)
    assert repaired.returncode == 0, repaired.stdout + repaired.stderr
    exported = convdoctor("export", store, "--conversation", WEDGED[name], *given).stdout
    assert objections(json.loads(exported)) == []
    assert "And mine?" in exported
    assert wedged(store, *given) == []

    assert convdoctor("undo", store, "-y").returncode == 0
    assert database.snapshot() == before


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_manual_shows_the_example_as_it_is(name):
    manual = (ROOT / "docs" / "layouts.md").read_text(encoding="utf-8")
    assert (EXAMPLES / f"{name}.toml").read_text(encoding="utf-8") in manual


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_draft_finds_what_the_example_finds(database, layout, name):
    store = database.create(script_for(name, database.is_postgres))
    draft = convdoctor("layout", store)
    assert draft.returncode == 0, draft.stderr
    assert "Where is it" not in draft.stdout
    judge = "anthropic" if name == "parent-links" else "openai"
    assert wedged(store, "--layout", layout(draft.stdout), "--provider", judge) == [WEDGED[name]]


def test_a_row_is_marked_and_not_deleted(database):
    store = metadata_table(database)
    given = ("--layout", EXAMPLES / "calls-in-metadata.toml", "--conversation", "2/s")
    done = convdoctor("repair", store, "-y", "--quarantine", *given)
    assert done.returncode == 0, done.stderr
    rows = database.rows("SELECT seq, deleted_at IS NOT NULL FROM chat_messages WHERE tenant_id = 2 ORDER BY seq")
    assert rows == [(10, False), (20, True), (30, False)]


def test_only_values_are_written_unless_the_layout_allows_more(database, layout):
    store = metadata_table(database)
    done = convdoctor("repair", store, "-y", "--layout", layout(METADATA.partition("[write]")[0]))
    assert done.returncode == 0, done.stderr
    assert database.rows("SELECT count(*), count(deleted_at) FROM chat_messages") == [(8, 1)]


@pytest.mark.parametrize(
    "source",
    [
        'table = "sent"',
        'query = "SELECT * FROM chat_messages"',
        'query = "WITH all_rows AS (SELECT * FROM chat_messages) SELECT * FROM all_rows -- a comment"',
    ],
)
def test_a_view_or_query_is_scanned_and_never_written(database, layout, source):
    store = metadata_table(database, "CREATE VIEW sent AS SELECT * FROM chat_messages;")
    given = ("--layout", layout(METADATA.partition("[write]")[0].replace('table = "chat_messages"', source)))
    before = database.snapshot()
    assert wedged(store, *given) == ["2/s"]
    assert convdoctor("repair", store, "-y", *given).returncode != 0
    assert database.snapshot() == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('table = "chat_messages"', 'query = "DELETE FROM chat_messages RETURNING *"'),
        ('table = "chat_messages"', 'query = "WITH x AS (DELETE FROM chat_messages RETURNING *) SELECT * FROM x"'),
        ("deleted_at IS NULL", "1 = 1); COMMIT; DELETE FROM chat_messages; COMMIT; SELECT (1"),
    ],
)
@pytest.mark.parametrize("command", [("scan",), ("repair", "-y")])
def test_the_sql_of_a_layout_cannot_write(database, layout, old, new, command):
    store = metadata_table(database)
    before = database.snapshot()
    done = convdoctor(*command, store, "--layout", layout(METADATA.partition("[write]")[0].replace(old, new)))
    assert done.returncode == 2
    assert "mine.toml" in done.stderr
    assert database.snapshot() == before


def test_a_stored_id_and_a_percent_sign_stay_text(database, layout):
    odd = "'); DROP TABLE chat_messages; -- %s ?"
    escaped = odd.replace("'", "''")
    store = metadata_table(database, f"UPDATE chat_messages SET session_id = '{escaped}';")
    given = ("--layout", layout(METADATA.replace("IS NULL", "IS NULL AND sender NOT LIKE '%?%'")))
    assert wedged(store, *given) == [f"2/{odd}"]
    assert convdoctor("repair", store, "-y", "--conversation", f"2/{odd}", *given).returncode == 0
    assert wedged(store, *given) == []


@pytest.mark.parametrize(
    "meta", [{"attachments": [{"url": "a.pdf"}]}, {"function_call": {"name": "f", "arguments": "{}"}}]
)
def test_what_the_layout_does_not_read_is_never_clean(sqlite, layout, meta):
    store = metadata_table(sqlite, f"UPDATE chat_messages SET meta = '{json.dumps(meta)}' WHERE id = 1;")
    done = convdoctor("scan", store, "--layout", layout(METADATA), "--format", "json")
    assert done.returncode == 2
    assert "1/s" in done.stderr + done.stdout
    assert [each["id"] for each in json.loads(done.stdout)["conversations"] if each["wedged"]] == ["2/s"]
    ignoring = METADATA.replace("[message]", f'[message]\nignore = "$.meta.{next(iter(meta))}"')
    assert wedged(store, "--layout", layout(ignoring)) == ["2/s"]


def test_a_fault_before_a_reply_is_an_error_only_in_an_exact_layout(sqlite, layout):
    reply = "INSERT INTO chat_messages(tenant_id, session_id, seq, sender, body) VALUES (2, 's', 40, 'bot', 'Here.');"
    store = metadata_table(sqlite, reply)
    assert wedged(store, "--layout", layout(METADATA)) == []
    assert wedged(store, "--layout", layout("exact = true\n" + METADATA)) == ["2/s"]
    assert wedged(store, "--layout", layout('exact = true\nheals = ["drop-open-calls"]\n' + METADATA)) == []


def test_the_configuration_names_a_layout_beside_it(sqlite, layout, tmp_path):
    store = metadata_table(sqlite)
    layout(METADATA)
    (tmp_path / "pyproject.toml").write_text('[tool.convdoctor]\nlayout = "mine.toml"\n', encoding="utf-8")
    assert wedged(store, cwd=sqlite.folder) == ["2/s"]
    assert convdoctor("layout", store).stdout == METADATA


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("order =", "oder =", ["oder", "Did you mean order?"]),
        ('"seq"', '"sq"', ["order", "no column sq", "Did you mean seq?"]),
        ('"body"', '"bdy"', ["message.text", "Did you mean body?"]),
        ("$.meta.tool_calls", "$.mta.tool_calls", ["message.tool_calls", "Did you mean meta?"]),
        ("$.meta.tool_calls", "$.meta[", ["message.tool_calls", "JSONPath"]),
        ('"chat_messages"', '"chat_message"', ["table", "Did you mean chat_messages?"]),
        ('bot = "assistant"', 'bot = "asistant"', ["roles.bot", "Did you mean assistant?"]),
        ("deleted_at IS NULL", "deletd_at IS NULL", ["where", "deletd_at"]),
        ("[write]", '[write]\ntime = "x"', ["write.time", "top of the file"]),
        ("[write]", "[write", ["not valid TOML", "line"]),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(sqlite, layout, old, new, expected):
    done = convdoctor("scan", metadata_table(sqlite), "--layout", layout(METADATA.replace(old, new)))
    assert done.returncode == 2
    message = " ".join(done.stderr.split())
    assert [text for text in ["mine.toml", *expected] if text not in message] == []


@pytest.mark.parametrize("name", SCRIPTS)
def test_two_workers_give_the_report_of_one(database, name, monkeypatch):
    monkeypatch.setattr(LayoutTables, "worth_a_worker", 1)
    other_session = "UPDATE chat_messages SET session_id = 't' WHERE tenant_id = 2;" * (name == "calls-in-metadata")
    store = database.create(script_for(name, database.is_postgres) + other_session)
    totals = []

    def verdicts(workers):
        options = Options(layout=str(EXAMPLES / f"{name}.toml"))
        report = scan_stores([store], options, lambda _, total: totals.append(total), workers)
        assert report.findings and not report.failures
        return [(each.id, [finding.rule for finding in each.findings]) for each in report.conversations]

    assert verdicts(1) == verdicts(2)
    assert totals[-1] == 2


def test_the_manual_has_every_key():
    manual = (ROOT / "docs" / "layouts.md").read_text(encoding="utf-8")
    item_keys = [key for groups in parsing._ITEM_KEYS.values() for group in groups for key in group]
    keys = [*parsing._TOP_KEYS, *parsing._MESSAGE_KEYS, *item_keys, *Writing._fields, *Program._fields, *HEALING_STEPS]
    assert [key for key in keys if not re.search(rf"`\[?{key}[`.\]]", manual)] == []


NUMBERED_ROLES = """table = "m"
conversation = "chat_id"
where = "hidden = 0"
roles = { 0 = "user", 1 = "assistant", 2 = "tool" }
[message]
role = "speaker"
text = "body"
tool_calls = "calls"
tool_call_id = "answers"
[write]
allow = "records"
"""
WIRE_CALL = '[{"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}}]'


def numbered_roles(folder, calls=WIRE_CALL, layout=NUMBERED_ROLES):
    store = make_database(
        folder / "m.db",
        "CREATE TABLE m (id INTEGER PRIMARY KEY, chat_id, speaker INTEGER, body, calls, answers, hidden, at REAL);"
        f"INSERT INTO m VALUES (1, 1, 0, 'Hi', NULL, NULL, 0, 1), (2, 1, 1, 'Hm.', '{calls}', NULL, 0, 2),"
        "(3, 1, 0, 'Well?', NULL, NULL, 0, 3)",
    )
    (folder / "m.toml").write_text(f'order = "at"\n{layout}')
    return store, "--layout", folder / "m.toml"


def test_a_new_row_gets_a_number_as_its_role_and_can_be_undone(tmp_path):
    store = numbered_roles(tmp_path)
    assert convdoctor("repair", *store).returncode == 0
    assert query(store[0], "SELECT count(*) FROM m WHERE speaker = 2") == [(1,)]
    assert convdoctor("undo").returncode == 0


def test_calls_in_a_form_of_the_programs_own_are_not_taken_for_broken_ones(tmp_path):
    done = convdoctor("repair", *numbered_roles(tmp_path, '[{"ref": "a", "fn": "ls", "args": {}}]'))
    assert done.returncode == 2 and "message.calls" in done.stderr


def test_a_removal_that_hides_nothing_is_no_rewind(tmp_path):
    done = convdoctor("rewind", *numbered_roles(tmp_path, layout=NUMBERED_ROLES + "remove = { hidden = 0 }"))
    assert done.returncode == 2 and "would still be sent" in done.stderr


def test_the_diff_of_a_soft_removal_shows_the_mark(tmp_path):
    done = convdoctor("rewind", *numbered_roles(tmp_path, layout=NUMBERED_ROLES + "remove = { hidden = 1 }"))
    assert done.returncode == 0 and "m:3/hidden" in done.stdout


def test_a_table_of_several_conversations_needs_the_key_conversation(tmp_path):
    store = numbered_roles(tmp_path, layout=NUMBERED_ROLES.replace('conversation = "chat_id"', ""))
    query(store[0], "INSERT INTO m VALUES (4, 2, 0, 'Other', NULL, NULL, 0, 4)")
    assert "chat_id seems to tell several conversations apart" in convdoctor("scan", *store).stderr


@pytest.mark.parametrize("place", ["text", "arguments"])
def test_half_a_surrogate_pair_is_found_in_a_table_of_whole_messages(place, tmp_path):
    function = {"name": "ls", "arguments": json.dumps({"path": "\ud83d" if place == "arguments" else "."})}
    messages = [
        {"role": "user", "content": "Hi \ud83d" if place == "text" else "Hi"},
        {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ]
    store = make_database(tmp_path / "m.db", "CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, message)")
    for message in messages:
        query(store, "INSERT INTO messages VALUES (NULL, 's', ?)", json.dumps(message))
    assert "half a surrogate pair" in convdoctor("scan", store).stdout
