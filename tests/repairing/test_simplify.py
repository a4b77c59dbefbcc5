"""`repair --simplify`, `repair --replay` and `fallbacks` take the same steps as the healer."""

import copy
import json
import subprocess
import sys

import pytest

import convdoctor
from convdoctor.programs import PROGRAMS
from tests.helpers import claude_code, judge
from tests.helpers.cases import (
    FIXTURES,
    ROOT,
    case_names,
    copy_case,
    lost_from,
    make_database,
    query,
    read_case,
    snapshot,
)
from tests.helpers.command import convdoctor as command
from tests.provider import Provider
from tests.rules.fallbacks import demands
from tests.rules.fallbacks.corpus import DIALECTS, ODDITIES, Story, marks_in, request_of
from tests.rules.fallbacks.demands import DEMANDS, demanding

ERROR = "400 Upstream said no (code Q7)"
READ_ONLY = ("recording", "trace", "llm", "gptme")
CASES = [f"{host}/healthy" for host in PROGRAMS if host not in READ_ONLY]
CASES += [name for name in case_names() if "/recorded-" in name and "reasoning" in name]


def odd_request(dialect):
    story = Story(3)
    for name in ("own key", "reasoning", "late system message", "parallel calls", "two questions", "picture"):
        ODDITIES[name](story)
    return request_of(story, dialect)


def written(folder, body):
    (folder / "request.json").write_text(json.dumps(body, indent=1))
    return folder / "request.json"


@pytest.mark.parametrize("name", CASES)
def test_each_run_goes_further_keeps_the_text_and_can_be_undone(name, tmp_path):
    case, store = read_case(name), copy_case(name, tmp_path)
    options = {"conversation": case.get("conversation"), "at_rest": 0, **case.get("options", {})}
    before = snapshot(store if store.is_dir() else store.parent)
    requests = [convdoctor.export(store, **options)]
    while (result := convdoctor.repair(store, simplify=True, **options)).written:
        request = convdoctor.export(store, **options)
        assert request not in requests and len(requests) <= 8
        assert set(judge.objections(request)) <= set(judge.objections(requests[0]))
        assert lost_from(request, case.get("keep", [])) == lost_from(requests[0], case.get("keep", []))
        assert not convdoctor.scan(store, **options).wedged
        requests.append(request)
    assert result.exit_status() == 1
    for _ in requests[1:]:
        convdoctor.undo(store)
    assert snapshot(store if store.is_dir() else store.parent) == before


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stored_request_meets_one_more_demand_with_each_run(dialect, tmp_path):
    body = odd_request(dialect)
    store = written(tmp_path, body)
    seen = []
    while convdoctor.repair(store, simplify=True, error=ERROR).written:
        seen.append(json.loads(store.read_text()))
    assert not demands.reasoning(seen[0]) and demands.odd_calls(seen[0])
    assert [is_broken.__name__ for is_broken in DEMANDS if is_broken(seen[-2])] == []
    assert demands.picture(seen[-2]) and not demands.picture(seen[-1])
    assert marks_in(seen[-1]) == marks_in(body)


def test_only_the_failing_conversation_of_a_store_is_simplified(tmp_path):
    store = tmp_path / "requests.jsonl"
    store.write_text("".join(json.dumps(odd_request("chat")) + "\n" for _ in range(2)))
    before = store.read_text().splitlines()
    with pytest.raises(convdoctor.ConvdoctorError, match="--conversation"):
        convdoctor.repair(store, simplify=True)
    convdoctor.repair(store, simplify=True, conversation=convdoctor.scan(store).conversations[1].id)
    after = store.read_text().splitlines()
    assert after[0] == before[0] and after[1] != before[1]


def test_scan_offers_it_for_an_unknown_error_and_not_for_an_outage(tmp_path):
    store = written(tmp_path, odd_request("chat"))
    shown = command("scan", store, "--error", ERROR).stdout
    assert shown.index("repair --simplify") < shown.index("convdoctor rewind")
    assert "--simplify" not in command("scan", store, "--error", "529 Overloaded").stdout


@pytest.mark.parametrize("strictness", [2, 5, 8])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_replay_writes_the_first_form_that_is_accepted(dialect, strictness, tmp_path):
    body = odd_request(dialect)
    store = written(tmp_path, body)
    with Provider(demanding(*DEMANDS[: min(strictness, 7)])) as server:
        result = convdoctor.repair(store, replay=True, base_url=server.url, model="local")
    stored = json.loads(store.read_text())
    assert result.written and marks_in(stored) == marks_in(body) and demands.picture(stored)
    assert demands.any_tools(stored) == (strictness < 7) and demands.odd_calls(stored) == (strictness < 4)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_library_yields_distinct_copies_and_leaves_its_input_alone(dialect):
    body = odd_request(dialect)
    before = copy.deepcopy(body)
    tries = list(convdoctor.fallbacks(body))
    assert body == before and len({json.dumps(each) for each in [body, *tries]}) == len(tries) + 1
    assert all(marks_in(each) == marks_in(body) for each in tries)
    assert not any(is_broken(tries[-1]) for is_broken in (*DEMANDS, demands.picture))


