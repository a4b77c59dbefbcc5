"""Kilo Code is a fork of opencode, with a gateway of its own."""

from __future__ import annotations

from convdoctor.wire.launching.agents.opencode import Layout, Setup
from convdoctor.wire.launching.launch import Launch
from convdoctor.wire.launching.sdks import Api

_LAYOUT = Layout("kilo", ("kilo", "opencode"), (".kilocode", ".kilo"))
_GATEWAY = Api(("KILO_API_URL",), "https://api.kilo.ai")


def point(launch: Launch) -> None:
    setup = Setup(launch, _LAYOUT)
    if setup.chosen == "kilo":
        configured = _GATEWAY.configured(launch) or _GATEWAY.default
        launch.point("KILO_API_URL", launch.address(configured) or configured)
    else:
        setup.point()
    launch.variables["KILO_NO_DAEMON"] = "1"  # a running daemon has the user's own configuration
