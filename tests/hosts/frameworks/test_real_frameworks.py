"""LangChain.js, the Vercel AI SDK, Google ADK and Strands, wedged for real and resumed after the repair."""

import json
from functools import partial

import pytest

import convdoctor
from tests.helpers import pictures
from tests.helpers.cases import lost_from
from tests.helpers.postgres import PASSWORD, running_server
from tests.hosts.frameworks.installed import assert_cured_and_undone, driver, errors_in
from tests.provider import Reply


@pytest.fixture(scope="module")
def postgres():
    with running_server() as server:
        yield server


def framework(variable, script):
    @pytest.fixture(scope="module")
    def process(tmp_path_factory):
        with driver(variable, script, tmp_path_factory.mktemp("home")) as run:
            yield run

    return process


langchain_js = framework("LANGCHAIN_JS_DIR", "langchain_js.mjs")
vercel_ai = framework("VERCEL_AI_DIR", "vercel_ai.mjs")
google_adk = framework("GOOGLE_ADK_DIR", "google_adk_turns.py")
strands = framework("STRANDS_DIR", "strands_turns.py")


def use_tools(ask, provider, *names, ids=None):
    first = len(provider.turns)
    calls = [(ids or f"toolu_{first}_{n}", name, "{}") for n, name in enumerate(names)]
    provider.script.append(Reply(calls=calls))
    return ask(f"Question {first}.")


@pytest.fixture
def n8n(langchain_js, postgres, provider):
    name = postgres.create("SELECT 1")
    store = {"host": str(postgres.folder), "user": "owner", "password": PASSWORD, "database": name}
    return partial(langchain_js, provider, store), name


def test_langchain_js_window_that_starts_on_a_result(n8n, postgres, provider):
    ask, url = partial(n8n[0], k=5), postgres.url(n8n[1])
    for _ in range(3):
        assert use_tools(ask, provider, "look_up") == "ok"
    assert_cured_and_undone(ask, url, "orphan-tool-result", window=11)
    assert [ask(f"Turn {n}.") for n in range(6)] == ["ok"] * 6


@pytest.mark.parametrize("spoiled", ['message || \'{"type": "user"}\'', "message - 'type'", "'{}'"])
def test_langchain_js_row_that_does_not_load(n8n, postgres, provider, spoiled):
    ask, name = n8n
    provider.script = [Reply(calls=[("call_1", "look_up", "{}")]), "Yes, all day."]
    assert ask("Is the kiln free?") == "ok"
    postgres.run(name, f"UPDATE n8n_chat_histories SET message = {spoiled} WHERE id = 4")
    assert_cured_and_undone(ask, postgres.url(name), "malformed-record")
    assert lost_from(provider.turns[-1].body, ["Yes, all day."]) == ([] if spoiled != "'{}'" else ["Yes, all day."])


def test_langchain_js_arguments_cut_off(n8n, postgres, provider):
    ask, name = n8n
    provider.script.append(Reply(calls=[("call_1", "look_up", '{"day": "fr')]))
    assert ask("Is the kiln free?") == "ok"
    assert ask("Any news?") != "ok"
    assert convdoctor.repair(postgres.url(name)).exit_status() == 0
    assert ask("And now?") == "ok"


def test_langchain_js_arguments_cut_off_on_responses(n8n, postgres, provider):
    ask = partial(n8n[0], api="responses", model="gpt-5")
    provider.script.append(Reply("One moment.", [("call_1", "look_up", '{"day": "fr')]))
    assert ask("Is the kiln free?") == "ok"
    assert ask("Any news?") != "ok"
    assert convdoctor.repair(postgres.url(n8n[1])).written
    assert ask("And now?") == "ok"


def test_langchain_js_reasoning_of_another_account(n8n, postgres, provider):
    ask = partial(n8n[0], api="responses", model="gpt-5")
    provider.reasons = True
    assert use_tools(ask, provider, "look_up") == "ok"
    provider.change_key()
    assert (error := ask("Any news?")) != "ok"
    assert convdoctor.repair(postgres.url(n8n[1]), error=error).exit_status() == 0
    assert ask("And now?") == "ok"
    assert lost_from(provider.turns[-1].body, ["Question 0.", "The kiln is free."]) == []


@pytest.mark.parametrize(
    ("tool", "rule"), [("ask_browser", "missing-tool-result"), ("fail_silently", "empty-error-result")]
)
def test_vercel_ui_messages(vercel_ai, provider, tmp_path, tool, rule):
    ask = partial(vercel_ai, provider, store := tmp_path / "chat.json")
    assert use_tools(ask, provider, "look_up") == "ok"
    use_tools(ask, provider, "look_up", tool)
    assert_cured_and_undone(ask, store, rule)
    assert convdoctor.export(store)["messages"][:4] == provider.turns[-1].body["messages"][:4]


