"""Stores of programs that no host knows: what is plain is read and cured, and the rest is refused by its cause."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.syntax import sqlite_jsonb
from tests.helpers import command, judge
from tests.helpers.cases import lost_from, query, snapshot

CALLS = [{"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}]
ASK, REPLY = {"role": "user", "content": "High tide?"}, {"role": "assistant", "content": "At noon."}
CALL = {"role": "assistant", "content": None, "tool_calls": CALLS}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "12:04"}
REJECTED = {"role": "assistant", "content": "Error code: 400"}
SOUND, WEDGED = [ASK, CALL, RESULT, REPLY], [ASK, CALL, {"role": "user", "content": "Well?"}, REJECTED]
USE = {"type": "tool_use", "id": "t1", "name": "tide", "input": {}}
ANSWER = {"type": "tool_result", "tool_use_id": "t1", "content": "12:04"}
BY_NAME = "cannot be read yet"


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def reply(*parts):
    return {"role": "assistant", "content": list(parts)}


def numbered(messages, **fields):
    """Each field is a value for all messages, or a function of a message's index."""
    return [{**m, **{k: v(n) if callable(v) else v for k, v in fields.items()}} for n, m in enumerate(messages)]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), newline="")
    return path


def add_table(path, rows, name="messages", key="id INTEGER PRIMARY KEY", columns=()):
    columns = [column for column in dict.fromkeys([*columns, *(k for row in rows for k in row)]) if column != "id"]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE {name} ({key}, {', '.join(columns)})")
        for row in rows:
            cells = [json.dumps(value) if isinstance(value, dict | list) else value for value in row.values()]
            database.execute(f"INSERT INTO {name} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", cells)
    return path


def assert_refused(store, cause, **options):
    folder = store if store.is_dir() else store.parent
    before = snapshot(folder)
    for target in dict.fromkeys((store, folder)):
        with pytest.raises(ConvdoctorError, match=cause):
            convdoctor.scan(target, **options)
    with pytest.raises(ConvdoctorError, match=cause):
        convdoctor.repair(store, strict=True, quarantine=True, **options)
    assert snapshot(folder) == before


