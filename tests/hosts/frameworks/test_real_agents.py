"""The real Agents SDK wedges its own session, is rejected, and resumes after the repair."""

from functools import partial

import pytest

import convdoctor
from tests.helpers.cases import lost_from, query
from tests.provider import Reply

FRAMEWORK = "agents"
READ = ("call_a", "read_file", '{"path": "a.txt"}')
TRUNCATED = ("call_b", "read_file", '{"path": "b.t')
SESSIONS = {
    "responses": {},
    "chat": {"api": "chat"},
    "renamed-tables": {"sessions_table": "talks", "messages_table": "lines"},
    "advanced": {"advanced": True},
}


@pytest.mark.parametrize("name", SESSIONS)
def test_truncated_arguments(name, turn, provider, store):
    turn = partial(turn, **SESSIONS[name])
    provider.script.append(Reply(calls=[READ]))
    assert turn("First question") == "ok"
    provider.script.append(Reply(calls=[TRUNCATED]))
    turn("Second question")
    assert "400" in turn("Third question")
    assert [finding.rule for finding in convdoctor.scan(store).findings] == ["invalid-tool-arguments"]

    assert convdoctor.repair(store).exit_status() == 0

    assert turn("Fourth question") == "ok"
    assert lost_from(provider.turns[-1].body, ["First question", "contents of a.txt", "Second question", "b.t"]) == []


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_reused_id(api, turn, provider, store):
    """Chat is rejected. Responses carries on without the first exchange."""
    for id, path in (("call_a", "a.txt"), ("call_b", "b.txt")):
        provider.script.append(Reply(calls=[(id, "read_file", f'{{"path": "{path}"}}')]))
        assert turn(f"Read {path}", api=api) == "ok"
    query(store, "UPDATE agent_messages SET message_data = replace(message_data, 'call_b', 'call_a')")
    assert ("400" in turn("Third question", api=api)) == (api == "chat")
    assert lost_from(provider.turns[-1].body, ["contents of a.txt"])
    assert convdoctor.scan(store).exit_status() == (api == "chat")

    assert convdoctor.repair(store, strict=api == "responses").written

    assert turn("Fourth question", api=api) == "ok"
    assert lost_from(provider.turns[-1].body, ["contents of a.txt", "contents of b.txt"]) == []


def test_branches_that_share_the_poison(turn, provider, store):
    turn = partial(turn, advanced=True)
    provider.script.append(Reply(calls=[READ, ("call_b", "read_file", '{"path": "b.txt"}')]))
    assert turn("First question") == turn("On main") == "ok"
    assert turn("On the side", branch="side", fork_at=2) == "ok"
    query(store, "DELETE FROM agent_messages WHERE message_data LIKE '%contents of a.txt%'")
    query(store, "DELETE FROM message_structure WHERE message_id NOT IN (SELECT id FROM agent_messages)")
    query(store, "UPDATE agent_messages SET message_data = replace(message_data, 'b.txt\\\"}', 'b.t')")
    assert "400" in turn("Again") and "400" in turn("Again", branch="side")

    assert convdoctor.repair(store, strict=True).exit_status(strict=True) == 0

    for branch, own, other in ((None, "On main", "On the side"), ("side", "On the side", "On main")):
        assert turn("Once more", branch=branch) == "ok"
        assert lost_from(provider.turns[-1].body, ["a.txt", "contents of b.txt", own, other]) == [other]


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_export_is_what_is_sent(api, turn, provider, store):
    provider.script.append(Reply(calls=[READ, ("call_b", "read_file", '{"path": "b.txt"}')]))
    assert turn("First question", api=api) == "ok"
    query(store, "DELETE FROM agent_messages WHERE message_data LIKE '%contents of a.txt%'")
    exported = convdoctor.export(store)

    assert turn("Second question", api=api) == "ok"

    key = "messages" if api == "chat" else "input"
    assert exported[key] == provider.turns[-1].body[key][:-1]
