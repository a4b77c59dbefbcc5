"""Hermes on APIs other than Chat Completions. What is expected is what its own converters gave."""

import json

import pytest

import convdoctor
from convdoctor.hosts.hermes.routes import PROVIDERS, route_of
from convdoctor.options import Options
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
def test_the_billed_provider_gives_the_dialect(provider, model, url, dialect, company):
    route = route_of({"billing_provider": provider, "model": model, "billing_base_url": url}, [], Options())
    assert (route.dialect, route.conversation("s", [], PROVIDERS.get(route.provider)).provider) == (dialect, company)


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
