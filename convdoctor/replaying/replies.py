"""What an HTTP response says about the request: accepted, rejected, or nothing at all."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

from convdoctor.dialects.answers import Answer, read_answer
from convdoctor.model.records import Json, dig
from convdoctor.rules import rules_by_name
from convdoctor.rules.provider_errors import read_error
from convdoctor.rules.rule import Clue
from convdoctor.rules.size.filtered import FILTERED
from convdoctor.syntax.jsontext import try_loads

Outcome: TypeAlias = Literal["accepted", "rejected", "inconclusive"]

_COMPLETION_KEYS = frozenset({"choices", "content", "output", "candidates", "usage", "usageMetadata", "id"})
_MESSAGE_PATHS = (("error", "message"), ("message",), ("Message",), ("error",), ("detail",))
_STOP_REASONS = (
    ("stop_reason",), ("delta", "stop_reason"), ("stopReason",), ("choices", 0, "finish_reason"),
    ("candidates", 0, "finishReason"), ("incomplete_details", "reason"), ("response", "incomplete_details", "reason"),
)  # fmt: skip
_REFUSALS = (
    "refusal", "content_filter", "content_filtered", "guardrail_intervened",
    "SAFETY", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR",
)  # fmt: skip
_STREAM_END = r'\[DONE\]|message_stop|response\.(completed|incomplete)|"finish_?[rR]eason": ?"'
_BAD_KEY = r"api[ _-]?key (not valid|expired|is invalid)|(invalid|incorrect|missing) (x-)?api[ _-]?key"
_RATE_LIMIT = r"rate[ _]limit(_exceeded|_error| reached| exceeded)|too many requests|tokens per min"
_OUTAGE = r"internal (server )?error|server had an error|unexpected error|overloaded|unavailable|try again|timed? ?out"
Obstacle: TypeAlias = Literal["budget", "credentials", "unreachable", "timeout"]
"""Those reasons for having no verdict that the user can do something about."""


@dataclass(frozen=True)
class Reply:
    outcome: Outcome
    status: int | None
    body: str
    """The whole body, with any key masked."""
    reason: str = ""
    """Why there is no verdict, in words."""
    passing: bool = False
    """The failure is temporary, so asking again may help."""
    doubtful: bool = False
    """It may be about the history after all: local servers reject poison with 500, and filters with 401 or 403."""
    proven: bool = False
    """It was doubtful, and a one-message request has passed since."""
    refusal: str = ""
    """The stop reason of a model or filter that declined to answer, with status 200."""
    error: str = ""
    """The error alone, if it came inside a 200. The rest of that body may repeat the request's settings."""
    obstacle: Obstacle | None = None

    @property
    def complaint(self) -> str:
        return self.error or self.body

    @cached_property
    def message(self) -> str:
        if self.refusal:
            return f"the request was declined ({self.refusal})"
        return _message_of(try_loads(self.complaint)) or self.complaint

    @cached_property
    def clue(self) -> Clue:
        if self.refusal:
            return Clue(self.message, FILTERED.name, history=True)
        clue = read_error(self.complaint)
        if self.proven and clue.history is False:
            return Clue(self.complaint)
        if self.status == 413 and not clue.rule and "request-too-large" in rules_by_name():
            return clue._replace(rule="request-too-large", history=True)
        return clue

    @cached_property
    def signature(self) -> str:
        """A key that is the same for each occurrence of one error, whatever ids and indexes it quotes."""
        return f"{self.status} " + re.sub(r"[\w-]*\d[\w-]*", "#", self.message[:2000])

    def as_rejection(self) -> Reply:
        return replace(self, outcome="rejected", reason="", passing=False, doubtful=False, proven=True, obstacle=None)


def no_verdict(
    status: int | None, body: str, reason: str, passing: bool = False, obstacle: Obstacle | None = None
) -> Reply:
    return Reply("inconclusive", status, body, reason, passing, obstacle=obstacle)


def out_of_requests() -> Reply:
    return no_verdict(None, "", "the budget of requests is spent", obstacle="budget")


