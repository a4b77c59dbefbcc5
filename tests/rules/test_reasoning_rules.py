"""What the fixtures cannot show: how much thinking a repair removes, and errors in other words."""

import json

import pytest

import convdoctor
from convdoctor.rules.provider_errors import read_error
from tests.helpers.cases import FIXTURES


def reply(number, *blocks):
    thinking = {"type": "thinking", "thinking": f"thought {number}", "signature": "c2lnbmVk"}
    return {"role": "assistant", "content": [thinking, {"type": "text", "text": f"reply {number}"}, *blocks]}


def talk(model, *replies):
    messages = [message for said in replies for message in ({"role": "user", "content": "Go on."}, said)]
    return {"model": model, "messages": [*messages, {"role": "user", "content": "And?"}]}


def repair(tmp_path, request, **options):
    store = tmp_path / "request.json"
    store.write_text(json.dumps(request))
    assert convdoctor.repair(store, **options).written
    return store.read_text()


def thoughts(text):
    assert all(f"reply {number}" in text for number in (1, 2, 3))
    return [number for number in (1, 2, 3) if f"thought {number}" in text]


@pytest.mark.parametrize(
    ("model", "left"),
    [("claude-opus-5-5", [1, 2]), ("claude-fable-5-1", [1, 2]), ("claude-opus-5-20260101", [1, 2, 3])],
)
def test_a_repair_removes_the_thinking_that_it_unbinds(tmp_path, model, left):
    request = talk(model, reply(1), reply(2, {"type": "text", "text": ""}), reply(3))
    assert thoughts(repair(tmp_path, request)) == left


@pytest.mark.parametrize("key", ["thinking_blocks", "reasoning_details"])
def test_a_gateways_signed_reasoning_is_removed_from_a_chat_without_tools(tmp_path, key):
    signed = [{"type": "thinking", "thinking": "thought", "signature": "c2lnbmVk"}]
    request = talk("claude-sonnet-4-5", {"role": "assistant", "content": "reply", key: signed})
    repaired = repair(tmp_path, request, error="messages.1.content.0: Invalid `signature` in `thinking` block")
    assert json.loads(repaired) == talk("claude-sonnet-4-5", {"role": "assistant", "content": "reply"})


@pytest.mark.parametrize(
    ("error", "left"),
    [
        ("messages.3.content.0: Invalid `signature` in `thinking` block", [1]),
        ("messages.40.content.0: Invalid `signature` in `thinking` block", []),
        ("messages.3.content.0: `thinking` blocks in the latest assistant message cannot be modified", [1, 3]),
        ("`thinking` blocks in the latest assistant message cannot be modified", [1, 2]),
    ],
)
def test_an_error_costs_no_more_thinking_than_it_must(tmp_path, error, left):
    assert thoughts(repair(tmp_path, talk("claude-sonnet-4-5", reply(1), reply(2), reply(3)), error=error)) == left


def test_output_is_unlinked_from_reasoning_that_is_removed(tmp_path):
    request = json.loads((FIXTURES / "rules/foreign-reasoning-item/broken.json").read_bytes())
    assert [item.get("id") for item in json.loads(repair(tmp_path, request))["input"]] == [None, None, None]


WORDINGS = {
    "invalid-thinking-signature": ["Thought signature is not valid.", "Invalid `data` in `redacted_thinking` block"],
    "unsigned-thinking": ["messages.1.content.0.thinking.signature: Field required"],
    "missing-thought-signature": ["function call `read` in the 3. content block is missing a `thought_signature`"],
    "missing-reasoning-content": ["Missing `reasoning_content` field in the assistant message at message index 2"],
    "invalid-encrypted-content": ["The encrypted content for item rs_1 could not be verified."],
    "invalid-item-id": ["Invalid 'input[3].id': 'a|b'. Expected an ID that contains letters, numbers, underscores"],
    "image-type-mismatch": ["The image was specified using the image/png media type, but the image appears to be a"],
    "image-dimensions": ["At least one of the image dimensions exceed max allowed size for many-image requests"],
    "image-bytes": [
        "Image was too large. Double press esc to go back",
        "image exceeds 10 MB maximum: 2 bytes > 1 bytes",
    ],
    "too-many-images": ["Too much media: 0 document pages + 101 images > 100", "At most 4 image(s) may be provided"],
    "unsupported-image-format": ["You uploaded an unsupported image. Please make sure your image is below 20 MB"],
    "corrupt-image": [
        "Unable to process input image.",
        "messages.0.content.1.image.source.base64: invalid base64 data",
    ],
    "corrupt-document": ["The PDF specified is password protected.", "The document has no pages."],
    "invalid-document-name": ["The document file name can only contain alphanumeric characters, whitespace"],
    "dead-media-url": ["Unable to download the file. Please verify the URL and try again."],
    "context-overflow": [
        "Input is too long for requested model.",
        "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200000",
        "Prompt contains 140000 tokens, too large for model with 131072 maximum context length",
    ],
    "request-too-large": ["413 Request Entity Too Large", "Request too large (max 32MB)"],
    "content-filter": ["Input data may contain inappropriate content."],
}


@pytest.mark.parametrize(("rule", "text"), [(rule, text) for rule, texts in WORDINGS.items() for text in texts])
def test_other_wordings(rule, text):
    assert read_error(text).rule == rule


def test_a_rate_limit_is_not_a_size_limit():
    assert read_error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000").rule is None
