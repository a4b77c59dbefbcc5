"""Reasoning that hosts send back, planted in their stores: alone it is no fault, and an error has it repaired."""

import json
from base64 import b64decode
from hashlib import sha256

import pytest

import convdoctor
from tests.helpers.cases import copy_case, query, snapshot
from tests.helpers.command import convdoctor as command
from tests.helpers.pictures import blank
from tests.helpers.stored_sessions import found, records_of, save, sent

SECRET = "gAAAAABvbGQtaXNzdWVy"
OTHER_CALLER = "reasoning `encrypted_content` was not issued to this caller"
BAD_SIGNATURE = "messages.1.content.0: Invalid `signature` in `thinking` block"
NOT_PASSED_BACK = "The reasoning_content in the thinking mode must be passed back to the API."
NOT_PERMITTED = "messages.2.assistant.reasoning_content: Extra inputs are not permitted"
DETAILS = [{"type": "reasoning.text", "text": "Hm.", "signature": SECRET, "format": "anthropic-claude-v1"}]


def item(number, **keys):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": SECRET, **keys}


def opencode(folder, metadata):
    store = copy_case("opencode/healthy", folder)
    part = json.dumps({"type": "reasoning", "text": "Hm.", "time": {"start": 1}, "metadata": metadata})
    columns = "id || 'r', message_id, session_id, time_created, time_updated"
    query(store, f"INSERT INTO part SELECT {columns}, ? FROM part WHERE data LIKE '%step-start%'", part)
    return store


def pi(folder, signature, api="openai-responses", edit=lambda message: None, **route):
    store = copy_case("pi/healthy", folder)
    records = records_of(store)
    for number, message in enumerate(record["message"] for record in records if record["type"] == "message"):
        if message["role"] == "toolResult" and "responses" in api:
            message["toolCallId"] += f"|fc_{message['toolCallId']}"
        if message["role"] == "assistant":
            message.update(api=api, **route)
            for block in message["content"] if "responses" in api else ():
                is_call = block["type"] == "toolCall"
                block |= {"id": f"{block['id']}|fc_{block['id']}"} if is_call else {"textSignature": f"msg_{number}"}
            thinking = {"type": "thinking", "thinking": "Hm."}
            if value := signature(number):
                thinking["thinkingSignature"] = value if isinstance(value, str) else json.dumps(value)
            message["content"].insert(0, thinking)
        edit(message)
    save(store, records)
    return store


def oh_my_pi(folder, also_in_signature):
    def keep_items(message):
        if message["role"] == "assistant":
            message["providerPayload"] = {"type": "openaiResponsesHistory", "dt": True, "items": [item(1)]}

    return pi(folder, lambda _: also_in_signature and item(1), edit=keep_items)


def hermes(folder, column, value):
    store = copy_case("hermes/healthy", folder)
    query(store, f"ALTER TABLE messages ADD {column} TEXT")
    query(store, f"UPDATE messages SET {column} = ? WHERE role = 'assistant'", value)
    return store


def openhands(folder):
    store = copy_case("openhands/healthy", folder)
    state = json.loads((store / "base_state.json").read_text())
    state["agent"]["llm"]["model"] = "openai/gpt-5"
    (store / "base_state.json").write_text(json.dumps(state))
    for number, path in enumerate(store.glob("events/*")):
        event = json.loads(path.read_bytes())
        if event["kind"] == "ActionEvent" or event.get("llm_message", {}).get("role") == "assistant":
            event.get("llm_message", event)["responses_reasoning_item"] = item(number)
            path.write_text(json.dumps(event))
    return store


def on_chat(signature):
    return lambda folder: pi(folder, lambda _: signature, "openai-completions")


ENCRYPTED = {
    "opencode": lambda f: opencode(f, {"openai": {"itemId": "rs_1", "reasoningEncryptedContent": SECRET}}),
    "opencode-without-id": lambda f: opencode(f, {"openai": {"reasoningEncryptedContent": SECRET}}),
    "opencode-openrouter": lambda f: opencode(f, {"openrouter": {"reasoning_details": DETAILS}}),
    "opencode-copilot": lambda f: opencode(f, {"copilot": {"reasoningOpaque": SECRET}}),
    "opencode-claude": lambda f: opencode(f, {"anthropic": {"signature": SECRET}}),
    "pi": lambda f: pi(f, item),
    "pi-openrouter": on_chat(DETAILS),
    "pi-copilot": on_chat({"field": "reasoning_text", "reasoning_opaque": SECRET}),
    "oh-my-pi": lambda f: oh_my_pi(f, also_in_signature=False),
    "oh-my-pi-twice": lambda f: oh_my_pi(f, also_in_signature=True),
    "hermes": lambda f: hermes(f, "codex_reasoning_items", json.dumps([item(1)])),
    "hermes-openrouter": lambda f: hermes(f, "reasoning_details", json.dumps(DETAILS)),
    "openhands": openhands,
}


