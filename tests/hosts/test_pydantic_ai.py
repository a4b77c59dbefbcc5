"""pydantic-ai's message JSON. What is healed and what is sent is as the real library did it."""

import base64
import io
import json

import pytest
from PIL import Image

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import lost_from


def request(*parts):
    parts = [{"content": part, "part_kind": "user-prompt"} if not isinstance(part, dict) else part for part in parts]
    return {"parts": parts, "kind": "request", "state": "complete"}


def response(*parts, provider="openai", model="gpt-4.1", **more):
    parts = [{"content": part, "part_kind": "text"} if isinstance(part, str) else part for part in parts]
    return {"parts": parts, "kind": "response", "model_name": model, "provider_name": provider, **more}


def call(name="c1", args="{}"):
    return {"tool_name": "read", "args": args, "tool_call_id": name, "part_kind": "tool-call"}


def result(name="c1", content="output", kind="tool-return"):
    return {"tool_name": "read", "content": content, "tool_call_id": name, "part_kind": kind}


def save(folder, *messages):
    path = folder / "messages.json"
    path.write_text(json.dumps(messages), encoding="utf-8")
    return path


def rules(path, **options):
    return [(finding.rule, finding.severity) for finding in convdoctor.scan(path, **options).findings]


HEALED = {
    "cut-arguments": [response(call(args='{"pa')), request(result())],
    "arguments-as-object": [response(call(args={"path": "a"})), request(result(content={"size": 1}))],
    "retry-prompt": [response(call()), request(result(kind="retry-prompt"))],
    "prompt-before-results": [response(call(), call("c2")), request("hurry", result()), request(result("c2"))],
    "prompt-instead-of-result": [response(call()), request("never mind")],
    "interrupted-reply": [response(call(), state="interrupted")],
    "unknown-part": [response({"part_kind": "mystery"}, "text")],
}


@pytest.mark.parametrize("name", HEALED)
def test_what_the_library_heals_is_no_finding(name, tmp_path):
    path = save(tmp_path, request("hello"), *HEALED[name])
    assert rules(path) == []
    assert judge.objections(convdoctor.export(path)) == []


def test_an_older_version_is_not_credited_with_healing(tmp_path):
    path = save(tmp_path, request("hello"), *HEALED["cut-arguments"])
    assert rules(path, host_version="1.0") == [("invalid-tool-arguments", "error")]


@pytest.mark.parametrize(
    ("messages", "rule"),
    [
        ([response(call()), request(result(), result(content="again"))], "duplicate-tool-result"),
        ([response(call()), request("late"), response("again"), request(result())], "misplaced-tool-result"),
        ([response(call("c" * 50)), request(result("c" * 50), "again")], "invalid-tool-call-id"),
        ([response(call()), request(result(), "again"), 7], "malformed-record"),
    ],
)
def test_what_it_sends_as_stored_is_repaired(messages, rule, tmp_path):
    path = save(tmp_path, request("hello"), *messages, response("done"))
    assert rules(path) == [(rule, "error")]
    assert convdoctor.repair(path).exit_status() == 0
    sent = convdoctor.export(path)
    assert judge.objections(sent) == []
    assert lost_from(sent, ["hello", "output", "again", "done"]) == []
    assert all("part_kind" in part for message in json.loads(path.read_bytes()) for part in message["parts"])


def test_open_calls_at_the_end_get_a_request_of_their_own(tmp_path):
    path = save(tmp_path, request("hello"), response(call(), call("c2"), timestamp="2020-01-01T00:00:00Z"))
    convdoctor.repair(path)
    assert len(json.loads(path.read_bytes())) == 2
    convdoctor.repair(path, strict=True)
    added = json.loads(path.read_bytes())[2]
    assert added["kind"] == "request"
    assert [(part["part_kind"], part["tool_call_id"]) for part in added["parts"]] == [
        ("tool-return", "c1"),
        ("tool-return", "c2"),
    ]


def test_images_in_a_prompt_are_mended_in_place(tmp_path):
    picture = io.BytesIO()
    Image.effect_noise((16, 16), 90).save(picture, "PNG")
    data = base64.urlsafe_b64encode(picture.getvalue()).decode()
    mislabelled = {"data": data, "media_type": "image/jpeg", "kind": "binary"}
    prompt = ["look", mislabelled, {"data": "PGh0bWw-", "media_type": "image/png", "kind": "binary"}]
    path = save(tmp_path, request(prompt), response("seen", provider="anthropic", model="claude-sonnet-4-5"))
    assert sorted(rules(path)) == [("corrupt-image", "error"), ("image-type-mismatch", "error")]
    convdoctor.repair(path)
    text, image, note = json.loads(path.read_bytes())[0]["parts"][0]["content"]
    assert (text, image, type(note)) == ("look", {**mislabelled, "media_type": "image/png"}, str)


def test_a_file_without_state_is_from_a_version_that_heals_nothing(tmp_path):
    messages = [request("hello"), *HEALED["cut-arguments"]]
    path = save(tmp_path, *({key: value for key, value in m.items() if key != "state"} for m in messages))
    assert rules(path) == [("invalid-tool-arguments", "error")]
    assert rules(path, host_version="2.82.0") == []


def test_the_providers_error_outranks_the_assumed_healing(tmp_path):
    path = save(tmp_path, request("hello"), *HEALED["prompt-instead-of-result"])
    error = "400 An assistant message with 'tool_calls' must be followed by tool messages"
    assert rules(path, error=error) == [("missing-tool-result", "error")]
    assert convdoctor.repair(path, error=error).exit_status() == 0
    assert judge.objections(convdoctor.export(path, host_version="1.0.10")) == []


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("in_list", [False, True])
def test_a_corrupt_image_in_a_result_becomes_a_note(in_list, provider, tmp_path):
    page = {"data": "PGh0bWw-", "media_type": "image/png", "kind": "binary"}
    content = [{"size": 1}, page] if in_list else page
    path = save(tmp_path, request("hello"), response(call(), provider=provider), request(result(content=content)))
    assert rules(path) == [("corrupt-image", "error")]
    assert convdoctor.repair(path).exit_status() == 0
    (returned,) = json.loads(path.read_bytes())[2]["parts"]
    *kept, note = returned["content"] if in_list else [returned["content"]]
    assert (returned["part_kind"], type(note), kept) == ("tool-return", str, [{"size": 1}] * in_list)


def test_a_reply_with_a_new_kind_of_part_is_not_empty(tmp_path):
    assert rules(save(tmp_path, request("hello"), response(" ", {"part_kind": "hologram"}), request("go on"))) == []
