"""A program that stores results under the role `function`, and a copy of each reply beside it."""

import json

import pytest

from tests.helpers.command import convdoctor

CALL = {"id": "toolu_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}


def reply(*content, calls=None):
    texts = [{"type": "text", "text": each} for each in content if isinstance(each, str)]
    return {"role": "assistant", "content": list(content), "extra": {"copy": texts}, "tool_calls": calls}


@pytest.fixture
def store(tmp_path):
    history = [
        {"role": "user", "content": "Look", "tool_calls": None},
        reply({"content": "Hmm.", "signature": "c2lnbmVk" * 30}, "Looking.", calls=[CALL]),
        {"role": "function", "content": "Milk", "tool_call_id": "toolu_1"},
        reply("Milk."),
        {"role": "user", "content": "Thanks"},
    ]
    (tmp_path / "chat.json").write_text(json.dumps({"chat_history": history}))
    return tmp_path / "chat.json"


def test_a_layout_that_misreads_the_results_is_refused(store, layout):
    done = convdoctor("scan", store, "--layout", layout('file = "json"\n[message]\njson = "chat_history"'))
    assert done.returncode == 2 and 'function = "tool"' in done.stderr


def test_the_draft_reads_each_piece_once(store, layout):
    draft = layout(convdoctor("layout", store).stdout)
    assert convdoctor("scan", store, "--layout", draft).returncode == 0
    messages = json.loads(convdoctor("export", store, "--layout", draft).stdout)["messages"]
    assert [block["type"] for block in messages[1]["content"]] == ["thinking", "text", "tool_use"]


def test_against_says_which_dialect_the_layout_lacks(store, layout, tmp_path):
    draft = convdoctor("layout", store).stdout
    request = tmp_path / "request.json"
    request.write_text(convdoctor("export", store, "--layout", layout(draft)).stdout)
    done = convdoctor("layout", store, "--layout", layout('dialects = ["chat"]\n' + draft), "--against", request)
    assert 'dialects = ["anthropic"]' in done.stdout
