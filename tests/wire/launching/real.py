"""Starting a real agent from HOSTS_DIR, alone or under `run`, with an environment that holds nothing of the user's."""

import os
import subprocess
import sys

from tests.helpers.agents.agent import installed
from tests.helpers.command import PYTHONPATH


def real_program(package, command):
    return installed(package, f"node_modules/.bin/{command}")


def start(words, home, provider_url, variables, run_options=None):
    """Run to the end in `home`/project. With `run_options`, even none, it runs under `convdoctor run`."""
    prefix = [] if run_options is None else [sys.executable, "-m", "convdoctor", "run", *run_options, "--"]
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "PYTHONPATH": PYTHONPATH}
    # Requests that have no switch end at the test provider, which is no proxy.
    environment |= {"HTTPS_PROXY": provider_url, "NO_PROXY": "127.0.0.1", **variables}
    (home / "project").mkdir(parents=True, exist_ok=True)
    return subprocess.run(
        [*prefix, *map(str, words)],
        cwd=home / "project",
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
