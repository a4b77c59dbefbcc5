"""The stores of LangChain.js, the Vercel AI SDK, Google ADK, Strands and Open WebUI, with invented content."""

import json
import re
from base64 import urlsafe_b64encode
from datetime import UTC, datetime

import pytest

import convdoctor
from convdoctor.options import Options
from convdoctor.reading.conversations import each_conversation
from convdoctor.reading.discovery import find_stores
from convdoctor.stores.view import View
from tests.helpers import judge, pictures
from tests.helpers.cases import FIXTURES, copy_case, lost_from, make_database, query, read_case, snapshot
from tests.helpers.postgres import running_server


def found(store, **options):
    report = convdoctor.scan(store, **options)
    assert not report.failures
    return sorted({(finding.severity, finding.rule) for finding in report.findings})


def refusal(store, **options):
    with pytest.raises(convdoctor.ConvdoctorError) as caught:
        convdoctor.scan(store, **options)
    return caught.value.cause


def read(store, **options):
    with View() as view:
        return [each for _, each in each_conversation(view, find_stores(view, [str(store)], Options(**options)))]


def cured(store, **options):
    assert convdoctor.repair(store, **options).written
    request = convdoctor.export(store, **{key: value for key, value in options.items() if key != "strict"})
    assert judge.objections(request) == []
    return request


@pytest.fixture(scope="module")
def postgres():
    with running_server() as server:
        yield server


@pytest.mark.parametrize(
    "name",
    [
        "langchain-js/window-cuts-pair",
        "langchain-js/unknown-type",
        "vercel-ai/chatbot-template",
        "open-webui/cut-off-arguments",
        "open-webui/node-without-role",
    ],
)
def test_postgresql_reads_and_is_repaired_like_sqlite(name, postgres, tmp_path):
    script = next((FIXTURES / name).glob("*.sql")).read_text(encoding="utf-8")
    database = postgres.create(
        re.sub(r"BOOLEAN( DEFAULT \S+)?", "INTEGER,", script).replace(",,", ",").replace("INTEGER, NOT", "INTEGER NOT")
    )
    url, file, options = postgres.url(database), copy_case(name, tmp_path), read_case(name).get("options", {})
    before = postgres.snapshot(database)
    assert found(url, **options) == found(file, **options) != []
    assert cured(url, **options) == cured(file, **options)
    convdoctor.undo(url)
    assert postgres.snapshot(database) == before


@pytest.mark.parametrize(
    "name",
    [
        "vercel-ai/chatbot-template",
        "google-adk/healthy",
        "google-adk/long-running-call",
        "open-webui/node-without-role",
    ],
)
def test_the_owner_is_known_and_old_conversations_are_left_out_of_the_query(name, tmp_path):
    store = copy_case(name, tmp_path)
    assert [each.about.owner for each in read(store, since=datetime(2020, 1, 1, tzinfo=UTC))] == ["ada"]
    assert read(store, since=datetime(2090, 1, 1, tzinfo=UTC)) == []


# LangChain.js


def flat_history(path, *messages):
    make_database(path, "CREATE TABLE memory (id INTEGER PRIMARY KEY, session_id TEXT, message TEXT)")
    for message in messages:
        row = json.dumps({"additional_kwargs": {}, **message})
        query(path, "INSERT INTO memory (session_id, message) VALUES ('s', ?)", row)
    return path


def test_langchain_js_window_counts_rows_where_anthropic_merges_them(tmp_path):
    calls = [{"id": id, "name": "look_up", "args": {}} for id in "abc"]
    results = [{"type": "tool", "content": "Free.", "tool_call_id": id} for id in "abc"]
    asked, said = {"type": "human", "content": "Which?"}, {"type": "ai", "content": "All."}
    store = flat_history(tmp_path / "a.db", asked, {"type": "ai", "content": "", "tool_calls": calls}, *results, said)
    assert found(store, provider="anthropic", window=7) == []
    assert found(store, provider="anthropic", window=5) == [("error", "orphan-tool-result")]
    assert lost_from(cured(store, provider="anthropic", window=5), ["Free.", "All."]) == []