NODES = {"a": {**ASK, "parentId": None}, "b": {**REPLY, "parentId": "a"}, "c": {**REPLY, "parentId": "a"}}
REFUSED_FILES = {
    "hyphenated call": ([ASK, reply({"type": "tool-call", "id": "c"}), ASK], "type tool-call"),
    "camel-case call": ([ASK, reply({"type": "toolCall", "id": "c"}), ASK], "type toolCall"),
    "call under data": ([ASK, reply({"type": "tool_use", "data": {"id": "c"}}), ASK], "keys are not known"),
    "text under data": ([ASK, reply({"type": "text", "data": {"text": "Noon"}})], "keys are not known"),
    "own image": ([{"role": "user", "content": [{"type": "image", "data": "AA", "mimeType": "x"}]}], "image parts"),
    "attachments": ([{**ASK, "attachments": [{"path": "a.png"}]}, REPLY], "media"),
    "calls in metadata": ([ASK, {**REPLY, "metadata": {"tool_calls": CALLS}}, RESULT], r"\(metadata\)"),
    "result in its call": ([ASK, {**CALL, "tool_calls": [{**CALLS[0], "result": "12"}]}, ASK], r"\(tool_calls\)"),
    "results left out": (numbered([ASK, CALL, REPLY] * 2, ts=1), "no result is stored"),
    "untyped parts": ([ASK, reply({"ToolUse": {"id": "c"}}), ASK], "without a type"),
    "own calls": ([ASK, {**CALL, "tool_calls": [{"call_id": "call_1", "tool": "f"}]}, RESULT], r"\(tool_calls\)"),
    "result under another key": ([ASK, CALL, {**ASK, "meta": {"for": "call_1"}}, REPLY], "stored elsewhere"),
    "results beside the list": ({"id": "s", "messages": WEDGED, "outputs": {"call_1": "3"}}, "stored elsewhere"),
    "result inside a reply": (numbered([ASK, reply(USE, ANSWER), ASK, REPLY], ts=1), "another role"),
    "a copy for display": ({"id": "s", "messages": [ASK, REPLY], "sent": SOUND}, "which is sent"),
    "result role": ([ASK, CALL, {**RESULT, "role": "toolResult"}, REPLY], "tool calls"),
    "content object": ([{"role": "user", "content": {"parts": ["Hi"]}}, REPLY], "is an object"),
    "text elsewhere": (numbered([{"role": "user", "content": ""}] * 3, body="Hi"), "read as empty"),
    "mostly other": ([ASK, {"event": 1}, {"event": 2}], "2 of its 3 records"),
    "marker in the list": ([*numbered([ASK, REPLY], ts=1), {"compacted": 2}], "other kinds"),
    "chat under input": ({"model": "m", "input": WEDGED}, "Chat Completions"),
    "branches": (numbered([ASK, REPLY, REPLY], id=str, parentId=lambda n: n and "0"), "tree"),
    "mapping": ([{"mapping": {k: {"parent": v["parentId"], "message": v} for k, v in NODES.items()}}], "tree"),
    "tree beside a list": ({"messages": [ASK, REPLY], "nodes": NODES}, "tree"),
    "hidden messages": (numbered(SOUND, isHidden=lambda n: n == 2), "isHidden"),
    "other speakers": ({"turns": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]}, "not known"),
    "event lines": (lines({"type": "user", "text": "Hi"}, {"type": "assistant", "text": "Yes"}), "not known"),
    "marker line": (lines(ASK, REPLY, {"type": "summary", "through": 2}, ASK), "mixed kinds"),
    "request among messages": (lines(ASK, {"model": "m", "messages": WEDGED}), "mixed kinds"),
    "message among requests": (lines({"model": "m", "messages": SOUND}, ASK), "mixed kinds"),
    "indented line": (lines(ASK, REPLY) + json.dumps(ASK, indent=1) + "\n" + lines(REPLY, ASK), "several lines"),
    "raw line break": (lines(ASK, REPLY, ASK) + lines({**REPLY, "content": "a|b"}).replace("|", "\n"), "several"),
    "lines of two people": (lines(*numbered([ASK, ASK, REPLY, REPLY], phone=lambda n: f"p{n % 2}")), "phone"),
    "wrapped tree": (lines(*({"parent": n and 1, "message": m} for n, m in enumerate(SOUND))), "tree"),
    "open webui": ([{"chat": {"history": {"messages": NODES, "currentId": "c"}, "messages": WEDGED}}], "Open WebUI"),
    "nanobot": (lines({"_type": "metadata", "last_consolidated": 2}, *WEDGED), "nanobot"),
}


@pytest.mark.parametrize("name", REFUSED_FILES)
def test_a_file_that_is_not_understood_is_refused(name, tmp_path):
    content, cause = REFUSED_FILES[name]
    assert_refused(save(tmp_path / "chat.json", content), cause)


@pytest.mark.parametrize(
    "path", ["logs/llm_request.0.jsonl", ".qwen/tmp/request.json", "tasks/1/api_conversation_history.json"]
)
def test_a_programs_side_file_is_not_repaired(path, tmp_path):
    store = save(tmp_path / path, lines({"model": "m", "messages": WEDGED}))
    assert_refused(store, f"{BY_NAME}|a log or a copy|there is no conversation", host="request")


def test_a_program_of_many_files_is_named_once_beside_what_was_read(tmp_path):
    for number in range(3):
        save(tmp_path / f"tasks/{number}/api_conversation_history.json", [ASK])
    save(tmp_path / "chat.json", SOUND)
    report = convdoctor.scan(tmp_path)
    assert (len(report.conversations), report.exit_status()) == (1, 2)
    assert ["2 other files" in str(failure) for failure in report.failures] == [True]


