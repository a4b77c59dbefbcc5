"""No command but a replay loads an HTTP client or opens a socket."""

import os
import subprocess
import sys

from convdoctor.cli.app import build_app
from tests.helpers.cases import ROOT
from tests.replaying.histories import request, write

WATCHED = """
import atexit, sys
events = set()
sys.addaudithook(lambda event, _: event.startswith("socket.") and event != "socket.gethostname" and events.add(event))
atexit.register(lambda: print("NETWORK", sorted(events | {"httpx"} & sys.modules.keys()), file=sys.stderr))
from convdoctor.cli import main
main()
"""


def network_use(*words, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, "-c", WATCHED, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode in (0, 1), done.stderr
    return done.stderr.rpartition("NETWORK ")[2].strip()


def test_only_a_replay_touches_the_network(tmp_path, provider):
    server, body = provider(), request("chat", 2)
    body["messages"][0]["content"] = [{"type": "image_url", "image_url": {"url": f"{server.url}/plan.png"}}]
    del body["messages"][2]
    store = write(tmp_path, body)
    arguments = {
        "explain": ["orphan-tool-result"],
        "rules": [],
        "backups": [],
        "hosts": [],
        "setup": ["gemini", "--yes"],
        "rewind": [store, "--to", "/messages/1", "--dry-run"],
    }
    variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}
    names = [
        command.name for command in build_app().registered_commands if command.name not in ("replay", "run", "proxy")
    ]
    for words in (["--help"], *([name, *arguments.get(name, [store])] for name in names)):
        assert network_use(*words, **variables) == "[]", words
    assert not server.seen
    used = network_use("replay", store, **variables)
    assert "httpx" in used and "socket.connect" in used
