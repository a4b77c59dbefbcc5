"""Real agents replay reasoning or a file that the provider refuses, and go on once that is repaired."""

import json

import pytest

import convdoctor
from tests.helpers import agents
from tests.helpers.agents import PROMPT
from tests.helpers.cases import lost_from
from tests.provider import ANSWER, BEFORE_CALL, REASONING_ERRORS

ROUTES = [
    *((agents.Opencode, api) for api in ("responses", "anthropic", "gemini")),
    (agents.OpencodeOnOpenRouter, "chat"),
    (agents.KiloCode, "responses"),
    *((agents.Pi, api) for api in ("responses", "chat", "anthropic", "gemini")),
    (agents.OldPi, "responses"),
    (agents.OpenClaw, "responses"),
    (agents.Hermes, "responses"),
    (agents.OpenHands, "responses"),
    (agents.Copilot, "anthropic"),
    (agents.Goose, "chat"),
]
RECORD_NO_ERRORS = (agents.Hermes, agents.Goose)


def secrets_in(request, agent):
    return [secret for secret in agent.provider.issued if secret in json.dumps(request)]


@pytest.mark.parametrize(("kind", "api"), ROUTES, ids=lambda value: getattr(value, "__name__", value))
def test_refused_reasoning_is_found_repaired_and_resumed(kind, api, home):
    with kind(home, api, reasons=True) as agent:
        assert agent.turn(PROMPT, [agent.reading("call_1")])
        assert convdoctor.scan(agent.store).findings == []
        exported = convdoctor.export(agent.store)
        agent.provider.change_key()
        agent.turn("Go on")
        refused = agent.provider.turns[0]
        assert refused.error
        assert secrets_in(exported, agent) == secrets_in(refused.body, agent)

        options = {"error": REASONING_ERRORS[api]} if kind in RECORD_NO_ERRORS else {}
        assert convdoctor.scan(agent.store, **options).exit_status() == 1
        assert convdoctor.repair(agent.store, **options).exit_status() == 0
        request = agent.turn("And the moon?")
        assert request and len(agent.provider.turns) == 1
        assert lost_from(request, [PROMPT, BEFORE_CALL, "high 06:40", ANSWER, "And the moon?"]) == []
        assert convdoctor.scan(agent.store).exit_status() == 0


@pytest.mark.parametrize(("model", "count"), [("claude-sonnet-4-5", 1), ("claude-sonnet-4-6", 3)])
def test_openclaw_sends_the_thinking_that_is_exported(model, count, home):
    with agents.OpenClaw(home, "anthropic", model, reasons=True) as agent:
        assert agent.turn(PROMPT, [agent.reading("call1")])
        exported = secrets_in(convdoctor.export(agent.store), agent)
        assert exported == secrets_in(agent.turn("Go on"), agent) and len(exported) == count
        assert convdoctor.scan(agent.store).findings == []


def test_a_workbook_that_copilot_attached_is_refused_and_repaired(home):
    with agents.Copilot(home, "responses", reasons=True) as agent:
        workbook = agent.project / "beds.xlsx"
        workbook.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(16))
        agent.provider.refused["0M8R4KGx"] = "The file you uploaded is badly formatted or corrupted."
        agent.attachments = [workbook]
        assert not agent.turn(PROMPT)
        agent.resumes_after(keeps=["(beds.xlsx) was removed here"])