def test_langchain_js_sends_no_invalid_call_beside_valid_ones(tmp_path):
    calls = {"tool_calls": [{"id": "a", "name": "f", "args": {}}], "invalid_tool_calls": [{"id": "b", "args": "{"}]}
    rows = [{"type": "human", "content": "Go."}, {"type": "ai", "content": "", **calls}]
    assert found(flat_history(tmp_path / "a.db", *rows, {"type": "tool", "content": "Ok.", "tool_call_id": "a"})) == []


# The Vercel AI SDK


def ui(role, *parts):
    return {"id": "m", "role": role, "parts": [{"type": "text", "text": p} if type(p) is str else p for p in parts]}


def tool_part(state, **more):
    return {"type": "tool-look_up", "toolCallId": "toolu_1", "state": state, **more}


def chat_file(folder, value):
    (path := folder / "chat.json").write_text(json.dumps(value))
    return path


@pytest.mark.parametrize(
    ("part", "rule"),
    [
        (tool_part("approval-requested", input={}, approval={"id": "p"}), "missing-tool-result"),
        (tool_part("output-error", rawInput='{"day', errorText="Invalid input"), "tool-arguments-not-object"),
        ("", "empty-message"),
    ],
)
def test_vercel_faults_that_only_version_6_sends(part, rule, tmp_path):
    store = chat_file(tmp_path, [ui("user", "Go."), ui("assistant", {"type": "step-start"}, part), ui("user", "Well?")])
    assert found(store, provider="anthropic", host_version="7.1.5") == []
    assert found(store, provider="anthropic", host_version="6.0.347") == [("error", rule)]
    cured(store, provider="anthropic", host_version="6.0.347")


def test_vercel_call_at_the_end_may_be_waiting_for_the_browser(tmp_path):
    messages = [ui("user", "Go."), ui("assistant", tool_part("input-available", input={}))]
    store = chat_file(tmp_path, {"id": "chat", "title": "About messages", "messages": messages})
    assert found(store, at_rest=0) == [("warning", "missing-tool-result")]


def test_vercel_file_is_recognised_although_only_its_start_is_sampled(tmp_path):
    open_call = ui("assistant", tool_part("input-available", input={}))
    store = chat_file(
        tmp_path,
        [ui("user", "Go."), ui("assistant", "word " * 20_000), ui("user", "More."), open_call, ui("user", "Well?")],
    )
    assert found(store) == [("error", "missing-tool-result")]


@pytest.mark.parametrize(
    "value",
    [
        [ui("user", "Go."), ui("assistant", {"type": "step-start"}, {"type": "tool-invocation", "toolInvocation": {}})],
        [ui("user", "Go."), ui("assistant", {"type": "step-start"}, "Done."), {"note": "not a message"}],
        {"chats": {"one": [ui("user", "Go."), ui("assistant", {"type": "step-start"}, "Done.")]}},
    ],
)
def test_vercel_layouts_that_are_not_read_are_refused(value, tmp_path):
    assert re.search("SDK|UIMessage", refusal(chat_file(tmp_path, value)))


def test_vercel_mends_a_pictures_type_and_text_behind_a_call(tmp_path):
    url = f"data:image/jpeg;base64,{pictures.encoded(pictures.blank())}"
    asked = ui("user", "See.", {"type": "file", "mediaType": "image/jpeg", "url": url})
    store = chat_file(tmp_path, [asked, ui("assistant", tool_part("output-available", output="Free."), "Done.")])
    assert found(store, provider="anthropic") == []
    assert "image/png" in json.dumps(convdoctor.export(store, provider="anthropic"))
    asked["parts"][1]["url"] = url[:63]
    assert found(chat_file(tmp_path, [asked]), provider="anthropic") == [("error", "corrupt-image")]
    asked["parts"][1]["providerReference"] = {"anthropic": "file_1"}
    assert found(chat_file(tmp_path, [asked]), provider="anthropic") == []


