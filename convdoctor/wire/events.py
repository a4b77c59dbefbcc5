"""What the healer reports. Findings and providers' errors quote content, so an event holds neither."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from convdoctor.model.losses import LossKind, describe_losses
from convdoctor.rules import fallbacks

EventKind: TypeAlias = Literal["cured", "remembered", "observed", "uncured", "abandoned", "failed"]


@dataclass(frozen=True, slots=True)
class CureEvent:
    event: EventKind
    """What happened to the request.

    `cured`: the provider accepted the healed request. `remembered`: an earlier cure was applied before sending.
    `observed`: a cure would have been tried without `observe`. `uncured`: the client got the rejection. `abandoned`:
    the client left during the cure. `failed`: the healer had an error of its own, and the request went on unhealed.
    """
    rule: str | None
    position: int | None
    """The message's index in the rejected request, from 0."""
    model: str | None
    status: int | None
    """The HTTP status of the rejection."""
    lost: tuple[LossKind, ...] = ()
    """What the model is not sent because of the cure."""
    reason: str | None = None
    """Why the rejection was left to the client, if that was a choice or the request could not be read."""
    call_ids: tuple[str, ...] = ()
    """The ids of the tool calls that the fault concerns, as the client sent them."""
    upstream: str | None = None
    """The upstream's name, if the proxy has several."""
    traceparent: str | None = None
    request_id: str | None = None
    saved_as: str | None = None
    """The name of the file that `--save-rejected` wrote for the request."""

    def __str__(self) -> str:
        what = self.rule or "a rejection"
        if self.rule in fallbacks.NAMES:
            what = f"a rejection with {self.rule}"
        if self.position is not None:
            what += f" at message {self.position}"
        if facts := ", ".join(filter(None, [self.model, f"HTTP {self.status}" if self.status else None])):
            what += f" ({facts})"
        if self.request_id:
            what += f" in request {self.request_id}"
        if self.event == "observed" and self.rule is None:
            return f"would try the fallbacks on {what}, since no rule has a cure"
        lost = describe_losses(self.lost)
        sentences = {
            "cured": f"cured {what}, and lost {lost}",
            "remembered": f"applied the remembered cure of {what}, and lost {lost}",
            "observed": f"would try to cure {what}, and would lose {lost}",
            "uncured": f"passed on {what}, because {self.reason}" if self.reason else f"has no cure for {what}",
            "abandoned": f"stopped curing {what}, because the client left",
            "failed": f"could not examine {what}",
        }
        return sentences[self.event]


class Account(NamedTuple):
    """What the healer did for one request."""

    upstream: str | None
    events: Sequence[CureEvent]
    extra_requests: int = 0
    seconds: float = 0
