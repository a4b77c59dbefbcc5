"""pydantic-ai's message JSON. What is healed and what is sent is as the real library did it."""

import base64
import io
import json

import pytest
from PIL import Image

import convdoctor
from tests.support import judge
from tests.support.cases import lost_from


def request(*parts):
    parts = [{"content": part, "part_kind": "user-prompt"} if not isinstance(part, dict) else part for part in parts]
    return {"parts": parts, "kind": "request"}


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
    path = save(tmp_path, request("hello"), response(call(), call("c2")))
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