@pytest.mark.parametrize("is_running", [True, False])
def test_vercel_async_tool_has_a_running_result_first(is_running, tmp_path):
    def part(kind, id, **more):
        return {"type": kind, "toolCallId": id, "toolName": "look_up", **more}

    def answer(id, text, **more):
        return part("tool-result", id, output={"type": "text", "value": text}, **more)

    status = {"providerOptions": {"anthropic": {"status": "running"}}} if is_running else {}
    messages = [
        {"role": "user", "content": "Free?"},
        {"role": "assistant", "content": [part("tool-call", "toolu_1", input={})]},
        {"role": "tool", "content": [answer("toolu_1", "Running.", **status)]},
        {"role": "assistant", "content": [part("tool-call", "toolu_2", input={})]},
        {"role": "tool", "content": [answer("toolu_2", "It arrived."), answer("toolu_1", "Free.")]},
    ]
    assert found(chat_file(tmp_path, messages)) == ([] if is_running else [("error", "orphan-tool-result")])
    open_call = tool_part("input-available")
    step = {"type": "step-start", "runningToolResults": [answer(open_call["toolCallId"], "Running.")] * is_running}
    store = chat_file(tmp_path, [ui("user", "Free?"), ui("assistant", step, open_call), ui("user", "Well?")])
    assert found(store) == ([] if is_running else [("error", "missing-tool-result")])


def test_langchain_js_picture_in_a_standard_block(tmp_path):
    picture = {"type": "image", "mimeType": "image/png", "data": pictures.encoded(pictures.blank())}
    store = tmp_path / "history.db"
    flat_history(store, {"type": "human", "content": [picture]})
    assert found(store, provider="anthropic") == []


MODEL_MESSAGES = [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "a", "toolName": "f", "input": {}}]},
    {"role": "user", "content": "Well?"},
    {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "z", "output": {"type": "json", "value": 417}}]},
]


@pytest.mark.parametrize("layout", ["a row for the chat", "a row for each message", "role and content", "file"])
def test_vercel_model_messages_wherever_they_are_kept(layout, tmp_path):
    store = tmp_path / "app.db"
    if layout == "file":
        store = chat_file(tmp_path, MODEL_MESSAGES)
    elif layout == "a row for the chat":
        make_database(store, "CREATE TABLE chats (id TEXT PRIMARY KEY, messages TEXT)")
        query(store, "INSERT INTO chats VALUES ('c', ?)", json.dumps(MODEL_MESSAGES))
    elif layout == "a row for each message":
        make_database(store, "CREATE TABLE log (id INTEGER PRIMARY KEY, chat_id TEXT, message TEXT)")
        for message in MODEL_MESSAGES:
            query(store, "INSERT INTO log VALUES (NULL, 'c', ?)", json.dumps(message))
    else:
        make_database(store, "CREATE TABLE log (id INTEGER PRIMARY KEY, chat_id TEXT, role TEXT, content TEXT)")
        for role, content in (message.values() for message in MODEL_MESSAGES):
            cell = content if type(content) is str else json.dumps(content)
            query(store, "INSERT INTO log VALUES (NULL, 'c', ?, ?)", role, cell)
    before = snapshot(tmp_path)
    assert [each.host for each in convdoctor.scan(store).conversations] == ["vercel-ai"]
    assert lost_from(cured(store, provider="openai"), ["Go.", "Well?", "417"]) == []
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


# Google ADK

ADK_TABLES = """
CREATE TABLE sessions (app_name TEXT, user_id TEXT, id TEXT, update_time REAL, PRIMARY KEY (app_name, user_id, id));
CREATE TABLE events (id TEXT, app_name TEXT, user_id TEXT, session_id TEXT, invocation_id TEXT, timestamp REAL,
    event_data TEXT, PRIMARY KEY (app_name, user_id, session_id, id));
"""
CALL = {"function_call": {"id": "toolu_1", "name": "look_up", "args": {}}}
RESULT = {"function_response": {"id": "toolu_1", "name": "look_up", "response": {"result": "Free."}}}


def event(author, *parts, **more):
    role = "user" if author == "user" or RESULT in parts else "model"
    content = {"role": role, "parts": [{"text": part} if type(part) is str else part for part in parts]}
    return {"author": author, **({"content": content} if parts else {}), **more}


