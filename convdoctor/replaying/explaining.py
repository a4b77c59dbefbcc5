"""What a verdict means, in sentences: the first says what is so, and any others what to do."""

from __future__ import annotations

from dataclasses import replace

from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Location
from convdoctor.replaying.bisect import Bisection
from convdoctor.replaying.replies import Reply
from convdoctor.replaying.trial import Trial, Verdict
from convdoctor.support.phrases import count


def meaning(verdict: Verdict, trial: Trial, key_variable: str | None = None) -> list[str]:
    """Explain a verdict. `key_variable` is the environment variable that the key came from."""
    reply, control = verdict.reply, verdict.control
    if verdict.bisection:
        return _of_search(verdict.bisection, trial, key_variable)
    if reply.outcome == "accepted" and any(damage.effect != "harmless" for damage in trial.conversation.damage):
        return ["The provider accepts what could be read, but the store is damaged.", "`convdoctor scan` says where."]
    if reply.outcome == "accepted":
        return [
            "The provider accepts this history, so the store is sound.",
            "If the host still fails, it must be sending something else: compare its request with `convdoctor export`.",
            *trial.caveats,
        ]
    if reply.outcome == "inconclusive" or control is None:
        return _no_verdict(reply, trial, key_variable)
    if verdict.cause == "settings":
        too = "A one-message request is rejected too" if control.outcome == "rejected" else "The error says so"
        about = (control if control.outcome == "rejected" else reply).clue.cause
        fault = "the fault is in the request's settings or the account, not in the history"
        unnamed = [] if trial.conversation.model else ["The store names no model; give one with --model."]
        return [f"{too}: {fault}{f' ({about})' if about else ''}.", *unnamed]
    if verdict.cause == "history" and reply.refusal:
        declined = f"The provider answers 200, but declines to continue this history ({reply.refusal})."
        return [declined, "A one-message request is answered. `repair --replay` takes out what it declines."]
    if verdict.cause == "history":
        return ["The history is at fault: a one-message request with the same settings is accepted."]
    unknown = f"It is rejected, but a one-message request got no verdict ({control.reason}), so the cause is not known."
    return [unknown, *_no_verdict(control, trial, key_variable)[1:]]


def _no_verdict(reply: Reply, trial: Trial, variable: str | None) -> list[str]:
    if reply.obstacle == "budget":
        advice = "Raise --max-requests."
    elif reply.obstacle == "credentials" and variable:
        advice = f"The key came from {variable}."
    elif reply.obstacle == "credentials":
        advice = "Name the key's variable with --api-key-env: unless named, a key goes only to its own provider."
    elif reply.status in (404, 405) or 300 <= (reply.status or 0) < 400 or reply.obstacle == "unreachable":
        advice = f"Check --base-url and --model, and that the server speaks {trial.conversation.dialect} (--dialect)."
    elif reply.obstacle == "timeout":
        advice = "Raise --timeout, or try again later."
    else:
        advice = "Try again later." if reply.passing else ""
    return [f"No verdict: {reply.reason}.", *filter(None, [advice])]


def _of_search(found: Bisection, trial: Trial, key_variable: str | None) -> list[str]:
    if found.end == "cured":
        which = "this record" if len(found.culprits) == 1 else f"these {count(len(found.culprits), 'record')}"
        return [f"The provider rejects the history for {which}, and accepts all the rest."]
    where = _span(found.span, trial.conversation) if found.span else ""
    if found.end == "cumulative":
        return [
            f"No single turn is to blame: the history first fails at {where}, but that turn passes by itself. "
            "It is a limit on the whole (context, request size, number of images), or a clash between turns."
        ]
    if found.end == "unexplained":
        return [f"The history first fails at {where}, but no part of that turn could be shown to be the cause."]
    so_far = [f"The rejected content is in {where}."] if where else []
    if found.end == "budget" or found.reply is None:
        spent = count(trial.tally.requests, "request")
        return [f"The search stopped at its budget of {spent}.", *so_far, "Raise --max-requests to go on."]
    stopped, *advice = _no_verdict(found.reply, trial, key_variable)
    return [stopped, *so_far, *advice]


def _span(span: tuple[int, int], conversation: Conversation) -> str:
    start, end = span
    numbers = f"message {end}" if end <= start + 1 else f"messages {start + 1} to {end}"
    stored = (replace(location, file=None) for location in ends_of(span, conversation) if location)
    places = " to ".join(dict.fromkeys(f"line {place}" if place.line else str(place) for place in stored))
    return f"{numbers} ({places})" if places else numbers


def ends_of(span: tuple[int, int], conversation: Conversation) -> tuple[Location | None, Location | None]:
    """Return where the first and the last stored message of a range lie."""
    stored = [message for message in conversation.messages[slice(*span)] if message.slots]
    return (stored[0].locate(), stored[-1].locate()) if stored else (None, None)
