import json

import pytest

import convdoctor
from convdoctor.errors import UsageError
from convdoctor.options import Options
from convdoctor.reading.conversations import one_conversation
from convdoctor.replaying.access import Access
from convdoctor.replaying.endpoint import endpoint_for
from convdoctor.stores.view import View
from tests.helpers.cases import copy_case, lost_from, snapshot
from tests.helpers.command import convdoctor as command
from tests.helpers.stored_sessions import assert_sends


def event_file(store, number):
    return next(store.glob(f"events/event-{number:05}-*"))


def events(store):
    return [json.loads(path.read_bytes()) for path in sorted(store.glob("events/*.json"))]


def edit(path, **keys):
    path.write_text(json.dumps({**json.loads(path.read_bytes()), **keys}))


def found(store, **options):
    return [(finding.rule, finding.severity) for finding in convdoctor.scan(store, **options).findings]


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        (None, ".openhands/conversations"),
        ("OPENHANDS_PERSISTENCE_DIR", "conversations"),
        ("OPENHANDS_CONVERSATIONS_DIR", ""),
    ],
)
def test_a_bare_scan_finds_it(variable, below, home, tmp_path, monkeypatch):
    folder = (tmp_path / "elsewhere" if variable else home) / below
    folder.parent.mkdir(exist_ok=True)
    copy_case("openhands/killed-then-prompt", tmp_path).parent.rename(folder)
    if variable:
        monkeypatch.setenv(variable, str(tmp_path / "elsewhere"))
    assert [(f.host, f.conversation) for f in convdoctor.scan().findings] == [("openhands", "5e1f0c2a")]


def test_a_repair_keeps_each_file_with_its_id_and_time(tmp_path):
    store = copy_case("openhands/killed-then-prompt", tmp_path)
    before, files = events(store), set(snapshot(store))
    printed = command("repair", event_file(store, 2)).stdout
    assert "openhands --resume 5e1f0c2a" in printed and "/home/dev/harbour" in printed
    assert set(snapshot(store)) == files
    assert [(e["id"], e["timestamp"]) for e in events(store)] == [(e["id"], e["timestamp"]) for e in before]


def test_a_new_id_reaches_both_copies_and_the_result(tmp_path):
    store = copy_case("openhands/healthy", tmp_path)
    for number in (3, 5):
        event_file(store, number).write_bytes(event_file(store, number).read_bytes().replace(b"call_2", b"call_1"))
    convdoctor.repair(store, dialect="chat", provider="openai")
    action, result = events(store)[3], events(store)[5]
    assert action["tool_call"]["id"] == action["tool_call_id"] == result["tool_call_id"] != "call_1"


@pytest.mark.parametrize(("status", "is_error"), [("running", True), ("waiting_for_confirmation", False)])
def test_an_open_action_would_run_behind_the_next_prompt(status, is_error, tmp_path):
    store = copy_case("openhands/killed-then-prompt", tmp_path)
    for number in (3, 4, 5):
        event_file(store, number).unlink()
    edit(store / "base_state.json", execution_status=status)
    assert (("missing-tool-result", "error") in found(store)) == is_error


def test_what_is_forgotten_is_not_judged(tmp_path):
    store = copy_case("openhands/killed-then-prompt", tmp_path)
    forgotten = [events(store)[number]["id"] for number in (2, 4)]
    edit(event_file(store, 5), kind="Condensation", forgotten_event_ids=forgotten, summary="So far", summary_offset=2)
    assert found(store) == []
    assert lost_from(convdoctor.export(store), ["So far", "Go on", "06:12"]) == ["06:12"]


def test_a_gap_is_an_error_that_says_how_to_close_it(tmp_path):
    store = copy_case("openhands/healthy", tmp_path)
    last = event_file(store, 6)
    last.rename(last.with_name(last.name.replace("00006", "00007")))
    (finding,) = convdoctor.scan(store).findings
    assert (finding.rule, finding.severity) == ("broken-sequence", "error") and "00006" in finding.message


def test_a_tree_of_events_is_refused(tmp_path):
    store = copy_case("openhands/healthy", tmp_path)
    edit(event_file(store, 6), parent_id=events(store)[1]["id"])
    done = command("scan", store)
    assert done.returncode == 2 and "form a tree" in done.stderr


