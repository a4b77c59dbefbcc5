"""The frameworks that are read through a shipped layout resume the stores that were repaired through it."""

import json
from contextlib import ExitStack
from functools import cache

import pytest

import convdoctor
from tests.helpers import pictures
from tests.helpers.cases import query
from tests.hosts.frameworks.installed import driver, errors_in
from tests.hosts.frameworks.scenarios import AGENT_FRAMEWORK, AGNO, AUTOGEN, LLAMAINDEX, MODELS
from tests.provider import BEFORE_CALL, THOUGHT, Reply, accept_all, call, strictly
from tests.recorded.normal_form import normal_form

FRAMEWORKS = [AGNO, LLAMAINDEX, AGENT_FRAMEWORK, AUTOGEN]
PROMPT = "Is the kiln free on Friday?"
CUT_ARGUMENTS = '{"day": "Fri'
SAVES_EACH_STEP = {"require_per_service_call_history_persistence": True}


def by_host(value):
    return getattr(value, "host", None)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(lambda *named: stack.enter_context(driver(*named, tmp_path_factory.mktemp("home"))))


class Application:
    def __init__(self, run, provider, store, api, settings):
        self.run, self.provider, self.store = run, provider, store
        self.settings = {"api": api, "model": MODELS[api], **settings}

    def ask(self, prompt="And on Saturday?", **settings):
        return self.run(self.provider, self.store, prompt, **self.settings, **settings)

    def talk_to_a_lax_provider(self, *replies, **settings):
        self.provider.use(accept_all)
        self.provider.script = list(replies)
        outcome = self.ask(PROMPT, **settings)
        self.provider.use(strictly)
        return outcome

    def assert_cured_and_undone(self, rule, **options):
        assert self.ask() != "ok"
        options = {"at_rest": 0, "error": self.provider.turns[-1].error, **options}
        assert errors_in(self.store, **options) == {rule}
        assert convdoctor.repair(self.store, **options).written
        convdoctor.undo(self.store)
        assert self.ask() != "ok"
        assert convdoctor.repair(self.store, **options).written
        assert self.ask() == "ok"
        assert PROMPT in self.provider.turns[-1].text
        assert errors_in(self.store, at_rest=0) == set()

    def stored_text(self):
        if self.store.suffix != ".db":
            return self.store.read_text()
        table = "agno_runs" if self.store.name == AGNO.store else "llama_index_memory"
        return str(query(self.store, f"SELECT * FROM {table}"))


@pytest.fixture
def application(start, provider, tmp_path):
    def make(framework, api="chat", store=None, **settings):
        run = start(framework.variable, framework.driver)
        return Application(run, provider, store or tmp_path / framework.store, api, settings)

    return make


@pytest.mark.parametrize("framework", FRAMEWORKS, ids=by_host)
def test_cut_arguments(framework, application):
    program = application(framework)
    program.talk_to_a_lax_provider([call("call_1", "look_up", day="Monday"), ("call_2", "look_up", CUT_ARGUMENTS)])
    program.assert_cured_and_undone("invalid-tool-arguments")
    assert "Monday" in program.provider.turns[-1].text


@pytest.mark.parametrize("framework", FRAMEWORKS, ids=by_host)
def test_a_call_id_that_claude_does_not_take_changes_in_every_copy(framework, application):
    program = application(framework, "anthropic")
    program.talk_to_a_lax_provider([call("functions.look_up:0", "look_up"), call("toolu_2", "look_up")])
    program.assert_cured_and_undone("invalid-tool-call-id")
    assert "functions.look_up:0" not in program.stored_text()


@pytest.mark.parametrize("framework", [LLAMAINDEX, AGENT_FRAMEWORK, AUTOGEN], ids=by_host)
def test_a_long_call_id_changes_in_every_copy(framework, application):
    program = application(framework)
    program.talk_to_a_lax_provider([call("c" * 60, "look_up")])
    program.assert_cured_and_undone("invalid-tool-call-id")
    assert "c" * 60 not in program.stored_text()


def test_agno_replaces_a_long_call_id_itself(application):
    program = application(AGNO)
    program.talk_to_a_lax_provider([call("c" * 60, "look_up")])
    assert errors_in(program.store, provider="openai") == set()
    assert program.ask() == "ok"


@pytest.mark.parametrize("framework", [AGNO, AUTOGEN], ids=by_host)
def test_two_calls_with_one_id(framework, application):
    program = application(framework, "anthropic")
    program.talk_to_a_lax_provider([call("toolu_1", "look_up", day="Monday"), call("toolu_1", "look_up", day="Sunday")])
    program.assert_cured_and_undone("duplicate-tool-call-id")


@pytest.mark.parametrize("framework", [AGNO, LLAMAINDEX, AGENT_FRAMEWORK], ids=by_host)
def test_a_tool_name_that_the_model_made_up(framework, application):
    program = application(framework)
    program.talk_to_a_lax_provider([call("call_1", "kiln.look up")])
    program.assert_cured_and_undone("invalid-tool-name")


@pytest.mark.parametrize("framework", FRAMEWORKS, ids=by_host)
def test_an_image_that_is_too_large(framework, application):
    program = application(framework, "anthropic")
    program.talk_to_a_lax_provider([call("toolu_1", "look_up")], picture=pictures.encoded(pictures.blank(8001, 2)))
    program.assert_cured_and_undone("image-dimensions")


