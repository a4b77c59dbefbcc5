"""Hermes on APIs other than Chat Completions. What is expected is what its own converters gave."""

import json

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import copy_case, lost_from, query, snapshot

UNDECRYPTABLE = "400 invalid_encrypted_content"


def billed(tmp_path, provider, model, case="healthy"):
    store = copy_case(f"hermes/{case}", tmp_path)
    query(store, "UPDATE sessions SET billing_provider = ?, model = ?", provider, model)
    for column in ("reasoning_details", "codex_reasoning_items", "codex_message_items"):
        query(store, f"ALTER TABLE messages ADD {column} TEXT")
    return store


def keep(store, row, column, *items):
    query(store, f"UPDATE messages SET {column} = ? WHERE id = ?", json.dumps(items), row)


def reasoning(id, **keys):
    return {"type": "reasoning", "id": id, "summary": [], "encrypted_content": f"sealed-{id}", **keys}


def said(id, text):
    return {"type": "message", "role": "assistant", "id": id, "content": [{"type": "output_text", "text": text}]}


@pytest.mark.parametrize(
    ("provider", "model", "url", "dialect", "company"),
    [
        ("anthropic", "claude-sonnet-4-5", None, "anthropic", "anthropic"),
        ("anthropic", "claude-sonnet-4-5", "https://gateway.example", "anthropic", None),
        ("custom", "m", "https://gateway.example/anthropic/", "anthropic", None),
        ("openai-codex", "gpt-5.1", None, "responses", "openai"),
        ("copilot", "gpt-5.1", None, "responses", "self-hosted"),
        ("copilot", "gpt-5-mini", None, "chat", None),
        ("custom", "gpt-5.1", "https://gateway.example/v1", "chat", None),
        ("bedrock", "us.anthropic.claude-sonnet-4-5", None, "anthropic", None),
        ("bedrock", "amazon.nova-pro", None, "bedrock", None),
    ],
)
def test_the_billed_provider_gives_the_dialect(provider, model, url, dialect, company, tmp_path):
    store = billed(tmp_path, provider, model)
    if not query(store, "SELECT 1 FROM pragma_table_info('sessions') WHERE name = 'billing_base_url'"):
        query(store, "ALTER TABLE sessions ADD billing_base_url TEXT")
    query(store, "UPDATE sessions SET billing_base_url = ?", url)
    (report,) = convdoctor.scan(store).conversations
    assert report.dialect == dialect
    assert report.provider == company if company else report.resold


@pytest.mark.parametrize(("provider", "model"), [("anthropic", "claude-sonnet-4-5"), ("bedrock", "amazon.nova-pro")])
def test_empty_messages_are_mended_by_the_converter(provider, model, tmp_path):
    store = billed(tmp_path, provider, model, case="empty-content")
    assert convdoctor.scan(store).findings == []
    assert "(empty)" in json.dumps(convdoctor.export(store))


def test_a_mislabelled_image_wedges_it_on_anthropic(tmp_path):
    store = billed(tmp_path, "anthropic", "claude-sonnet-4-5", case="wrong-media-type")
    assert convdoctor.scan(store).wedged
    assert convdoctor.repair(store).exit_status() == 0
    assert judge.objections(convdoctor.export(store)) == []


def test_only_the_latest_thinking_is_sent_and_it_can_be_cleared(tmp_path):
    store = billed(tmp_path, "anthropic", "claude-sonnet-4-5")
    for row in (2, 11):
        keep(store, row, "reasoning_details", {"type": "thinking", "thinking": f"Thought {row}", "signature": "c2ln"})
    assert lost_from(convdoctor.export(store), ["Thought 2", "Thought 11"]) == ["Thought 2"]
    assert convdoctor.repair(store, error="400 Invalid `signature` in `thinking` block").written
    assert query(store, "SELECT active, reasoning_details FROM messages WHERE id = 11") == [(1, None)]


def test_reasoning_goes_without_its_id_and_only_to_its_issuer(tmp_path):
    store = billed(tmp_path, "openai-codex", "gpt-5.1")
    own, foreign = reasoning("rs_1", _issuer_kind="codex_backend"), reasoning("rs_2", _issuer_kind="xai_responses")
    keep(store, 4, "codex_reasoning_items", own, foreign)
    sent = [item for item in convdoctor.export(store)["input"] if item.get("type") == "reasoning"]
    assert sent == [{"type": "reasoning", "summary": [], "encrypted_content": "sealed-rs_1"}]
    assert convdoctor.scan(store).findings == []


