"""Telling a reply from an error, in every framing and however the body is cut into chunks."""

import base64
import json

import pytest

from convdoctor.dialects.answers import AnswerReader, read_answer
from tests.helpers.streams import aws_frame, events

ERROR = {"type": "invalid_request_error", "message": "No tool output found é"}
CREATED = {"type": "response.created", "response": {"error": None, "temperature": 1}}
TEXT = {"choices": [{"delta": {"content": 'an "error": here'}}]}
WRAPPED_START = {"bytes": base64.b64encode(b'{"type": "message_start"}').decode()}

FAILURES = {
    "plain": json.dumps({"error": ERROR}).encode(),
    "error is not the first key": json.dumps({"id": "r", "status": "failed", "error": ERROR}).encode(),
    "after blank lines": b"\n \n" + json.dumps({"error": ERROR}, ensure_ascii=False).encode(),
    "in a list": json.dumps([{"error": ERROR}], indent=1).encode(),
    "after comments": b": wait\r\n\r\n" + events({"error": ERROR}),
    "after the opening": events(CREATED, {"type": "ping"}, {"type": "response.failed", "response": {"error": ERROR}}),
    "after the role": events({"choices": [{"delta": {"role": "assistant", "content": ""}}]}, {"error": ERROR}),
    "named event": b"event: error\ndata: " + json.dumps(ERROR).encode(),
    "aws": aws_frame("event", "messageStart", {}) + aws_frame("exception", "validationException", ERROR),
    "aws invoke": aws_frame("event", "chunk", WRAPPED_START) + aws_frame("exception", "validationException", ERROR),
}
REPLIES = {
    "plain": json.dumps({"id": "r", "error": None, "choices": [{"message": {"content": "error"}}]}).encode(),
    "stream": events(CREATED, TEXT) + b"data: [DONE]\n\n",
    "error after output": events(TEXT, {"error": ERROR}),
    "aws": aws_frame("event", "contentBlockDelta", {}) + aws_frame("exception", "validationException", ERROR),
    "not JSON": b"\xff\xfb audio",
    "empty": b"",
}


@pytest.mark.parametrize("name", FAILURES)
def test_an_error_inside_a_200_is_found(name):
    answer = read_answer(200, FAILURES[name])
    assert (answer.failed, answer.status) == (True, 400)
    assert json.loads(answer.error)["error"]["message"] == ERROR["message"]
    assert "temperature" not in answer.error


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_is_no_failure(name):
    assert not read_answer(200, REPLIES[name]).failed


@pytest.mark.parametrize("body", [*FAILURES.values(), *REPLIES.values()])
def test_the_verdict_is_the_same_a_byte_at_a_time(body):
    reader, kinds = AnswerReader(), []
    for offset in range(len(body)):
        reader.feed(body[offset : offset + 1])
        while event := reader.next_event(is_at_end=offset == len(body) - 1):
            kinds.append(event.kind)
    first = next((kind for kind in kinds if kind in ("output", "error")), None)
    assert (first == "error") == read_answer(200, body).failed