@pytest.mark.parametrize("kind", ["mcp_tool_use", "tool_reference", "container_upload", "video_url"])
def test_a_block_type_that_is_merely_new_passes(kind, tmp_path):
    store = save(tmp_path / "chat.json", [ASK, reply({"type": kind, "id": "x"}, {"type": "text", "text": "Noon"}), ASK])
    assert convdoctor.scan(store).exit_status() == 0


def test_a_new_block_of_bedrock_passes(tmp_path):
    guarded = {"role": "user", "content": [{"guardContent": {"text": {"text": "High tide?"}}}]}
    assert convdoctor.scan(save(tmp_path / "chat.json", [guarded])).exit_status() == 0


CURED_FILES = {
    "times": numbered(WEDGED, timestamp=lambda n: 1700000000 + n),
    "ids": {"id": "s", "title": "Tides", "messages": numbered(WEDGED, id=lambda n: f"m{n}")},
    "a chain": numbered(WEDGED, id=lambda n: f"m{n}", parent_id=lambda n: f"m{n - 1}" if n else None),
    "a count": {"session_id": "s", "message_count": 4, "messages": WEDGED},
    "thread lines": lines(*numbered(WEDGED, session_id="s")),
    "wrapped lines": lines(*({"ts": n, "uuid": f"u{n}", "message": m} for n, m in enumerate(WEDGED))),
}


@pytest.mark.parametrize("name", CURED_FILES)
def test_a_plain_layout_is_cured_and_every_message_keeps_its_keys(name, tmp_path):
    store = save(tmp_path / "chat.json", CURED_FILES[name])
    assert convdoctor.repair(store, provider="openai").exit_status() == 0
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and lost_from(request, ["High tide?", "tide", "Well?", "Error code"]) == []
    assert len(request["messages"]) == (5 if name in ("times", "thread lines") else 4)
    key = {"times": '"timestamp"', "thread lines": '"session_id"'}.get(name)
    assert not key or store.read_text().count(key) == 5


def test_arguments_that_a_program_keeps_as_an_object_stay_one(tmp_path):
    call = {**CALL, "tool_calls": [{**CALLS[0], "function": {"name": "tide", "arguments": {"port": "Brest"}}}]}
    save(tmp_path / "chat.json", {"title": "Tides", "messages": [ASK, call, RESULT, REPLY]})
    add_table(tmp_path / "chat.db", [ASK, call, RESULT, REPLY])
    report = convdoctor.scan(tmp_path, provider="openai")
    assert (len(report.conversations), report.findings) == (2, [])


@pytest.mark.parametrize(
    ("provider", "messages"),
    [
        ("anthropic", [{"role": "system", "content": "Be brief."}, ASK, REPLY]),
        ("anthropic", [ASK, reply({"type": "thinking", "thinking": "Hm"}, USE), {**ASK, "content": [ANSWER]}, REPLY]),
        ("anthropic", [ASK, {**REPLY, "content": "", "status": "error"}, ASK, REPLY]),
        ("openai", [{"tool_calls": [], "tool_call_id": None, **message} for message in SOUND]),
    ],
)
def test_what_a_program_evidently_mends_before_sending_is_no_fault(provider, messages, tmp_path):
    save(tmp_path / "chat.json", {"title": "Tides", "messages": messages})
    add_table(tmp_path / "chat.db", messages)
    report = convdoctor.scan(tmp_path, provider=provider)
    assert (len(report.conversations), report.findings, report.failures) == (2, [], [])


def test_a_providers_error_outranks_what_a_program_seems_to_mend(tmp_path):
    store = save(tmp_path / "chat.json", numbered([ASK, REPLY, ASK], ts=1))
    assert convdoctor.scan(store, provider="anthropic").exit_status() == 0
    error = "messages.0.ts: Extra inputs are not permitted"
    assert convdoctor.scan(store, provider="anthropic", error=error).exit_status() == 1
    assert convdoctor.repair(store, provider="anthropic", error=error).exit_status() == 0
    assert "ts" not in json.loads(store.read_text())[0]


