"""Sending the seeded histories through the healer to a real server. The tests and a benchmark share it."""

import json
from typing import NamedTuple

import httpx

import convdoctor
from tests.rules.fallbacks.corpus import marks_in, request_of, stories
from tests.wire.histories import PATHS


class Outcome(NamedTuple):
    name: str
    is_cured: bool
    lost: set
    """The marks of the texts that the accepted request lacks."""
    requests: int
    next_requests: int


class _Recording(httpx.HTTPTransport):
    def __init__(self):
        super().__init__()
        self.bodies = []

    def handle_request(self, request):
        self.bodies.append(json.loads(request.read()))
        return super().handle_request(request)


def outcomes(url, dialect, seed, pairs):
    """Yield the outcome of each history that the server rejects."""
    for name, story in stories(seed, pairs):
        upstream = _Recording()
        with httpx.Client(transport=convdoctor.HealingTransport(upstream), base_url=url, timeout=120) as client:
            body = request_of(story, dialect)
            is_cured = client.post(PATHS[dialect], json=body).status_code == 200
            requests = len(upstream.bodies)
            if is_cured and requests == 1:
                continue
            lost = marks_in(body) - marks_in(upstream.bodies[-1])
            story.go_on(with_call=False)
            client.post(PATHS[dialect], json=request_of(story, dialect))
            yield Outcome(name, is_cured, lost, requests, len(upstream.bodies) - requests)
