"""The span finder and the splicer, against the standard library's reading of the same text."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from convdoctor.model.changes import Add, ChangeTree, Cut, Put
from convdoctor.model.records import Record, dig
from convdoctor.syntax.jsonspans import JsonText

TEXT = st.text(st.sampled_from('ab"\\/{}[],: \né日😀'), max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=15,
)
STYLES = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 0, 2, "\t"]),
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" , ", " : ")]),
        "ensure_ascii": st.booleans(),
    }
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def paths_in(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from paths_in(child, (*path, key))


def tree_of(*changes):
    tree = ChangeTree()
    for change in changes:
        tree.take(change)
    return tree


@seeded
@given(VALUES, STYLES)
def test_every_span_reads_as_the_value_at_its_path(value, style):
    text = JsonText(f" {json.dumps(value, **style)}\r\n".encode())
    for path in paths_in(value):
        assert json.loads(text.at(path)) == dig(value, path)


@seeded
@given(st.lists(VALUES, max_size=5) | st.dictionaries(TEXT, VALUES, max_size=5), STYLES, st.data())
def test_splicing_gives_what_changing_the_value_would(value, style, data):
    record, changes = Record(value), []
    expected = {} if isinstance(value, dict) else []
    for key in [*value, "new key"] if isinstance(value, dict) else range(len(value) + 1):
        exists = key != "new key" and key != len(value)
        if isinstance(value, list) and data.draw(st.booleans()):
            changes.append(Add(record, (key,), data.draw(VALUES)))
            expected.append(changes[-1].value)
        action = data.draw(st.sampled_from(["keep", "cut", "put"])) if exists or isinstance(value, dict) else "keep"
        if action == "cut":
            changes.append(Cut(record, (key,)))
        elif action == "put" or exists:
            item = data.draw(VALUES) if action == "put" else value[key]
            changes += [Put(record, (key,), item)] if action == "put" else []
            expected.update({key: item}) if isinstance(value, dict) else expected.append(item)
    rewritten = JsonText(json.dumps(value, **style).encode()).rewritten(tree_of(*changes))
    assert json.loads(rewritten) == expected == tree_of(*changes).apply(value)


def test_bytes_outside_a_change_stay():
    raw = b'{ "n" : 123456789012345678901234567890, "f":1.10,"k":1, "k":"\\u00e9\\ud83d",\t"x" : [ 1 ,2 ] }\r\n'
    rewritten = JsonText(raw).rewritten(tree_of(Put(Record(None), ("x", 1), 3)))
    assert rewritten == raw.replace(b",2 ]", b",3 ]")


def test_new_members_are_indented_like_their_neighbours():
    raw = json.dumps({"a": [{"b": 1}]}, indent=4).replace("\n", "\r\n").encode()
    rewritten = JsonText(raw).rewritten(tree_of(Add(Record(None), ("a", 1), {"c": [2]})))
    assert rewritten == json.dumps({"a": [{"b": 1}, {"c": [2]}]}, indent=4).replace("\n", "\r\n").encode()


def test_a_key_that_only_a_lenient_host_reads_is_passed_over():
    raw = b'{"a\0\x86": 1, "b": 2}'
    assert JsonText(raw).rewritten(tree_of(Put(Record(None), ("b",), 3))) == raw.replace(b"2", b"3")