@pytest.mark.parametrize("text", [json.dumps(WEDGED), lines(*SOUND) + '{"role": "us'])
@pytest.mark.parametrize("holder", [None, "SHA256SUMS", "notes.json"])
def test_a_file_known_by_its_digest_is_never_edited(holder, text, tmp_path):
    digest = hashlib.sha256(text.encode()).hexdigest()
    store = save(tmp_path / ("chat.json" if holder else f"{digest}.json"), text)
    if holder:
        save(tmp_path / holder, {"chat.json": digest})
    result = convdoctor.repair(store)
    assert (result.exit_status(), store.read_text()) == (1, text)
    assert "digest" in result.conversations[0].declined[0]


def twice(**fields):
    return numbered([message for message in SOUND for _ in "ab"], **fields)


def in_cells(messages, **fields):
    return numbered([{"session_id": "s", "payload": message} for message in messages], **fields)


FLAT = [{"type": kind, "content": "Hi", "additional_kwargs": {}} for kind in ("human", "ai")]
REFUSED_TABLES = {
    "interleaved threads": (twice(phone=lambda n: f"p{n % 2}"), "phone seems to split"),
    "threads in turn": (numbered([ASK, REPLY, ASK, CALL, ASK, REPLY], ticket=lambda n: n // 4), "ticket"),
    "threads within a thread": (twice(session_id="s", agent=lambda n: n % 2 or None), "agent seems to split"),
    "regenerated reply": (numbered([ASK, REPLY, REPLY], parent_id=lambda n: 1 if n else None), "tree"),
    "compacted rows": (numbered(SOUND, compacted=lambda n: int(n < 2)), "compacted"),
    "summary row": ([ASK, REPLY, {"role": "summary", "content": "Tides"}, ASK], "role summary"),
    "results not stored": ([ASK, CALL, ASK], "--column tool_call_id"),
    "calls in metadata": ([ASK, {**REPLY, "extra": {"toolCalls": CALLS}}, ASK], r"\(extra\)"),
    "calls in the content": ([ASK, {**REPLY, "content": {"tool_calls": CALLS}}, ASK], "tool calls"),
    "a column of kinds": (numbered([ASK, REPLY], kind=lambda n: ("text", "tool_call")[n]), r"\(kind\)"),
    "call on its result's row": ([ASK, {**RESULT, "tool_calls": CALLS}, REPLY], "another role"),
    "results by position": ([ASK, CALL, {**RESULT, "tool_call_id": None}, REPLY], "no result names"),
    "own parts": ([ASK, reply({"type": "toolRequest", "id": "c"}), ASK], "type toolRequest"),
    "content objects": ([{**m, "content": {"text": "Hi"}} for m in (ASK, REPLY)], "holds JSON"),
    "parts beside content": ([ASK, {**REPLY, "parts": [{"kind": "call"}]}], r"\(parts\)"),
    "images": ([{**ASK, "images": ["AAAA"]}, REPLY], "media"),
    "other kinds of row": (in_cells([ASK, REPLY, {"usage": 3}]), "do not read as messages"),
    "compressed cell": (in_cells([ASK, REPLY, b"\x1f\x8b\x08\x00"]), "binary"),
    "a turn in each row": (in_cells([[ASK, CALL], [RESULT, REPLY]]), "how they join"),
    "question and answer": ([{"conversation_id": "c", "query": "Hi", "answer": "Yes"}], "looks like conversations"),
    "steps": ([{"type": kind, "output": "Hi"} for kind in ("user_message", "assistant_message")], "looks like"),
    "a flag for the speaker": ([{"is_user": 1, "text": "Hi"}], "looks like conversations"),
    "runs": ([{"runs": [{"messages": WEDGED}]}], "looks like conversations"),
    "vercel": ([{"role": "assistant", "parts": [{"type": "step-start"}]}], "Vercel"),
}


@pytest.mark.parametrize("name", REFUSED_TABLES)
def test_a_table_that_is_not_understood_is_refused(name, tmp_path):
    rows, cause = REFUSED_TABLES[name]
    assert_refused(add_table(tmp_path / "chat.db", rows), cause)


@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        ([{"blob": bytes([0x91, n])} for n in range(4)], {"message": "blob"}, "do not read as messages"),
        ([{"who": n, "what": "Hi"} for n in range(4)], {"role": "who", "content": "what"}, "role that is not known"),
        ([{"who": "tool", "what": "3"}], {"role": "who", "content": "what"}, "tool calls"),
        (twice(app=lambda n: n % 2, room="r"), {"conversation": "room"}, "differ in app"),
    ],
)
def test_naming_the_columns_lifts_no_check(rows, columns, cause, tmp_path):
    assert_refused(add_table(tmp_path / "chat.db", rows), cause, table="messages", columns=columns)


