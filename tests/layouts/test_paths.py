"""The quick way to follow a common path must give what the library gives."""

from hypothesis import given
from hypothesis import strategies as st

from convdoctor.layouts.paths import Path

STEPS = [".a", ".b", "[0]", "[1]", "[*]", "[?@.a]", "[?!@.a]", "[?@.a == 'x']", "[?@.a != 'x' && @.b == true]"]
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "x", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
)


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), VALUES)
def test_a_common_path_matches_as_in_the_library(steps, value):
    path = Path("$" + "".join(steps))
    assert path.steps is not None
    assert path.matches(value) == path.matches_by_library(value)


def test_an_unusual_path_gives_locations_too():
    assert Path("$..n[?@ > 1]").matches({"a": {"n": [1, 2]}}, ("cell",)) == [(("cell", "a", "n", 1), 2)]
