"""Where the journal is. Most scans find none, and then need not import the code that reads it."""

from pathlib import Path


def runs_folder() -> Path:
    return state_folder() / "runs"


def state_folder() -> Path:
    """Return the folder for runs. It is not beside the store, because hosts resume or delete stray files there."""
    from platformdirs import user_state_path

    return user_state_path("convdoctor", appauthor=False)