@pytest.mark.parametrize("options", [{}, {"table": "events", "columns": {"message": "content"}}])
def test_a_known_layout_is_refused_by_name_and_no_column_flag_is_suggested(options, tmp_path):
    store = add_table(
        tmp_path / "chat.db", [{"invocation_id": "i", "author": "user", "actions": "", "content": ASK}], "events"
    )
    assert_refused(store, "Google ADK(?!.*--(table|column|format))", **options)


def test_calls_in_another_table_are_not_missed(tmp_path):
    store = add_table(tmp_path / "chat.db", WEDGED, columns=["tool_call_id"])
    assert_refused(add_table(store, [{"call": "call_1", "value": "12:04"}], "tool_results"), "table tool_results")


def test_rows_in_no_certain_order_are_refused(tmp_path):
    rows = numbered(SOUND, id=lambda n: f"{9 - n}0000000-0000-4000-8000-000000000000")
    store = add_table(tmp_path / "source.db", rows, key="id TEXT")
    query(store, "CREATE TABLE t (id TEXT PRIMARY KEY, role, content, tool_calls, tool_call_id) WITHOUT ROWID")
    query(store, "INSERT INTO t SELECT * FROM messages")
    assert_refused(store, "order", table="t")


@pytest.mark.parametrize(
    "fields",
    [
        {"run_id": lambda n: n // 4},
        {"model": lambda n: f"m{n // 4}", "tokens": lambda n: n // 4},
        {"author": lambda n: ("ada", "bot", None, "bot", "bo", "bot", None, "bot")[n]},
        {"feedback": lambda n: "good" if n == 3 else None, "user_id": 7, "metadata": {"client": "web"}},
        {"parent_id": lambda n: n or None, "status": "done", "attachments": "[]"},
    ],
)
def test_other_columns_that_explain_themselves_are_no_obstacle(fields, tmp_path):
    store = add_table(tmp_path / "chat.db", numbered([*SOUND, *WEDGED], chat_id=1, **fields))
    assert convdoctor.repair(store).exit_status() == 0
    assert judge.objections(convdoctor.export(store)) == []


def test_a_new_row_takes_only_what_it_can_vouch_for(tmp_path):
    fields = {"seq": lambda n: 10 * n, "tenant": "t", "run_id": lambda n: n // 2, "cost": lambda n: n % 2 or None}
    store = add_table(tmp_path / "a.db", numbered(WEDGED, **fields), columns=["tool_call_id"])
    convdoctor.repair(store)
    assert query(store, "SELECT tenant, run_id, cost FROM messages WHERE role = 'tool'") == [("t", 0, None)]

    store = add_table(tmp_path / "b.db", numbered(WEDGED, **fields, words=int), columns=["tool_call_id"])
    assert convdoctor.repair(store).exit_status() == 0
    assert query(store, "SELECT count(*) FROM messages") == [(4,)]


def test_a_column_that_repeats_the_role_follows_the_message(tmp_path):
    messages = [ASK, RESULT, ASK]
    store = add_table(tmp_path / "a.db", in_cells(messages, role=lambda n: messages[n]["role"]))
    convdoctor.repair(store)
    assert query(store, "SELECT role, json_extract(payload, '$.role') FROM messages")[1] == ("assistant", "assistant")


def test_a_row_is_deleted_only_on_request(tmp_path):
    store = add_table(tmp_path / "a.db", in_cells([ASK, REPLY, '{"role": "us', ASK, REPLY]))
    assert (convdoctor.repair(store).exit_status(), len(query(store, "SELECT * FROM messages"))) == (1, 5)
    assert convdoctor.repair(store, quarantine=True).exit_status() == 0
    assert len(query(store, "SELECT * FROM messages")) == 4


def test_a_jsonb_cell_among_text_cells_is_read(tmp_path):
    store = add_table(tmp_path / "a.db", in_cells([ASK, REPLY, b"\xcc\x15\x47role\x47user\x77content\x27Hi"]))
    assert convdoctor.export(store)["messages"][2] == {"role": "user", "content": "Hi"}
    assert not convdoctor.scan(store).findings


def test_a_binary_cell_that_is_not_jsonb_is_refused_and_never_damage(tmp_path):
    assert_refused(add_table(tmp_path / "a.db", in_cells([ASK, REPLY, b"\x82\xa4role"])), "binary data")


def jsonb(value):
    return sqlite_jsonb.from_text(json.dumps(value).encode(), b"\0")


@pytest.mark.parametrize("cells", [WEDGED, [{"messages": WEDGED}]], ids=["a message a row", "a conversation a row"])
def test_a_repaired_jsonb_cell_stays_jsonb(tmp_path, cells):
    store = add_table(tmp_path / "a.db", in_cells(list(map(jsonb, cells))))
    before = query(store, "SELECT * FROM messages")
    assert convdoctor.repair(store).exit_status() == 0
    assert not judge.objections(convdoctor.export(store))
    after = [row[-1] for row in query(store, "SELECT * FROM messages")]
    assert after != [row[-1] for row in before]
    assert after == [jsonb(json.loads(sqlite_jsonb.to_text(cell))) for cell in after]
    convdoctor.undo(store)
    assert query(store, "SELECT * FROM messages") == before


def test_jsonb_that_would_not_keep_its_bytes_is_not_edited(tmp_path):
    wide_header = b"\xdc\0" + jsonb({"messages": [ASK, REPLY, RESULT, ASK]})[1:]
    store = add_table(tmp_path / "a.db", in_cells([wide_header]))
    assert convdoctor.repair(store).exit_status() == 1
    assert query(store, "SELECT * FROM messages")[0][-1] == wide_header


@pytest.mark.parametrize("name", ["a flag for the speaker", "interleaved threads", "vercel"])
def test_an_unread_table_fails_the_job_while_its_neighbour_is_cured(name, tmp_path):
    store = add_table(tmp_path / "a.db", WEDGED, columns=["tool_call_id"])
    add_table(store, REFUSED_TABLES[name][0], "other")
    others = query(store, "SELECT * FROM other")
    done = command.convdoctor("repair", store)
    assert done.returncode == 2 and "other" in done.stderr
    assert (convdoctor.scan(store, table="messages").exit_status(), convdoctor.scan(store).exit_status()) == (0, 2)
    assert query(store, "SELECT * FROM other") == others


def test_each_host_of_a_shared_database_reads_its_own_tables(tmp_path):
    store = add_table(tmp_path / "a.db", WEDGED, columns=["tool_call_id"])
    message = {"type": "human", "data": {"type": "human", "content": "Hi"}}
    add_table(store, [{"session_id": "s", "message": message}], "message_store")
    add_table(store, [{"role": "admin", "name": "Ada"}, {"role": "user", "name": "Bo"}], "accounts")
    report = convdoctor.scan(store)
    assert {(c.host, c.wedged) for c in report.conversations} == {("langchain-sql", False), ("table", True)}
    assert not report.failures
