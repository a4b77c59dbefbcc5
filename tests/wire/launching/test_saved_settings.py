"""What an agent saves to a copy of its settings reaches the original, or is kept and named."""

import json
import os
import sys
from pathlib import Path

import pytest

from convdoctor.wire.launching.copies import remove_scratch
from tests.helpers.command import convdoctor
from tests.helpers.systems import IS_WINDOWS

CLINE = ".cline/data/settings/providers.json"
ORIGINAL = """{
\t"lastUsedProvider" : "anthropic",   "limit": 1.50, "name": "\\u00e9",
\t"providers": {
\t\t"anthropic": {"settings": {"apiKey": "old", "model": "small"}, "updatedAt": "1"},
\t\t"cline": {"settings": {"auth": {"refreshToken": "r"}}}
\t}
}
"""
unix = pytest.mark.skipif(IS_WINDOWS, reason="needs Unix modes and scripts")


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_bytes(text.replace(old, new).encode())


def resave(path, change):
    """As agents do: parse, change, and write everything in their own style."""
    settings = json.loads(Path(path).read_bytes())
    change(settings)
    Path(path).write_text(json.dumps(settings, sort_keys=True))


def finish(launch):
    return launch.copies.carry_back(launch.upstreams)


@pytest.fixture
def cline(point, write):
    original = write(CLINE, "")
    original.write_bytes(ORIGINAL.encode())
    launch = point("cline")
    return launch, original, Path(launch.variables["CLINE_PROVIDER_SETTINGS_PATH"])


def test_a_copy_that_was_only_reformatted_changes_nothing(cline):
    launch, original, copy = cline
    resave(copy, lambda settings: None)
    assert (finish(launch), original.read_bytes()) == ([], ORIGINAL.encode())


def test_the_time_that_cline_saves_in_every_run_is_no_change(cline):
    launch, original, copy = cline
    edit(copy, '"1"', '"2"')
    edit(original, '"1"', '"3"')
    assert (finish(launch), original.read_bytes()) == ([], ORIGINAL.replace('"1"', '"3"').encode())


def test_only_the_saved_value_changes_in_the_original(cline):
    launch, original, copy = cline
    resave(copy, lambda settings: settings["providers"]["anthropic"]["settings"].update(apiKey="new"))
    assert [saved.outcome for saved in finish(launch)] == ["carried back"]
    assert original.read_bytes() == ORIGINAL.replace('"old"', '"new"').encode()


def test_added_and_removed_settings_are_carried_back_without_the_proxy(cline):
    launch, original, copy = cline

    def change(settings):
        settings["providers"]["second"] = json.loads(json.dumps(settings["providers"]["anthropic"]))
        del settings["providers"]["anthropic"]["settings"]["model"]

    resave(copy, change)
    finish(launch)
    assert json.loads(original.read_bytes())["providers"] == {
        "anthropic": {"settings": {"apiKey": "old"}, "updatedAt": "1"},
        "cline": {"settings": {"auth": {"refreshToken": "r"}}},
        "second": {
            "settings": {"apiKey": "old", "model": "small", "baseUrl": "https://api.anthropic.com/v1"},
            "updatedAt": "1",
        },
    }


def test_an_address_that_the_user_chose_is_carried_back(cline):
    launch, original, copy = cline
    edit(copy, "http://via.api.anthropic.com/v1", "https://new.test")
    finish(launch)
    assert json.loads(original.read_bytes())["providers"]["anthropic"]["settings"]["baseUrl"] == "https://new.test"


def test_a_change_to_another_setting_of_the_original_survives(cline):
    launch, original, copy = cline
    edit(copy, '"old"', '"new"')
    edit(original, '"small"', '"large"')
    finish(launch)
    assert original.read_bytes() == ORIGINAL.replace('"old"', '"new"').replace('"small"', '"large"').encode()