def test_rejected_reasoning_is_cleared_and_the_ids_dropped(tmp_path):
    store = billed(tmp_path, "openai-codex", "gpt-5.1")
    keep(store, 4, "codex_reasoning_items", reasoning("rs_1"))
    keep(store, 4, "codex_message_items", said("msg_1", "Reading it."))
    keep(store, 8, "codex_reasoning_items", reasoning("rs_2"))
    before = snapshot(tmp_path)
    assert convdoctor.repair(store, error=UNDECRYPTABLE).exit_status() == 0
    gone = ["sealed-rs_1", "sealed-rs_2", "msg_1"]
    assert lost_from(convdoctor.export(store), [*gone, "Reading it.", "Zürich", "alpha"]) == gone
    assert query(store, "SELECT id FROM messages WHERE codex_reasoning_items IS NOT NULL OR NOT active") == []
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before


def test_an_error_or_an_older_version_outranks_its_healing(tmp_path):
    store = copy_case("hermes/invalid-arguments", tmp_path)
    assert not convdoctor.scan(store).wedged
    assert convdoctor.scan(store, host_version="0.9.0").wedged
    assert convdoctor.scan(store, error="400 invalid function arguments json string").wedged


def sent_after(store, assignment, value, row):
    query(store, f"UPDATE messages SET {assignment} = ? WHERE id = ?", value, row)
    return convdoctor.export(store)


def blocks(*content):
    return "\0json:" + json.dumps(content)


def test_lone_surrogates_are_replaced(tmp_path):
    request = sent_after(billed(tmp_path, "custom", "m"), "content", blocks({"type": "text", "text": "cut \ud83d"}), 1)
    assert lost_from(request, ["cut \ufffd"]) == []


@pytest.mark.parametrize(
    ("provider", "expected"), [("custom", '"name": "invalid_tool_call"'), ("anthropic", '"id": "read_0"')]
)
def test_a_call_gets_a_name_and_for_anthropic_a_plain_id(provider, expected, tmp_path):
    call = {"id": "read:0", "call_id": "read:0", "type": "function", "function": {"name": "", "arguments": "{}"}}
    request = json.dumps(sent_after(billed(tmp_path, provider, "m"), "tool_calls", json.dumps([call]), 4))
    assert expected in request and '"call_id"' not in request


def test_the_replies_around_a_dropped_result_are_merged(tmp_path):
    request = sent_after(billed(tmp_path, "custom", "m"), "tool_calls", None, 4)
    assert [message["role"] for message in request["messages"]].count("assistant") == 4


def test_only_three_screenshots_go_to_anthropic(tmp_path):
    store = billed(tmp_path, "anthropic", "claude-sonnet-4-5")
    calls = [{"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}} for n in range(4)]
    query(store, "UPDATE messages SET tool_calls = ? WHERE id = 11", json.dumps(calls))
    image = blocks({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}})
    columns = "session_id, role, content, tool_call_id, timestamp, active"
    for call in calls:
        query(store, f"INSERT INTO messages ({columns}) VALUES ('chat-1', 'tool', ?, ?, 0, 1)", image, call["id"])
    assert json.dumps(convdoctor.export(store)).count("a.png") == 3


def test_bedrock_gets_a_user_message_first_and_links_as_text(tmp_path):
    store = billed(tmp_path, "bedrock", "amazon.nova-pro")
    query(store, "DELETE FROM messages WHERE id = 1")
    request = sent_after(store, "content", blocks({"type": "image_url", "image_url": {"url": "https://a.example"}}), 3)
    assert request["messages"][0] == {"role": "user", "content": [{"text": "(empty)"}]}
    assert request["messages"][2]["content"] == [{"text": "[Image: https://a.example]"}]


def test_repeated_reasoning_is_sent_once(tmp_path):
    store = billed(tmp_path, "openai-codex", "gpt-5.1")
    for row in (4, 8):
        keep(store, row, "codex_reasoning_items", reasoning("rs_1"))
    assert json.dumps(convdoctor.export(store)).count("sealed-rs_1") == 1
