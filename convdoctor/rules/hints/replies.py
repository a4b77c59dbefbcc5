"""A reply is complete, does what it announces, and does not say everything twice."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Part
from convdoctor.model.records import dig
from convdoctor.rules.fixes import quoted
from convdoctor.rules.hints.languages import language_of
from convdoctor.rules.hints.turns import Turn, turns
from convdoctor.rules.rule import NOTE, Hit, Rule

_STOP_KEYS = ("stop_reason", "stopReason", "finish_reason", "finishReason", "status")
_STOPPED_SHORT = ("max_tokens", "max_output_tokens", "length", "incomplete", "aborted")
_DANGLING = r"(,| (the|a|an|and|or|but|to|of|with|because|which|your|will|into|from))\Z"
_UNFINISHED_SENTENCE = r"[a-z]{2}[.!?] [A-Z][\w']*( [\w',]+){3,} [a-z]+\Z"
_ACTIONS = (
    "(re-?)?(send|post|run|call|create|update|delete|remove|fetch|search|check|look|open|upload|schedule|book|save|"
    "install|deploy|start|stop|execute|apply|commit|push|notify|e-?mail|forward|read|edit|fix|attach|download|query)"
)
_ANNOUNCEMENT = (
    rf"(?i)\b(I['’]ll|I will|I['’]m going to|I am going to|let me) "
    rf"(now |just |first |quickly |go ahead and )*{_ACTIONS}\b"
    r"|\b(sending|posting|running|creating|uploading|fetching) (it|that|them|the [\w -]{1,30}) (right )?now\b"
    r"|我(现在|马上|这就|立即)就?(给你|为你|帮你|来|去)?(发|执行|运行|创建|调用|查)"
)
_DEFERRED = r"(?i)\?|\b(if|once|when|after|unless|until|tomorrow|later|next|every|as soon as)\b"
_SEPARATOR = r"\n[ \t]*(?:[-*_=~—─━][ \t]?){3,80}\n"
_LONGEST_REPEAT = 20_000


def _final_texts(conversation: Conversation) -> Iterator[tuple[Turn, Part]]:
    """Yield each turn that ends on text, with that text."""
    for turn in turns(conversation):
        last = turn.replies[-1]
        still_coming = last is conversation.messages[-1] and conversation.is_running()
        if last.parts and (part := last.parts[-1]).kind == "text" and not part.blank and not still_coming:
            yield turn, part


def _recorded_stop(part: Part) -> str | None:
    stored = part.slot.value if part.slot else None
    reasons = (dig(stored, (key,)) for key in _STOP_KEYS)
    return next((reason.lower() for reason in reasons if isinstance(reason, str)), None)


def find_cut_off(conversation: Conversation) -> Iterator[Hit]:
    for _, part in _final_texts(conversation):
        text, stop = part.text.rstrip(), _recorded_stop(part)
        ending = text[-300:].rpartition("\n")[2]
        if stop in _STOPPED_SHORT:
            yield Hit(part, f"this reply was cut off ({stop})")
        elif stop in ("end_turn", "stop"):
            continue
        elif len(re.findall(r"(?m)^ *```", text)) % 2 and not text.endswith("```"):
            yield Hit(part, "this reply seems cut off: it ends inside a code block")
        elif ending.count(" ") > 2 and (re.search(_DANGLING, ending) or re.search(_UNFINISHED_SENTENCE, ending)):
            yield Hit(part, f"this reply seems cut off: it ends {quoted('…' + ending[-30:])}")


def find_announced(conversation: Conversation) -> Iterator[Hit]:
    for turn, part in _final_texts(conversation):
        if any(block.kind in ("call", "server_call") for reply in turn.replies for block in reply.parts):
            continue
        for sentence in re.split(r"(?<=[.!?])\s+|(?<=[。！？])|\n+", part.text.rstrip()[-400:])[-3:]:
            if re.search(_ANNOUNCEMENT, sentence) and not re.search(_DEFERRED, sentence):
                yield Hit(part, f"this reply says {quoted(sentence.strip(), 80)}, but its turn calls no tool")
                break


def find_said_twice(conversation: Conversation) -> Iterator[Hit]:
    for turn, part in _final_texts(conversation):
        halves = [half.strip() for half in re.split(_SEPARATOR, part.text)] if part.size < _LONGEST_REPEAT else []
        if len(halves) != 2 or not all(halves):
            continue
        if halves[0] == halves[1]:
            yield Hit(part, "this reply says the same thing twice, around a separator")
            continue
        first, second = map(language_of, halves)
        wanted = turn.prompt and re.search(
            r"(?i)translat|bilingual|both languages|tradu|übersetz|翻译|双语", turn.prompt.text
        )
        if first and second and first != second and _could_be_translation(*halves) and not wanted:
            yield Hit(part, f"this reply seems to say the same thing in {first} and in {second}, around a separator")


def _could_be_translation(first: str, second: str) -> bool:
    """Translation keeps the rough length in bytes, and most of the figures."""
    shorter, longer = sorted(len(half.encode("utf-8", "replace")) for half in (first, second))
    ours, theirs = (set(re.findall(r"\d+", half)) for half in (first, second))
    return longer < shorter * 3 and len(ours ^ theirs) <= len(ours & theirs) + 2


CUT_OFF = Rule(
    "reply-cut-off",
    "A reply was cut off before its end.",
    "The output limit was reached or the connection dropped, and the host stored the partial reply as if it were "
    "complete. convdoctor uses the stop reason if that is stored. Otherwise it guesses from an unclosed code block "
    "or an unfinished English sentence.",
    "Nothing is repaired. Ask the model to continue, or raise the output limit.",
    find_cut_off,
    NOTE,
    hint=True,
)

ANNOUNCED = Rule(
    "announced-not-done",
    "A reply announces an action in a turn with no tool call.",
    "The model said what it was about to do and then stopped, often because the tool is not available. The user "
    "waits for something that never happens. convdoctor guesses this from the reply's last sentences, in English and "
    "Chinese.",
    "Nothing is repaired. Compare the promise with the tools that `convdoctor show` lists.",
    find_announced,
    NOTE,
    hint=True,
)

SAID_TWICE = Rule(
    "reply-said-twice",
    "A reply says the same thing twice, often in two languages.",
    "If the instructions are in one language and the user writes in another, a model may answer in both, with a "
    "separator between them. Once such a reply is in the history, the model keeps copying it.",
    "Nothing is repaired. Name one language in the system prompt. You can remove such a reply with `repair --record`.",
    find_said_twice,
    NOTE,
    hint=True,
)