def test_each_file_cut_short_is_an_error(tmp_path):
    store = copy_case("openhands/healthy", tmp_path)
    for path, data in snapshot(store).items():
        for length in (0, 1, len(data) // 2, len(data) - 1):
            path.write_bytes(data[:length])
            assert convdoctor.scan(store).exit_status() == 1
        path.write_bytes(data)


SAME_ID = {"tool_call": {"id": "call_1", "name": "terminal", "arguments": '{"command": "again"}'}}
ORPHAN = {"kind": "AgentErrorEvent", "tool_call_id": "lost", "error": "Orphan"}
HEALED = {
    "orphan result": ({6: ORPHAN}, ["low 12:25"], ["Orphan"]),
    "repeated result": ({6: {**ORPHAN, "tool_call_id": "call_2", "error": "Second"}}, ["low 12:25"], ["Second"]),
    "open call that cannot run": (
        {3: {"action": None}, 5: {"kind": "PauseEvent"}},
        ["High water"],
        ["Looking.", "call_"],
    ),
    "one id twice": ({3: SAME_ID, 5: {"tool_call_id": "call_1"}}, ["high 06:12"], ["again", "low 12:25"]),
    "blank text": ({2: {"thought": [{"type": "text", "text": "\t"}]}}, ["high 06:12"], [r'"\t"']),
}


@pytest.mark.parametrize("name", HEALED)
def test_it_heals(name, tmp_path):
    store = copy_case("openhands/healthy", tmp_path)
    changes, present, absent = HEALED[name]
    for number, keys in changes.items():
        edit(event_file(store, number), **keys)
    assert_sends(store, present, absent)


@pytest.mark.parametrize(("provider", "dialect"), [(None, "anthropic"), ("openai", "chat"), ("gemini", "gemini")])
def test_a_named_provider_is_judged_in_its_own_dialect(provider, dialect, tmp_path):
    (report,) = convdoctor.scan(copy_case("openhands/healthy", tmp_path), provider=provider).conversations
    assert (report.dialect, report.findings) == (dialect, [])


@pytest.mark.parametrize(
    ("model", "base_url", "is_custom"),
    [
        ("gpt-4.1", "http://127.0.0.1:8000/v1", True),
        ("gpt-5", "https://gateway.example/api.openai.com", True),
        ("claude-sonnet-4-5", "gateway.example", True),
        ("openai/gpt-4.1", "http://127.0.0.1:8000/v1", True),
        ("openai/gpt-4.1", "https://api.openai.com/v1", False),
        ("gpt-4.1", "https://api.openai.com/v1", False),
        ("openai/gpt-4.1", None, False),
    ],
)
def test_a_conversation_with_another_server_is_not_replayed_to_the_models_maker(
    model, base_url, is_custom, tmp_path, monkeypatch
):
    store = copy_case("openhands/healthy", tmp_path)
    edit(store / "base_state.json", agent={"llm": {"model": model, "base_url": base_url}})
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with View() as view:
        conversation = one_conversation(view, str(store), Options()).conversation
    # The address is only worked out here. Nothing is sent to it.
    if is_custom:
        with pytest.raises(UsageError, match="custom provider"):
            endpoint_for(conversation, Access(), Options())
    else:
        assert str(endpoint_for(conversation, Access(), Options())) == "https://api.openai.com/v1/chat/completions"


@pytest.mark.parametrize(
    ("stored", "options", "key"),
    [
        ("anthropic/claude-sonnet-4-5", {"provider": "openai", "model": "gpt-5"}, "input"),
        ("anthropic/claude-sonnet-4-5", {"provider": "openai", "model": "o3"}, "messages"),
        ("openai/gpt-4.1", {"model": "gpt-5"}, "input"),
        ("openai/gpt-5", {"model": "gpt-4.1"}, "messages"),
        ("openai/gpt-4.1", {"model": "gpt-5", "dialect": "chat"}, "messages"),
    ],
)
def test_the_named_model_chooses_between_openais_two_apis(stored, options, key, tmp_path):
    store = copy_case("openhands/healthy", tmp_path)
    edit(store / "base_state.json", agent={"llm": {"model": stored}})
    assert key in convdoctor.export(store, **options)
