"""GitHub Copilot CLI takes a base URL only when the user has set up their own provider."""

from __future__ import annotations

import os

from convdoctor.wire.launching.launch import Launch

_VARIABLE = "COPILOT_PROVIDER_BASE_URL"


def point(launch: Launch) -> None:
    if not (configured := os.environ.get(_VARIABLE)):
        raise launch.cannot_point(f"{_VARIABLE} is not set, and setting it would bypass the Copilot subscription")
    usual_path = "/v1" if os.environ.get("COPILOT_PROVIDER_TYPE", "openai") == "openai" else ""
    launch.point(_VARIABLE, launch.address(configured, usual_path) or configured)
