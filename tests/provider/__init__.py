"""The one test provider: a loopback server for all five dialects. It imports nothing from convdoctor.

    with Provider() as provider:
        provider.script = [[call("call_1", "read", path="a.txt")], "High tide is at six."]
        run_a_host(provider.url)
        assert provider.turns[-1].error is None

`server` receives and records requests, `verdicts` judges them, `replies` writes the answers, and `raw` has
those that break off or leave HTTP.
"""

from tests.provider.messages import NOT_FOUND, VAGUE, Request, Response, rejection
from tests.provider.replies import ANSWER, BEFORE_CALL, THOUGHT, Reply, call
from tests.provider.server import Provider
from tests.provider.verdicts import REASONING_ERRORS, accept_all, by_judge, rejecting, strictly, vaguely

__all__ = [
    "ANSWER",
    "BEFORE_CALL",
    "NOT_FOUND",
    "REASONING_ERRORS",
    "THOUGHT",
    "VAGUE",
    "Provider",
    "Reply",
    "Request",
    "Response",
    "accept_all",
    "by_judge",
    "call",
    "rejecting",
    "rejection",
    "strictly",
    "vaguely",
]
