"""`setup` changes only what it must in a settings file, and takes all of that back."""

import json
import subprocess

import pytest

from convdoctor.hooks.installation import shell_hook
from convdoctor.hooks.installing import AGENTS
from tests.helpers.command import convdoctor
from tests.helpers.systems import IS_WINDOWS
from tests.helpers.terminal import on_terminal

THEIRS = '{"hooks": [{"type": "command", "command": "true"}]}'
SETTINGS = [
    b"",
    b"{}",
    b'\xef\xbb\xbf{\r\n\t"price": 1.50,\r\n\t"name": "caf\\u00e9"\r\n}\r\n',
    b'{ "hooks" : { } }\n',
    b'{"hooks": {"AfterAgent": []}}',
    f'{{"hooks": {{"AfterAgent": [{THEIRS}], "BeforeTool": [{THEIRS}]}}, "z": 1}}'.encode(),
]


@pytest.fixture
def settings(home):
    (home / ".gemini").mkdir()
    return home / ".gemini" / "settings.json"


def setup(*words):
    done = convdoctor("setup", "--yes", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def is_within(short, long):
    rest = iter(long)
    return all(byte in rest for byte in short)


@pytest.mark.parametrize("before", SETTINGS)
def test_every_byte_is_kept_and_comes_back(settings, before):
    settings.write_bytes(before)
    setup("gemini")
    installed = settings.read_bytes()
    assert is_within(before.replace(b"{ }", b"{}"), installed)
    assert "hook gemini" in json.dumps(json.loads(installed)["hooks"]["AfterAgent"][-1])
    assert "already" in setup("gemini") and settings.read_bytes() == installed
    setup("--remove")
    assert settings.read_bytes() == before


def test_what_the_user_has_added_since_stays(settings):
    setup("gemini")
    changed = json.loads(settings.read_text())
    changed["hooks"]["AfterAgent"][0]["hooks"].append({"type": "command", "command": "mine"})
    settings.write_text(json.dumps({"theme": "dark", **changed}))
    setup("--remove")
    mine = [{"hooks": [{"type": "command", "command": "mine"}]}]
    assert json.loads(settings.read_text()) == {"theme": "dark", "hooks": {"AfterAgent": mine}}


def test_the_hook_of_another_installation_is_replaced(settings):
    old = shell_hook(["/gone/python", "-m", "convdoctor", "hook", "gemini"], 5)
    settings.write_text(json.dumps({"hooks": {"AfterAgent": [old]}}))
    setup("gemini")
    assert settings.read_text().count("hook gemini") == 1 and "/gone/" not in settings.read_text()


@pytest.mark.parametrize("content", ['{"a": 1,}', "// mine\n{}", "[]", '{"hooks": []}', '{"hooks": {"AfterAgent": 3}}'])
def test_a_file_that_cannot_be_parsed_stops_everything(home, settings, content):
    settings.write_text(content)
    done = convdoctor("setup", "--yes", *AGENTS)
    assert done.returncode == 2 and "settings.json" in done.stderr
    assert [path for path in home.rglob("*") if path.is_file()] == [settings]
    assert settings.read_text() == content


def test_nothing_is_left_after_all_are_removed(home):
    setup(*AGENTS)
    setup("--remove")
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_it_never_writes_unasked(settings):
    assert convdoctor("setup", "gemini").returncode == 2
    status, screen = on_terminal("convdoctor setup gemini", "n\n")
    assert status == 2 and "AfterAgent" in screen and not settings.exists()


@pytest.mark.skipif(IS_WINDOWS, reason="needs links and modes")
def test_a_link_and_a_mode_are_kept(home, settings):
    kept = home / "dotfile.json"
    kept.write_text("{}")
    kept.chmod(0o640)
    settings.symlink_to(kept)
    setup("gemini")
    assert settings.is_symlink() and "hook gemini" in kept.read_text() and kept.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(IS_WINDOWS, reason="needs sh")
def test_the_command_succeeds_after_convdoctor_is_gone():
    command = shell_hook(["/gone/my python", "-m", "convdoctor", "hook", "codex"], 5)["hooks"][0]["command"]
    assert subprocess.run(["sh", "-c", command], capture_output=True).returncode == 0
