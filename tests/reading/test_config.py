"""Each store takes the configuration above itself, and no other."""

import json

import pytest

import convdoctor
from convdoctor import ConvdoctorError

WEDGED = json.dumps([{"role": "user", "content": "Hi"}, {"role": "tool", "tool_call_id": "c", "content": "3"}])


def project(folder, settings):
    (folder / "chats").mkdir(parents=True)
    (folder / "chats/a.json").write_text(WEDGED)
    if settings is not None:
        (folder / "pyproject.toml").write_text(f"[tool.convdoctor]\n{settings}\n")
    return folder


def test_each_file_of_a_folder_takes_its_nearest_configuration(tmp_path, monkeypatch):
    lenient = project(tmp_path / "lenient", 'ignore = ["orphan-tool-result"]')
    nested, plain = project(lenient / "nested", ""), project(tmp_path / "plain", None)
    monkeypatch.chdir(lenient)
    expected = {(str(lenient / "pyproject.toml"), False), (str(nested / "pyproject.toml"), True), (None, True)}
    for stores in (tmp_path, [folder / "chats/a.json" for folder in (lenient, nested, plain)]):
        assert {(c.config, c.wedged) for c in convdoctor.scan(stores).conversations} == expected


def test_an_excluded_folder_is_not_repaired_whatever_lies_in_it(tmp_path):
    project(tmp_path, 'exclude = ["broken"]')
    broken = project(tmp_path / "broken", "")
    assert convdoctor.repair(tmp_path).written
    assert (broken / "chats/a.json").read_text() == WEDGED


@pytest.mark.parametrize("settings", ['provider = "acme"', 'ignore = ["acme"]', 'per-path-ignores = {a = ["acme"]}'])
def test_an_unknown_name_in_a_configuration_names_the_file(settings, tmp_path):
    with pytest.raises(ConvdoctorError, match=r"pyproject\.toml: .*acme"):
        convdoctor.scan(project(tmp_path, settings) / "chats")
