"""Where the journal is, and which stores it names. Most scans need no more than that."""

import glob
import json
import os
import re
from contextlib import suppress
from pathlib import Path


def runs_folder() -> Path:
    return state_folder() / "runs"


def state_folder() -> Path:
    """Return the folder for runs. It is not beside the store, because hosts resume or delete stray files there."""
    from platformdirs import user_state_path

    return user_state_path("convdoctor", appauthor=False)


def stores_in_journals() -> set[str]:
    """Return the address of each store that any run names, without parsing the journals."""
    found: set[str] = set()
    for journal in glob.glob(os.path.join(glob.escape(str(runs_folder())), "*", "journal.json")):
        with suppress(OSError, ValueError):  # Such a run cannot be loaded either.
            literals = set(re.findall(rb'"store": ?("(?:[^"\\]+|\\.)*+")', Path(journal).read_bytes()))
            found.update(map(json.loads, literals))
    return found