def cured(store, error):
    """Repair, having checked that undo is exact, and return the request as text."""
    before = snapshot(store.parent)
    assert convdoctor.repair(store, error=error).written
    convdoctor.undo(store)
    assert snapshot(store.parent) == before
    assert convdoctor.repair(store, error=error).exit_status() == 0
    assert found(store) == []
    return sent(store)


@pytest.mark.parametrize("error", [OTHER_CALLER, BAD_SIGNATURE.partition(": ")[2]])
@pytest.mark.parametrize("host", ENCRYPTED)
def test_signed_reasoning_is_sent_and_is_a_fault_only_if_refused(host, error, tmp_path):
    store = ENCRYPTED[host](tmp_path)
    assert SECRET in sent(store) and found(store) == []
    assert SECRET not in cured(store, error)


def test_opencode_keeps_the_readable_summary(tmp_path):
    store = ENCRYPTED["opencode"](tmp_path)
    cured(store, OTHER_CALLER)
    assert query(store, "SELECT 1 FROM part WHERE data LIKE '%Hm.%'")


@pytest.mark.parametrize(
    ("keys", "error", "gone"),
    [
        ({"status": "completed"}, "Unknown parameter: 'input[1].status'.", '"summary": [], "status"'),
        ({"encrypted_content": None}, "Item with id 'rs_1' not found. Items are not persisted", '"rs_'),
        ({}, "input item ID does not belong to this connection", '"fc_'),
        ({"content": [{"type": "reasoning_text", "text": "Hm."}]}, BAD_SIGNATURE, "Hm."),
    ],
)
def test_pi_items_that_an_error_names(keys, error, gone, tmp_path):
    store = pi(tmp_path, lambda number: item(number, **keys))
    assert gone in sent(store)
    request = cured(store, error)
    assert gone not in request and "No result provided" not in request


def test_ids_that_only_openai_refuses(tmp_path):
    def long_id(number):
        return item(number, id=f"rs_{number}" + "a" * 80)

    assert found(pi(tmp_path / "a", long_id, provider="github-copilot", model="gpt-5.6")) == []
    store = pi(tmp_path / "b", long_id, provider="openai", model="gpt-5.6")
    assert found(store) == [("error", "invalid-item-id")]
    request = cured(store, None)
    assert "a" * 80 not in request and SECRET in request


def plain(case):
    return lambda folder: copy_case(case, folder)


@pytest.mark.parametrize(
    "plant", [on_chat(None), *(plain(f"{host}/healthy") for host in ("opencode", "goose", "crush", "openhands"))]
)
def test_missing_reasoning_content_is_added(plant, tmp_path):
    store, options = plant(tmp_path), {"dialect": "chat", "model": "kimi-k2-thinking"}
    if store.suffix == ".jsonl":
        store.write_text(store.read_text().replace('"mock-1"', '"kimi-k2-thinking"'))
    elif store.name == "opencode.db":
        query(store, "UPDATE message SET data = replace(data, 'mock-1', 'kimi-k2-thinking')")
    assert convdoctor.repair(store, error=NOT_PASSED_BACK, **options).exit_status() == 0
    calling = [message for message in convdoctor.export(store, **options)["messages"] if "tool_calls" in message]
    assert calling and all(message["reasoning_content"] for message in calling)


@pytest.mark.parametrize("plant", [on_chat("reasoning_content"), lambda folder: opencode(folder, {})])
def test_refused_reasoning_content_is_removed(plant, tmp_path):
    store = plant(tmp_path)
    assert "reasoning_content" in sent(store)
    assert "reasoning_content" not in cured(store, NOT_PERMITTED)


def test_calls_whose_thinking_deepseek_misses_become_text(tmp_path):
    def lose_thinking(message):
        if message["role"] == "assistant" and message["content"][-1]["type"] == "toolCall":
            del message["content"][0]

    store = pi(tmp_path, lambda _: SECRET, "anthropic-messages", lose_thinking, model="deepseek-v4-pro")
    assert found(store) == []
    request = cured(store, "The `content[].thinking` in the thinking mode must be passed back to the API.")
    assert "tool_use" not in request and "[Called the tool" in request and SECRET in request


