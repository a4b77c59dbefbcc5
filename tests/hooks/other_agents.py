"""Calling an adapter's command as opencode, Codex or Gemini CLI does."""

import json
import subprocess
import sys

from tests.helpers.command import convdoctor

OTHER_ERRORS = [
    (401, "Incorrect API key provided."),
    (429, "Rate limit reached. Please try again in 20s."),
    (400, "prompt is too long: 215000 tokens > 200000 maximum"),
]


def hook(agent, event):
    done = convdoctor("hook", agent, stdin=json.dumps(event).encode(), env={"CONVDOCTOR_DEBUG": "1"})
    assert done.returncode == 0 and not done.stderr
    return json.loads(done.stdout) if done.stdout else None


def slow_imports(agent, event):
    """Return the costly modules that the hook imports and a bare Python does not."""

    def imported(*words):
        command = [sys.executable, "-X", "importtime", *words]
        done = subprocess.run(command, input=json.dumps(event), capture_output=True, text=True, check=True)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    added = imported("-m", "convdoctor", "hook", agent) - imported("-c", "pass")
    assert "convdoctor.hooks.entry" in added
    return added & {"typing", "pathlib", "dataclasses", "psutil", "convdoctor.errors"}


def append(path, *records):
    with open(path, "ab") as file:
        file.writelines(json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in records)