@pytest.mark.parametrize(
    "meanwhile",
    [ORIGINAL.replace('"old"', '"theirs"'), '{"providers": {}}', "// a comment\n" + ORIGINAL, ORIGINAL[:40], None],
    ids=["same setting", "provider removed", "no plain JSON", "half written", "deleted"],
)
def test_what_cannot_be_merged_is_kept_and_named(cline, meanwhile):
    launch, original, copy = cline
    edit(copy, '"old"', '"secret"')
    original.unlink()
    if meanwhile:
        original.write_bytes(meanwhile.encode())
    [saved] = finish(launch)
    assert original.read_bytes() == meanwhile.encode() if meanwhile else not original.exists()
    assert "secret" in saved.kept_at.read_text() and "via." not in saved.kept_at.read_text()
    assert IS_WINDOWS or saved.kept_at.stat().st_mode & 0o077 == 0
    assert str(saved.kept_at) in str(saved) and str(original) in str(saved) and "secret" not in str(saved)


@pytest.mark.parametrize("left", ["", '{"providers": {"anthr'])
def test_a_copy_that_was_left_broken_does_not_damage_the_original(cline, left):
    launch, original, copy = cline
    copy.write_text(left)
    assert ([saved.outcome for saved in finish(launch)], original.read_bytes()) == (["kept"], ORIGINAL.encode())


def test_a_copy_stays_where_it_is_if_the_state_folder_cannot_take_it(cline, monkeypatch):
    launch, original, copy = cline
    monkeypatch.setattr("convdoctor.wire.launching.copies.state_folder", lambda: original)
    copy.write_text("{secret")
    remove_scratch(launch.scratch, saved := finish(launch))
    assert saved[0].kept_at == copy and copy.read_text() == "{secret"


@unix
def test_the_original_keeps_its_mode_and_its_link(cline, home):
    launch, original, copy = cline
    target = original.rename(home / "dotfiles.json")
    target.chmod(0o640)
    original.symlink_to(target)
    edit(copy, '"old"', '"new"')
    finish(launch)
    assert original.is_symlink() and '"new"' in target.read_text() and target.stat().st_mode & 0o777 == 0o640


def test_crush_gets_back_its_state_and_the_files_beside_it(point, write):
    write(".config/crush/crush.json", {"providers": {"own": {"base_url": "https://own.test"}}})
    projects = write(".local/share/crush/projects.json", {"projects": ["a"]})
    launch = point("crush")
    folder = Path(launch.variables["CRUSH_GLOBAL_DATA"])
    resave(folder / "crush.json", lambda state: state["providers"]["own"].update(api_key="new"))
    edit(folder / "projects.json", '"a"', '"a", "b"')
    (folder / "providers.json").write_text("[ ]")
    assert [saved.original.name for saved in finish(launch)] == ["crush.json"]
    assert json.loads(projects.with_name("crush.json").read_bytes()) == {"providers": {"own": {"api_key": "new"}}}
    assert projects.read_text() == '{"projects": ["a", "b"]}'
    assert projects.with_name("providers.json").read_text() == "[ ]"


def test_the_proxys_address_is_taken_out_of_qwen_codes_own_settings(point, write):
    entries = [{"id": "m", "baseUrl": "https://own.test/v1"}]
    own = write(".qwen/settings.json", {"modelProviders": {"openai": entries}, "model": {"name": "m"}})
    launch = point("qwen")
    edit(own, '"name": "m"', '"name": "m", /* chosen */ "baseUrl": "http://via.own.test/v1"')
    expected = own.read_text().replace("http://via.", "https://")
    assert (finish(launch), own.read_text()) == ([], expected)


@unix
def test_run_carries_back_although_the_agent_is_killed(write, start_provider, tmp_path):
    settings = {"apiKey": "old", "baseUrl": start_provider().url}
    original = write(CLINE, {"lastUsedProvider": "own", "providers": {"own": {"settings": settings}}})
    expected = original.read_text().replace('"old"', '"new"')
    script = """import os, pathlib
path = pathlib.Path(os.environ["CLINE_PROVIDER_SETTINGS_PATH"])
path.write_text(path.read_text().replace('"old"', '"new"'))
os.kill(os.getpid(), 9)"""
    (program := write("bin/cline", f"#!{sys.executable}\n{script}")).chmod(0o700)
    done = convdoctor("run", "--", program, env={"TMPDIR": str(tmp_path)})
    assert (done.returncode, original.read_text(), os.listdir(tmp_path)) == (137, expected, [])
    assert f"were written to {original}" in done.stderr
