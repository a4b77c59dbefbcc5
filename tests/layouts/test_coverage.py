"""The quick test for unread content must never pass a message that the full search refuses."""

from hypothesis import given, settings
from hypothesis import strategies as st

from convdoctor.layouts import unread
from convdoctor.layouts.coverage import is_covered
from convdoctor.layouts.parsing import parse_layout
from convdoctor.layouts.projecting import Projector
from convdoctor.layouts.stored import FileSource
from convdoctor.model.records import Record

CALL = 'id = "id", name = "name", arguments = "input"'
LAYOUTS = [
    f'calls = {{ each = "$.tool_calls[*]", {CALL} }}\ntool_call_id = "tool_call_id"',
    f'calls = {{ each = "$.parts[?@.type == \'tool\']", {CALL} }}\nignore = "files"',
    f"calls = {{ {CALL} }}",
    'results = { each = "$.parts[*].tool_result", id = "id", text = "text" }\ntool_calls = "$.parts.tool_calls"',
]
KEYS = st.sampled_from(["tool_calls", "tool_call_id", "tool_result", "parts", "type", "id", "name", "input", "files"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "", "x", "tool", "image", "data:image/png;base64,AA"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@settings(max_examples=1000, deadline=None)
@given(st.sampled_from(LAYOUTS), st.dictionaries(KEYS, VALUES, max_size=3))
def test_a_covered_message_has_nothing_unread(keys, value):
    layout = parse_layout(f'file = "json"\n[message]\nrole = {{ always = "assistant" }}\ntext = "text"\n{keys}', "")
    projector = Projector(layout)
    stored = projector.stored_messages([FileSource((), value, Record(value))])
    messages = projector.projected(stored)
    if is_covered(value, projector.coverage, projector.call_keys):
        assert unread._Search(projector, stored[0], messages).first_unread() is None