def adk_session(folder, *events, user="ada"):
    if not (store := folder / "sessions.db").exists():
        make_database(store, ADK_TABLES)
    query(store, "INSERT INTO sessions VALUES ('studio', ?, 's/1', 0)", user)
    for n, each in enumerate(events, 1):
        data = {"id": f"e{n}", "invocation_id": f"i{n}", "timestamp": 1e9 + n, **each}
        row = (data["id"], user, data["invocation_id"], data["timestamp"], json.dumps(data))
        query(store, "INSERT INTO events VALUES (?, 'studio', ?, 's/1', ?, ?, ?)", *row)
    return store


def test_adk_users_who_share_a_session_id_have_conversations_of_their_own(tmp_path):
    adk_session(tmp_path, event("user", "Go."), event("potter", CALL), event("user", "Well?"))
    store = adk_session(tmp_path, event("user", "Go."), event("potter", CALL), event("potter", RESULT), user="bo")
    verdicts = {each.id: each.wedged for each in convdoctor.scan(store).conversations}
    assert verdicts == {"studio/ada/s%2F1": True, "studio/bo/s%2F1": False}
    cured(store, conversation="studio/ada")
    ((id, time, data),) = query(store, "SELECT id, timestamp, event_data FROM events WHERE id NOT LIKE 'e_'")
    assert json.loads(data).items() >= {"id": id, "timestamp": time, "author": "potter", "invocation_id": "i2"}.items()
    assert 1e9 + 2 < time < 1e9 + 3


def test_adk_conversation_is_found_by_its_session_id(tmp_path):
    assert convdoctor.export(copy_case("google-adk/healthy", tmp_path), conversation="s1")["messages"]


SUMMARY = {"start_timestamp": 1e9, "end_timestamp": 1e9 + 2, "compacted_content": event("x", "So far.")["content"]}


@pytest.mark.parametrize(
    ("later", "sent"),
    [
        (event("user", actions={"rewind_before_invocation_id": "i1"}), "Well?"),
        (event("user", actions={"compaction": SUMMARY}), "So far."),
        (event("clerk", "I take over."), "[potter] called tool `look_up`"),
        (event("potter", "Another branch.", branch="root.b"), "Another branch."),
    ],
)
def test_adk_open_call_that_is_not_sent_as_a_call(later, sent, tmp_path):
    store = adk_session(
        tmp_path, event("user", "Go."), event("potter", CALL, branch="root.a"), later, event("user", "Well?")
    )
    assert not convdoctor.scan(store, provider="anthropic").wedged
    assert lost_from(convdoctor.export(store, provider="anthropic"), [sent]) == []


def test_adk_moves_a_late_result_and_reads_url_safe_pictures(tmp_path):
    picture = {
        "inline_data": {
            "mime_type": "image/png",
            "data": urlsafe_b64encode(pictures.saved(pictures.noise(30, 30))).decode(),
        }
    }
    events = [event("user", "Go.", picture), event("potter", CALL), event("user", "Well?"), event("potter", RESULT)]
    assert found(adk_session(tmp_path, *events), provider="anthropic") == []


def test_adk_counts_the_failures_since_the_last_reply(tmp_path):
    store = copy_case("google-adk/long-running-call", tmp_path)
    (report,) = convdoctor.scan(store).conversations
    assert report.failed_turns == 2 and report.last_worked < report.failing_since < report.updated


def test_adk_layouts_that_are_not_read_are_refused(tmp_path, tmp_path_factory):
    assert "live" in refusal(adk_session(tmp_path, event("user", input_transcription={"text": "Hello"})))
    assert "ADK's layout" in refusal(
        adk_session(tmp_path_factory.mktemp("odd"), event("user", long_running_tool_ids=True))
    )
    old = "CREATE TABLE events (id TEXT, invocation_id TEXT, author TEXT, actions BLOB, content TEXT)"
    assert "older schema" in refusal(make_database(tmp_path / "old.db", old))


# Strands


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


@pytest.fixture
def agent(tmp_path):
    return copy_case("strands/empty-result", tmp_path) / "session_s1" / "agents" / "agent_default"