def test_hermes_arguments_that_the_error_names(tmp_path):
    store = copy_case("hermes/healthy", tmp_path)
    query(store, r"""UPDATE messages SET tool_calls = replace(tool_calls, '\"}"', '"')""")
    assert convdoctor.scan(store).exit_status() == 0
    assert "_invalid_arguments" in cured(store, "invalid params, invalid function arguments json string (2013)")


def test_a_hermes_reply_that_is_rewound_does_not_come_back_as_content(tmp_path):
    store = hermes(tmp_path, "codex_message_items", None)
    replies = query(store, "SELECT id, content FROM messages WHERE role = 'assistant' AND content != ''")
    for id, text in replies:
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        query(store, "UPDATE messages SET codex_message_items = ? WHERE id = ?", json.dumps([said]), id)
    before = convdoctor.export(store)["input"]
    assert command("rewind", store, "--to", f"messages:{replies[-1][0]}").returncode == 0
    assert convdoctor.export(store)["input"] == before[:-1]


def with_blob(folder, name):
    def attach(message):
        if message["role"] == "toolResult":
            message["content"] = [{"type": "image", "mimeType": "image/png", "data": f"blob:sha256:{name}"}]

    store = pi(folder, lambda _: None, "anthropic-messages", attach, provider="anthropic", model="claude-opus-4-8")
    return store.parent.rename(folder / "sessions") / store.name


def test_a_blob_that_is_not_there_is_no_fault_and_stays(tmp_path):
    store = with_blob(tmp_path, "ab" * 32)
    before = store.read_bytes()
    assert found(store) == []
    convdoctor.repair(store, strict=True, error="Could not process image")
    assert store.read_bytes() == before


def test_a_blob_is_sent_as_its_image(tmp_path):
    name = sha256(picture := blank()).hexdigest()
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / name).write_bytes(picture)
    store = with_blob(tmp_path, name)
    assert found(store) == []
    assert b64decode(sent(store).partition('"data": "')[2].partition('"')[0]) == picture


def test_a_workbook_attached_in_copilot_cli(tmp_path):
    store = copy_case("copilot-cli/healthy", tmp_path)
    records = records_of(store)
    workbook = {"type": "blob", "displayName": "beds.xlsx", "mimeType": "application/vnd.ms-excel", "data": "0M8R4KGx"}
    next(record for record in records if record["type"] == "user.message")["data"]["attachments"] = [workbook]
    save(store, records)
    assert "0M8R4KGx" in sent(store) and found(store) == []
    request = cured(store, "The file you uploaded is badly formatted or corrupted.")
    assert "0M8R4KGx" not in request and "beds.xlsx" in request


def test_a_custom_providers_conversation_is_not_replayed_to_openai(tmp_path):
    store = copy_case("opencode/healthy", tmp_path)
    query(store, "UPDATE message SET data = replace(data, 'mock-1', 'gpt-4.1')")
    failure = {"name": "APIError", "data": {"statusCode": 400, "message": "Something is wrong."}}
    last = "SELECT max(id) FROM message"
    query(
        store, f"UPDATE message SET data = json_set(data, '$.error', json(?)) WHERE id = ({last})", json.dumps(failure)
    )
    advice = command("scan", store).stdout
    assert "--replay --base-url URL" in advice and "--provider openai" not in advice
    done = command("replay", store, "--provider", "openai")
    assert done.returncode == 2 and "custom provider" in done.stderr and "--base-url" in done.stderr


@pytest.mark.parametrize(("provider", "errors"), [("mock", []), ("openai", ["foreign-reasoning-item"])])
def test_codex_on_a_server_that_reasons_in_plain_text(provider, errors, tmp_path):
    store = copy_case("codex/healthy", tmp_path)
    records = records_of(store)
    records[0]["payload"]["model_provider"] = provider
    for payload in (record["payload"] for record in records if record["payload"].get("type") == "reasoning"):
        payload.update(encrypted_content=None, content=[{"type": "reasoning_text", "text": "Hm."}])
    save(store, records)
    assert [rule for severity, rule in found(store) if severity == "error"] == errors


def test_claude_codes_log_of_side_requests_is_no_conversation(tmp_path):
    transcript = copy_case("claude-code/healthy", tmp_path)
    log = transcript.with_suffix("") / "subagents/model-calls/calls.jsonl.record"
    log.parent.mkdir(parents=True)
    log.write_bytes(transcript.read_bytes())
    report = convdoctor.scan(transcript.parent)
    assert [c.store for c in report.conversations if c.host == "claude-code"] == [str(transcript)]
    assert not report.failures