@pytest.mark.parametrize("framework", [AGNO, LLAMAINDEX, AGENT_FRAMEWORK], ids=by_host)
def test_thinking_from_another_account(framework, application):
    program = application(framework, "anthropic")
    program.talk_to_a_lax_provider(
        Reply(BEFORE_CALL, [call("toolu_1", "look_up")], THOUGHT), Reply("Yes.", (), THOUGHT)
    )
    program.provider.change_key()
    program.assert_cured_and_undone("invalid-thinking-signature")


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_agent_framework_cancelled_during_a_tool(api, application):
    program = application(AGENT_FRAMEWORK, api, **SAVES_EACH_STEP)
    program.talk_to_a_lax_provider([call("toolu_1" if api == "anthropic" else "call_1", "fire")])
    program.assert_cured_and_undone("missing-tool-result")


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_autogen_cancelled_during_a_tool(api, application):
    program = application(AUTOGEN, api)
    program.talk_to_a_lax_provider([call("toolu_1" if api == "anthropic" else "call_1", "fire")])
    program.assert_cured_and_undone("missing-tool-result")


def test_autogen_sends_empty_thinking_as_empty_text(application):
    program = application(AUTOGEN, "anthropic")
    program.provider.script = [Reply("", [call("toolu_1", "look_up")], THOUGHT, has_opaque_reasoning=True)]
    assert program.ask(PROMPT) != "ok"
    program.assert_cured_and_undone("empty-text-block", error=None)


def test_one_agent_of_an_autogen_team(application):
    program = application(AUTOGEN, team=True)
    program.talk_to_a_lax_provider([("call_1", "look_up", CUT_ARGUMENTS)], "Yes.", "I agree.")
    assert program.ask() != "ok"
    clerk = json.loads(program.store.read_text())["agent_states"]["clerk"]
    options = {"error": program.provider.turns[-1].error, "conversation": "agent_states/potter/agent_state"}
    assert convdoctor.repair(program.store, at_rest=0, **options).written
    assert json.loads(program.store.read_text())["agent_states"]["clerk"] == clerk
    assert program.ask() == "ok"


@pytest.mark.parametrize(("role", "rule"), [("tool", "missing-tool-result"), ("assistant", "orphan-tool-result")])
def test_llamaindex_with_a_deleted_row(role, rule, application):
    program = application(LLAMAINDEX)
    program.talk_to_a_lax_provider([call("call_1", "look_up")])
    first = "SELECT min(id) FROM llama_index_memory WHERE role = ?"
    query(program.store, f"DELETE FROM llama_index_memory WHERE id = ({first})", role)
    program.assert_cured_and_undone(rule)


@pytest.mark.parametrize(("index", "rule"), [(2, "missing-tool-result"), (1, "orphan-tool-result")])
@pytest.mark.parametrize("framework", [AGNO, AGENT_FRAMEWORK, AUTOGEN], ids=by_host)
def test_a_deleted_message(framework, index, rule, application):
    program = application(framework)
    program.talk_to_a_lax_provider([call("call_1", "look_up")])
    if framework is AGNO:
        query(program.store, "UPDATE agno_runs SET run_data = json_remove(run_data, ?)", f"$.messages[{index}]")
    elif framework is AUTOGEN:
        state = json.loads(program.store.read_text())
        del state["llm_context"]["messages"][index]
        program.store.write_text(json.dumps(state))
    else:
        lines = program.store.read_text().splitlines(keepends=True)
        program.store.write_text("".join(lines[:index] + lines[index + 1 :]))
    program.assert_cured_and_undone(rule)


@pytest.mark.parametrize("approves", [True, False])
@pytest.mark.parametrize("framework", [AGNO, AGENT_FRAMEWORK], ids=by_host)
def test_an_approval_raises_no_alarm_whether_it_is_given_or_passed_over(framework, approves, application):
    program = application(framework)
    assert program.talk_to_a_lax_provider([call("call_1", "book")], approves=approves) == (
        "ok" if approves else "paused"
    )
    assert convdoctor.scan(program.store, at_rest=0).exit_status(strict=True) == 0
    assert program.ask() == "ok"
    assert not convdoctor.scan(program.store, at_rest=0).findings


def test_agno_does_not_send_a_failed_run_again(application):
    program = application(AGNO)
    assert program.ask() == "ok"
    program.provider.script = [[("call_1", "look_up", CUT_ARGUMENTS)]]
    assert program.ask() != "ok"
    assert convdoctor.scan(program.store, at_rest=0).exit_status(strict=True) == 0
    assert program.ask() == "ok"


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize("framework", FRAMEWORKS, ids=by_host)
def test_each_step_of_simplifying_is_resumed_with_the_tools_output(framework, api, application):
    program = application(framework, api, **({"num_history_runs": 20} if framework is AGNO else {}))
    prefix, thought = ("toolu_", THOUGHT) if api == "anthropic" else ("call_", "")
    first = Reply(BEFORE_CALL, [call(f"{prefix}1", "look_up", day="Monday"), call(f"{prefix}2", "look_up")], thought)
    program.talk_to_a_lax_provider(first, picture=pictures.encoded(pictures.blank()))
    steps = 0
    while (result := convdoctor.repair(program.store, simplify=True, at_rest=0)).written:
        steps += 1
        assert program.ask() == "ok" and steps < 9
        assert all(text in program.provider.turns[-1].text for text in (PROMPT, "Monday", "The kiln is free."))
    parts = [part for message in normal_form(program.provider.turns[-1].body) for part in message["parts"]]
    assert {part["kind"] for part in parts} == {"text"}, result


@pytest.mark.parametrize("framework", [AGNO, LLAMAINDEX], ids=by_host)
def test_in_postgresql(framework, application, server):
    program = application(framework, store=server.url(server.create("SELECT 1")))
    program.talk_to_a_lax_provider([("call_1", "look_up", CUT_ARGUMENTS)])
    program.assert_cured_and_undone("invalid-tool-arguments")