def read_reply(status: int, body: str) -> Reply:
    if 300 <= status < 400:
        return no_verdict(status, body, "the server redirects, and a redirect is never followed")
    if re.match(r"\s*<[!?a-zA-Z]", body):
        passing, doubtful = status in (408, 429) or status >= 500, status in (401, 403)
        return Reply("inconclusive", status, body, "a web page came back, as from a proxy", passing, doubtful)
    if not 200 <= status < 300:
        return _failure(Reply("rejected", status, body), status)
    answer = read_answer(status, body.encode("utf-8", "replace"))
    if verdict := failure_in(answer, status, body):
        return verdict
    if answer.framing == "events":  # no stream is asked for, but some gateways send one anyway
        if re.search(_STREAM_END, body):
            return Reply("accepted", status, body)
        return no_verdict(status, body, "the stream was cut short", passing=True)
    if any(isinstance(value, dict) and not _COMPLETION_KEYS.isdisjoint(value) for value in answer.values):
        return Reply("accepted", status, body)
    return no_verdict(status, body, "the reply is cut short, or is not a model's", passing=not answer.values)


def failure_in(answer: Answer, status: int, body: str = "") -> Reply | None:
    """Find the error or the refusal inside a response whose status says that it succeeded."""
    if answer.error:
        rejection = Reply("rejected", status, body, error=answer.error)
        # An error that gives no status is taken for an outage, unless its words blame the history.
        return _failure(rejection, answer.status or (400 if rejection.clue.history else 503))
    refusal = next(filter(None, map(_refusal_in, answer.values)), "")
    return Reply("rejected", status, body, refusal=refusal) if refusal else None


def _failure(rejection: Reply, meant: int) -> Reply:
    """Decide whether an error is a rejection. `meant` is its status, or for an error inside a 200 its code."""

    def inconclusive(reason: str, passing: bool = False, doubtful: bool = False) -> Reply:
        return replace(rejection, outcome="inconclusive", reason=reason, passing=passing, doubtful=doubtful)

    said = f"{rejection.message[:300]} {dig(try_loads(rejection.complaint), ('error', 'code'))}".lower()
    if meant in (401, 403) and rejection.clue.history and rejection.clue.rule:
        return rejection
    if meant in (401, 403, 407) or re.search(_BAD_KEY, said):  # Gemini sends a bad key as a 400
        refused = inconclusive("the credentials were refused", doubtful=meant in (401, 403))
        return replace(refused, obstacle="credentials")
    if meant == 402 or "insufficient_quota" in said:
        return inconclusive("the account has run out of credit")
    if meant == 429 or re.search(_RATE_LIMIT, said):
        return inconclusive("a rate limit was reached", passing=True)
    is_timeout = meant == 500 and re.search(r"timed? ?out", said)
    if meant in (400, 413, 422) or (meant in (404, 500) and rejection.clue.history and not is_timeout):
        return rejection
    if meant in (404, 405):
        return inconclusive("the server does not know that address or model")
    if meant in (408, 409, 424) or meant >= 500:
        doubtful = meant == 500 and bool(rejection.complaint.strip()) and not re.search(_OUTAGE, said)
        return inconclusive("the server is failing or overloaded", passing=True, doubtful=doubtful)
    return inconclusive(f"the status {meant} says nothing about the history")


def _refusal_in(value: Json) -> str:
    if blocked := dig(value, ("promptFeedback", "blockReason")):
        return str(blocked)
    stops = (dig(value, path) for path in _STOP_REASONS)
    refused = dig(value, ("choices", 0, "message", "refusal")) or dig(value, ("output", -1, "content", 0, "refusal"))
    return "refusal" if refused else next((stop for stop in stops if stop in _REFUSALS), "")


def _message_of(value: Json) -> str:
    value = value[0] if isinstance(value, list) and value else value
    # A router's own message is the same for every complaint that it passes on.
    paths = (("error", "metadata", "raw"), *_MESSAGE_PATHS)
    return next((text for path in paths if isinstance(text := dig(value, path), str)), "")
