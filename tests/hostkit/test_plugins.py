"""The example plug-in, installed by pip, and plug-ins that fail."""

import json
import os
import runpy
import subprocess
import sys

import pytest

from convdoctor.programs import PROGRAMS
from tests.helpers import judge
from tests.helpers.cases import ROOT, copy_case, query
from tests.helpers.command import convdoctor

EXAMPLE = ROOT / "examples/host-plugin"
NOTEBOT = runpy.run_path(str(EXAMPLE / "test_notebot.py"))
WEDGED = [NOTEBOT["QUESTION"], NOTEBOT["CALL"], NOTEBOT["QUESTION"]]
FAULTY = """
from convdoctor.hostkit import CHAT, LogHost

class Faulty(LogHost):
    name, shape = "faulty", CHAT

    @classmethod
    def recognises(cls, sample):
        return sample.path.endswith(".faulty")

    {}(*arguments):
        raise KeyError("oops")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    for module in ("pip", "hatchling"):
        pytest.importorskip(module, reason=f"needs {module} to install the example without a network")
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "-t", target, EXAMPLE], check=True)
    return target


def with_path(*folders):
    return {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, *folders]))}


def plugin(folder, source, name="faulty"):
    """What installing a package of one module leaves behind."""
    (info := folder / "site/faulty-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[convdoctor.hosts]\n{name} = faulty_module:Faulty\n")
    (info.parent / "faulty_module.py").write_text(source)
    return info.parent


@pytest.fixture
def notebook(home):
    (home / ".notebot").mkdir()
    return NOTEBOT["notebook"](home / ".notebot/notebot.db", *WEDGED)


def hosts_of(done):
    return {finding["host"] for finding in json.loads(done.stdout)["findings"]}


def listed(env=None):
    return {host["name"]: host for host in json.loads(convdoctor("hosts", "--format=json", env=env).stdout)["hosts"]}


def test_the_examples_own_tests_pass(site):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLE]
    done = subprocess.run(command, env={**os.environ, **with_path(site)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_scan_repair_and_undo(site, notebook):
    env, before = with_path(site), query(notebook, "SELECT * FROM notebot_turns")
    for words in ([notebook], [], ["--host", "notebot"]):
        done = convdoctor("scan", "--format=json", *words, env=env)
        assert (done.returncode, hosts_of(done)) == (1, {"notebot"})
    done = convdoctor("repair", notebook, env=env)
    assert done.returncode == 0 and "notebot --open errands" in done.stdout
    assert not judge.objections(json.loads(convdoctor("export", notebook, env=env).stdout))
    assert convdoctor("undo", notebook, env=env).returncode == 0
    assert query(notebook, "SELECT * FROM notebot_turns") == before


def test_hosts_lists_the_plugin(site, notebook):
    hosts = listed(with_path(site))
    assert hosts.keys() == {*PROGRAMS, "notebot"}
    assert hosts["notebot"] == {
        "name": "notebot", "medium": "database", "plugin": "convdoctor-notebot", "found": True,
        "locations": [{"path": str(notebook), "exists": True}], "error": None,
    }  # fmt: skip
    [line] = [line for line in convdoctor("hosts", env=with_path(site)).stdout.splitlines() if "notebot" in line]
    assert "notebot.db  found  (plug-in convdoctor-notebot)" in line


def test_hosts_says_where_each_store_would_be(home):
    hosts = listed()
    for name in ("autolith", "claude-code", "codex", "gemini", "hermes", "openclaw", "opencode", "pi"):
        assert hosts[name]["locations"][0]["path"].startswith(str(home)) and not hosts[name]["found"]
    (chats := home / ".gemini/tmp/project/chats").mkdir(parents=True)
    assert listed()["gemini"]["locations"] == [{"path": str(chats), "exists": True}]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import no_such_module", "faulty"),
        ("raise SystemExit(3)", "faulty"),
        ("Faulty = 1", "faulty"),
        (FAULTY.format("def unused"), "codex"),
    ],
    ids=["import error", "exit", "no host", "name taken"],
)
def test_one_that_cannot_be_loaded_is_named_and_stops_nothing(site, notebook, tmp_path, source, name):
    env = with_path(plugin(tmp_path, source, name), site)
    done = convdoctor("scan", "--format=json", env=env)
    assert (done.returncode, hosts_of(done)) == (1, {"notebot"})
    assert done.stderr.count(f"the plug-in {name} could not be loaded") == 1
    assert listed(env)[name]["error"].startswith("could not be loaded")


@pytest.fixture
def folder(tmp_path):
    """A store of the faulty plug-in, and one that is not."""
    (folder := tmp_path / "stores").mkdir()
    (folder / "a.faulty").write_text("".join(json.dumps(message) + "\n" for message in WEDGED))
    (folder / "b.json").write_text(json.dumps(WEDGED))
    return folder


@pytest.mark.parametrize(("method", "status"), [("@classmethod\n    def recognises", 1), ("def conversation_of", 2)])
def test_one_that_raises_is_named_and_other_stores_are_scanned(tmp_path, folder, method, status):
    done = convdoctor("scan", "--format=json", folder, env=with_path(plugin(tmp_path, FAULTY.format(method))))
    assert (done.returncode, hosts_of(done)) == (status, {"request"})
    assert "the plug-in faulty failed (KeyError: 'oops')" in done.stderr


@pytest.mark.parametrize(("method", "status"), [("write", 2), ("writer", 2), ("advice", 0)])
def test_one_that_raises_in_a_repair(tmp_path, folder, method, status):
    store = folder / "a.faulty"
    before = store.read_bytes()
    done = convdoctor("repair", store, env=with_path(plugin(tmp_path, FAULTY.format(f"def {method}"))))
    assert (done.returncode, store.read_bytes() == before) == (status, status == 2)
    assert "the plug-in faulty failed (KeyError: 'oops')" in done.stderr


def test_no_plugin_is_imported_where_none_is_needed(tmp_path):
    env = with_path(plugin(tmp_path, f"open({str(tmp_path / 'imported')!r}, 'w').close()"))
    copy_case("claude-code/healthy", tmp_path)
    [transcript, *_] = (tmp_path / "store").rglob("*.jsonl")
    for words in (["--help"], ["scan", "--help"], ["explain", "orphan-tool-result"], ["scan", transcript]):
        assert convdoctor(*words, env=env).returncode == 0
        assert not (tmp_path / "imported").exists()
    convdoctor("hosts", env=env)
    assert (tmp_path / "imported").exists()