def test_a_plain_question_has_no_simpler_form():
    assert list(convdoctor.fallbacks([{"role": "user", "content": "When is high tide?"}])) == []


def test_the_manuals_recipe_cures_a_rejection(tmp_path):
    pytest.importorskip("openai")
    section = (ROOT / "docs/library.md").read_text(encoding="utf-8").partition("### Retrying by yourself")[2]
    recipe = section.partition("```python\n")[2].partition("```")[0]
    messages = odd_request("chat")["messages"]
    with Provider(demanding(*DEMANDS[:5])) as server:
        call = f"complete(openai.OpenAI(base_url='{server.url}/v1', api_key='k'), 'local', {messages!r})"
        subprocess.run([sys.executable, "-c", f"{recipe}\n{call}"], check=True, cwd=FIXTURES.parent)
    assert marks_in(server.seen[-1].body) == marks_in(messages) and not demands.no_turns(server.seen[-1].body)


def test_the_results_of_claude_codes_parallel_calls_survive_each_step(tmp_path):
    """Each result is the child of its own call, so all but the last lie beside the chain."""
    log = claude_code.Transcript("2.1.358")
    log.user("Read all three.")
    calls = log.reply(*(claude_code.call(f"toolu_{name}") for name in "abc"))
    for name, call in zip("abc", calls, strict=True):
        log.user([claude_code.result(f"toolu_{name}", f"output {name}")], parentUuid=call["uuid"])
    log.reply(claude_code.text("Done."))
    log.user("Thanks.")
    store = log.save(tmp_path)
    while convdoctor.repair(store, simplify=True, at_rest=0).written:
        request = convdoctor.export(store)
        assert lost_from(request, ["output a", "output b", "output c"]) == []
        assert judge.objections(request) == []
    assert "tool_result" not in json.dumps(convdoctor.export(store))


def test_after_the_last_step_newer_turns_are_simplified_too(tmp_path):
    store = tmp_path / "chat.json"
    store.write_text(json.dumps([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]))
    assert convdoctor.repair(store, simplify=True).written
    assert not convdoctor.repair(store, simplify=True).written
    store.write_text(json.dumps([*json.loads(store.read_text()), {"role": "user", "content": "Anyone?"}]))
    assert convdoctor.repair(store, simplify=True).written
    assert [message["role"] for message in json.loads(store.read_text())] == ["user", "assistant", "user"]


@pytest.mark.parametrize("error", ["maximum context length is 8192 tokens", "invalid api key"])
def test_an_error_that_no_simpler_history_cures_is_refused(error, tmp_path):
    store = tmp_path / "chat.json"
    store.write_text(json.dumps([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]))
    with pytest.raises(convdoctor.ConvdoctorError, match="cannot cure"):
        convdoctor.repair(store, simplify=True, error=error)


def test_the_steps_begin_again_when_an_older_copy_is_put_back(tmp_path):
    call = {"id": "call_with_a_long_id", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "Milk"},
        {"role": "user", "content": "Well?"},
    ]
    path = tmp_path / "chat.json"
    results = []
    for runs in (1, 4, 1):
        path.write_text(json.dumps({"model": "local", "messages": messages}))
        for _ in range(runs):
            convdoctor.repair(path, simplify=True)
        results.append(path.read_text())
    assert results[0] == results[2] != results[1]


def test_verbose_names_what_a_table_cannot_take(tmp_path):
    columns = "id INTEGER PRIMARY KEY, chat_id TEXT, role TEXT, content TEXT, tool_calls TEXT, tool_call_id TEXT"
    path = make_database(tmp_path / "app.db", f"CREATE TABLE messages({columns})")
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in "ab"]
    rows = [("user", "Look", None, None), ("assistant", "Looking.", json.dumps(calls), None)]
    rows += [*(("tool", "Milk", None, id) for id in "ab"), ("assistant", "Milk.", None, None)]
    for row in rows:
        query(path, "INSERT INTO messages VALUES (NULL, 'c', ?, ?, ?, ?)", *row)
    assert "Not simplified: this turn makes 2 tool calls" in command("repair", path, "--simplify", "-v").stdout
