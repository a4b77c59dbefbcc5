import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.cases import copy_case, lost_from, snapshot
from tests.helpers.command import convdoctor as command


@pytest.mark.parametrize(
    ("host", "place"), [("openhands", "call_1"), ("goose", "toolu_1"), ("crush", "toolu_1"), ("kilo-code", "toolu_1")]
)
def test_rewind_and_undo(host, place, tmp_path):
    store = copy_case(f"{host}/healthy", tmp_path)
    before, done = snapshot(tmp_path), command("rewind", store, "--to", place)
    assert done.returncode == 0, done.stderr
    request = convdoctor.export(store)
    assert judge.objections(request) == [] and lost_from(request, ["tide tables", "06:12"]) == ["06:12"]
    convdoctor.undo(store)
    assert snapshot(tmp_path) == before
