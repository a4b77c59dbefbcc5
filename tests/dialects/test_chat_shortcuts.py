"""`Chat.decode` has shortcuts for the commonest messages. They must give what the general path gives."""

import pytest

from convdoctor.dialects import CHAT
from convdoctor.model.messages import Slot
from convdoctor.model.records import Record


def described(message):
    parts = [(p.kind, p.path, p.fields, p.content, p.id, p.name, list(p.children), p.extra) for p in message.parts]
    return message.role, message.form, message.extra or None, message.slots, parts


@pytest.mark.parametrize("content", ["Hello", "", " ", "\ud83d"])
@pytest.mark.parametrize("keys", [{"role": "user"}, {"role": "assistant"}, {"role": "tool", "tool_call_id": "c1"}])
@pytest.mark.parametrize("more", [{}, {"session_id": "s1"}, {"name": "read"}, {"tool_calls": []}, {"tool_call_id": 7}])
def test_a_shortcut_agrees_with_the_general_path(keys, content, more):
    value = {**keys, **more, "content": content}
    slot = Slot(Record(value), (), CHAT)
    assert described(CHAT.decode(value, slot)) == described(CHAT.decode_any(value, slot))
