"""Running the command as a user does, in a process of its own."""

import os
import subprocess
import sys

from tests.helpers.cases import ROOT
from tests.helpers.systems import IS_WINDOWS

PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def convdoctor(*words, stdin=b"", cwd=None, env=None):
    done = subprocess.run(
        [sys.executable, "-m", "convdoctor", *map(str, words)],
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": PYTHONPATH, "PYTHONUTF8": "0" if IS_WINDOWS else "1", **(env or {})},
        timeout=120,
    )
    done.stdout, done.stderr = (
        printed.decode("utf-8", "replace").replace(os.linesep, "\n") for printed in (done.stdout, done.stderr)
    )
    assert "Traceback" not in done.stderr and "Internal error" not in done.stderr, done.stderr
    return done
