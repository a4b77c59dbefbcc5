import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, Literal, NamedTuple

import typer

from convdoctor.checking.examine import Examination
from convdoctor.cli.endpoint import (
    ApiKeyEnv,
    BaseUrl,
    Headers,
    MaxRequests,
    Timeout,
    access_flags,
    headers_from,
    intent_lines,
    reply_lines,
    show_progress,
)
from convdoctor.cli.shared_options import Reading, Store, confirm, reads_stores
from convdoctor.model.records import Location
from convdoctor.output.json_format import VERSION, as_json
from convdoctor.output.lines import COMMAND, Line, command_line, print_lines
from convdoctor.output.text import as_argument
from convdoctor.reading.conversations import one_conversation
from convdoctor.replaying.access import access_from
from convdoctor.replaying.client import Client
from convdoctor.replaying.culprits import described
from convdoctor.replaying.endpoint import endpoint_for
from convdoctor.replaying.explaining import ends_of, meaning
from convdoctor.replaying.trial import Trial, Verdict, diagnoses_named
from convdoctor.rules.provider_errors.guess import guess
from convdoctor.rules.recorded import UNEXPLAINED
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.support.masking import masked
from convdoctor.support.phrases import count, shortened

_EXIT = {"accepted": 0, "rejected": 1, "inconclusive": 2}


class _Pointer(NamedTuple):
    location: Location
    lines: list[str]
    guessed: bool = False


@reads_stores
def command(
    reading: Reading,
    store: Store = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    header: Headers = None,
    timeout: Timeout = None,
    bisect: Annotated[
        bool, typer.Option("--bisect", help="If it is rejected, find the records that cause that.")
    ] = False,
    max_requests: MaxRequests = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before bisecting.")] = False,
    format: Annotated[Literal["text", "json"], typer.Option(help="How to print the verdict.")] = "text",
) -> None:
    """Send a conversation to the provider and print the response.

    It sends the request that the agent would send, and does not change the store. The exit status is 0 if the request
    is accepted, 1 if it is rejected, and 2 if the result is inconclusive. Without --base-url and --api-key-env, it
    uses the provider's usual environment variables.

    \b
    Examples:
      convdoctor replay session.jsonl
      convdoctor replay chat.json --base-url http://localhost:8080 --bisect
      convdoctor replay state.db --base-url https://llm.example.com/v1 --api-key-env LLM_KEY --model qwen3.5
    """
    assert store
    access = access_from(base_url, api_key_env, headers_from(header), timeout, max_requests)
    options = access.applied_to(reading.options)
    with View() as view, Client(access, show_progress) as client:
        chosen = one_conversation(view, store, options)
        host = chosen.store.host
        endpoint = endpoint_for(chosen.conversation, access, host.options)
        trial = Trial(chosen.conversation, client.tally)
        print_lines(intent_lines([trial], [endpoint], bisect), sys.stderr if format == "json" else sys.stdout)
        if bisect and not yes:
            confirm("Send them?")
        verdict = client.drive(endpoint, trial.judge())
        if format == "text":  # before a search, which may be long or be interrupted
            print_lines(reply_lines(verdict.reply))
        if bisect:
            client.drive(endpoint, trial.bisect(verdict))
        pointers = _pointers(verdict, trial, Examination(trial.conversation, options, host.store, host.name))
        said = meaning(verdict, trial, endpoint.key_variable)
        if format == "json":
            sys.stdout.write(as_json(_as_value(verdict, trial, pointers, said, client.address_of(endpoint))))
        else:
            words = [*reading.flags, *access_flags(access), as_argument(shown(store))]
            guessed = not pointers or pointers[0].guessed
            print_lines([*_verdict_lines(verdict, trial, pointers, said), *_next_step(verdict, not guessed, words)])
    raise typer.Exit(_EXIT[verdict.outcome])


def _pointers(verdict: Verdict, trial: Trial, examination: Examination) -> list[_Pointer]:
    """Return the records that a search found, or without one, those that the error leads to."""
    if verdict.bisection:
        return [
            _Pointer(
                piece.subject.locate() or Location(examination.store),
                [
                    described(piece) + ("" if piece.subject.locate() else ", which the host makes up while sending"),
                    *([f'"{text}"'] if (text := shortened(masked(piece.subject.text[:1000]), 200)) else []),
                    f"Sent by itself: {reply.message}",
                ],
            )
            for piece, reply in verdict.bisection.culprits
        ]
    if verdict.outcome != "rejected" or verdict.cause == "settings":
        return []
    clue = trial.clue(verdict.reply)
    if findings := [diagnosis.finding for diagnosis in diagnoses_named(examination, clue)]:
        return [_Pointer(finding.location, [f"{finding.rule}: {finding.message}"]) for finding in findings]
    guesses = (examination.diagnosis(UNEXPLAINED, hit, "note").finding for hit in guess(trial.conversation, clue))
    return [_Pointer(finding.location, [finding.message], guessed=True) for finding in guesses]


def _verdict_lines(verdict: Verdict, trial: Trial, pointers: list[_Pointer], said: list[str]) -> Iterator[Line]:
    found, last = verdict.bisection, verdict.other_reply
    if last and last.outcome != "accepted" and last.body not in ("", verdict.reply.body):
        yield from ([], ["The one-message request got:" if last is verdict.control else "The search ended on:"])
        yield from reply_lines(last)
    first, *rest = said
    yield []
    yield [(first, "bold")]
    yield from ([sentence] for sentence in rest)
    for pointer in pointers:
        yield ["  ", (str(pointer.location), "cyan")]
        yield from (["    ", line] for line in pointer.lines)
    if verdict.cause == "history" and not pointers and not found:
        rule = verdict.reply.clue.rule
        yield [
            f"The error means {rule}, but it does not match any record." if rule else "The error points to no record."
        ]
    yield [(f"{count(trial.tally.requests, 'request')} sent. Nothing was written.", "dim")]


def _next_step(verdict: Verdict, located: bool, words: list[str]) -> Iterator[Line]:
    found = verdict.bisection
    if verdict.cause != "history" or (found and found.end not in ("cured", "cumulative")):
        return
    if not found and not located:
        yield ["To find the record:"]
        yield ["  ", (command_line(["convdoctor", "replay", "--bisect", *words]), COMMAND)]
    yield ["To repair it, with a backup, once the provider accepts the result:"]
    yield ["  ", (command_line(["convdoctor", "repair", "--backup", "--replay", *words]), COMMAND)]


def _as_value(
    verdict: Verdict, trial: Trial, pointers: list[_Pointer], said: list[str], address: str
) -> dict[str, Any]:
    found = verdict.bisection
    reply = verdict.reply
    last = verdict.other_reply
    ends = ends_of(found.span, trial.conversation) if found and found.span else None
    return {
        "version": VERSION,
        "outcome": verdict.outcome,
        "status": reply.status,
        "body": reply.body,
        "requests": trial.tally.requests,
        "culprits": [asdict(pointer.location) for pointer in pointers],
        "cause": verdict.cause,
        "rule": reply.clue.rule if reply.outcome == "rejected" else None,
        "message": " ".join(said),
        "search": found and found.end,
        "range": ends and [end and asdict(end) for end in ends],
        "other_reply": last and {"outcome": last.outcome, "status": last.status, "body": last.body},
        "endpoint": address,
    }