def test_strands_trimmed_files_are_not_read(agent):
    (agent / "messages" / "message_0.json").write_text("{")
    assert ("error", "unreadable-record") in found(agent)
    summary = {"role": "user", "content": [{"text": "So far."}]}
    state = {"removed_message_count": 11, "summary_message": summary}
    edit_json(agent / "agent.json", lambda value: value["conversation_manager_state"].update(state))
    assert found(agent) == [] and convdoctor.export(agent)["messages"] == [summary]


def test_strands_sends_and_repairs_the_redacted_message(agent):
    path = agent / "messages" / "message_10.json"
    edit_json(path, lambda value: value.update(redact_message=value["message"], message={"content": "secret"}))
    assert "secret" not in json.dumps(cured(agent))
    assert json.loads(path.read_text())["message"] == {"content": "secret"}


def test_strands_message_lost_from_the_middle_is_a_warning_that_is_cured_in_place(agent):
    convdoctor.repair(agent)
    (agent / "messages" / "message_1.json").unlink()
    assert ("warning", "orphan-tool-result") in found(agent) and not convdoctor.scan(agent).wedged
    cured(agent, strict=True)


# Open WebUI


def node(id, parent, role, *children, **more):
    return {"id": id, "parentId": parent, "childrenIds": list(children), "role": role, "content": f"Text {id}.", **more}


def webui(folder, current, *nodes, **fragments):
    script = (
        "CREATE TABLE chat (id TEXT PRIMARY KEY, user_id TEXT, title TEXT, chat JSON, created_at INT, updated_at INT)"
    )
    tree = {each["id"]: {"timestamp": n, **each} for n, each in enumerate(nodes, 1)} | fragments
    chat = json.dumps({"history": {"messages": tree, "currentId": current}})
    query(
        store := make_database(folder / "webui.db", script), "INSERT INTO chat VALUES ('c', 'ada', '', ?, 1, 2)", chat
    )
    return store


@pytest.mark.parametrize(
    ("current", "parents", "finding"),
    [
        ("gone", (None, "a"), ("error", "dangling-parent")),
        ("b", (None, "gone"), ("warning", "dangling-parent")),
        ("b", ("b", "a"), ("warning", "parent-cycle")),
    ],
)
def test_open_webui_links_are_mended(current, parents, finding, tmp_path):
    store = webui(tmp_path, current, node("a", parents[0], "user", "b"), node("b", parents[1], "assistant"))
    assert finding in found(store)
    assert [message["content"] for message in cured(store, strict=True)["messages"]] == ["Text a.", "Text b."]
    assert found(store) == []


def test_open_webui_fragment_with_no_place_stays_and_the_chat_goes_on_from_a_real_leaf(tmp_path):
    store = webui(tmp_path, "x", node("a", None, "user", "b"), node("b", "a", "assistant"), x={"content": "Stray."})
    assert [message["content"] for message in cured(store)["messages"]] == ["Text a.", "Text b."]
    assert "Stray." in query(store, "SELECT chat FROM chat")[0][0]


def test_open_webui_sends_only_the_current_branch_from_its_summary_on(tmp_path):
    first = [node("a", None, "user", "b"), node("b", "a", "assistant", "c")]
    last = [
        node("c", "b", "user", "d", "e", contextSummary="So far."),
        node("d", "c", "assistant"),
        node("e", "c", "assistant"),
    ]
    messages = convdoctor.export(webui(tmp_path, "d", *first, *last))["messages"]
    assert [message["content"] for message in messages] == ["[CONVERSATION SUMMARY]\nSo far.", "Text c.", "Text d."]


def test_open_webui_repair_changes_the_tree_and_the_row_alike(tmp_path):
    cured(store := copy_case("open-webui/cut-off-arguments", tmp_path))
    tree = json.loads(query(store, "SELECT chat FROM chat")[0][0])["history"]["messages"]
    rows = query(store, "SELECT substr(id, length(chat_id) + 2), output FROM chat_message WHERE output LIKE '%call_2%'")
    assert [json.loads(output) for _, output in rows] == [tree[id]["output"] for id, _ in rows] != []


def test_open_webui_chat_without_a_tree_is_refused(tmp_path):
    query(
        store := webui(tmp_path, None), "UPDATE chat SET chat = ?", json.dumps({"messages": [node("a", None, "user")]})
    )
    assert "no tree" in refusal(store)