def test_vercel_approval_that_is_never_given_does_no_harm(vercel_ai, provider, tmp_path):
    ask = partial(vercel_ai, provider, store := tmp_path / "chat.json")
    assert use_tools(ask, provider, "book") == "ok"
    assert convdoctor.scan(store, at_rest=0).exit_status(strict=True) == 0
    assert ask("Never mind.") == "ok"
    assert errors_in(store) == set()
    assert convdoctor.repair(store, host_version="6.0.347").written
    assert ask("The repair for version 6 passes validation too.") == "ok"


def test_vercel_model_messages(vercel_ai, provider, tmp_path):
    ask = partial(vercel_ai, provider, store := tmp_path / "chat.json", layout="model")
    assert use_tools(ask, provider, "look_up", "ask_browser") == "ok"
    store.write_text(json.dumps([*json.loads(store.read_text()), {"role": "user", "content": "Hello?"}]))
    assert_cured_and_undone(ask, store, "missing-tool-result")


@pytest.fixture(params=["SqliteSessionService", "DatabaseSessionService on SQLite", "on PostgreSQL"])
def adk_store(request, google_adk, tmp_path):
    """What ADK is given, and what convdoctor is."""
    if request.param != "on PostgreSQL":
        path = tmp_path / "sessions.db"
        return str(path) if request.param == "SqliteSessionService" else f"sqlite+aiosqlite:///{path}", path
    postgres = request.getfixturevalue("postgres")
    name = postgres.create("SELECT 1")
    return postgres.url(name, driver="+asyncpg"), postgres.url(name)


def test_google_adk_long_running_call_that_is_never_answered(google_adk, provider, adk_store):
    ask, store = partial(google_adk, provider, adk_store[0]), adk_store[1]
    assert use_tools(ask, provider, "look_up") == "ok"
    assert use_tools(ask, provider, "start_firing") == "ok"
    assert not convdoctor.repair(store, at_rest=0, strict=True).written
    assert ask("Hello?") != "ok"
    (conversation,) = convdoctor.scan(store).conversations
    assert conversation.id == "studio/ada/s1" and "not answered" in conversation.last_error
    assert_cured_and_undone(ask, store, "missing-tool-result")


def test_google_adk_one_id_twice_in_a_reply(google_adk, provider, tmp_path):
    ask = partial(google_adk, provider, store := tmp_path / "sessions.db")
    assert use_tools(ask, provider, "look_up", "look_up", ids="toolu_same") != "ok"
    assert_cured_and_undone(ask, store, "duplicate-tool-call-id")


@pytest.mark.parametrize(
    ("tool", "rule"), [("say_nothing", "empty-text-block"), ("fail_silently", "empty-error-result")]
)
@pytest.mark.parametrize("snapshots", [False, True])
def test_strands_tool_with_no_output(strands, provider, tmp_path, tool, rule, snapshots):
    ask = partial(strands, provider, store := tmp_path / "sessions", snapshots=snapshots)
    assert use_tools(ask, provider, "look_up") == "ok"
    assert use_tools(ask, provider, tool) != "ok"
    assert_cured_and_undone(ask, store, rule, provider="bedrock")


def test_strands_picture_in_another_format_than_it_says(strands, provider, tmp_path):
    ask, png = partial(strands, provider, store := tmp_path / "sessions"), pictures.blank()

    assert ask("What is this?", picture=pictures.encoded(png), picture_format="jpeg") == "ok"
    assert convdoctor.repair(store, provider="bedrock").written
    assert ask("Look again.") == "ok"
    assert provider.turns[-1].body["messages"][0]["content"][1] == {
        "image": {"format": "png", "source": {"bytes": pictures.encoded(png)}}
    }


def test_strands_snapshot_with_a_corrupt_pdf(strands, provider, tmp_path):
    ask = partial(strands, provider, store := tmp_path / "sessions", snapshots=True)
    assert ask("Read this.", pdf=pictures.encoded(b"<html>Not found</html>")) != "ok"
    assert [(each.host, each.id) for each in convdoctor.scan(store).conversations] == [("strands", "s1/default")]
    assert_cured_and_undone(ask, store, "corrupt-document")


@pytest.mark.parametrize("is_healed", [True, False])
def test_strands_snapshot_is_healed_only_at_its_end(strands, provider, tmp_path, is_healed):
    ask = partial(strands, provider, store := tmp_path / "sessions", snapshots=True)
    assert use_tools(ask, provider, "look_up") == "ok"
    (file,) = store.rglob("snapshot_latest.json")
    snapshot = json.loads(file.read_bytes())
    snapshot["data"]["messages"][2:] = [] if is_healed else [{"role": "user", "content": [{"text": "Hello?"}]}]
    file.write_text(json.dumps(snapshot))
    if is_healed:
        assert errors_in(store, at_rest=0) == set() and ask("Any news?") == "ok"
    else:
        assert_cured_and_undone(ask, store, "missing-tool-result")
