"""Which result answers which call. Pairs are made per turn, since some models reuse ids by design."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from convdoctor.model.messages import Message, Part


class Exchange(Struct, eq=False, gc=False):
    """One assistant turn's calls, and the results that directly follow it."""

    calls: list[Part]
    first: int
    end: int
    """`first` is the index of the turn's first message with a call, and `end` that of its last message."""
    last_result: Part | None = None
    open: bool = True
    """Whether the history ends here: only this turn's results follow it."""


class Pairing(NamedTuple):
    exchanges: list[Exchange]
    result_of: dict[Part, Part]
    """The result of each call."""
    call_of: dict[Part, Part]
    """The call of each result."""
    misplaced: set[Part]
    """Results that have a call, but not where the dialect needs it."""
    orphans: list[Part]
    repeats: list[tuple[Part, Part]]
    """Each further result for a call, paired with the first one."""
    updates: dict[Part, list[Part]]
    """For each call, the results that follow one whose status is `running`, in any later turn."""

    def results(self, call: Part) -> list[Part]:
        """Return the call's stored result and its progress updates."""
        found = [self.result_of.get(call), *self.updates.get(call, ())]
        return [result for result in found if result and result.slot]

    def partner(self, part: Part) -> Part | None:
        return self.result_of.get(part) or self.call_of.get(part)


def pair(messages: Sequence[Message], dialect: str, merge_roles: bool = True) -> Pairing:
    """Match results to calls. `merge_roles` joins neighbours of one role, as Anthropic and Gemini do."""
    matcher = _Matcher(dialect, merge_roles)
    matcher.read(messages)
    return matcher.finish()


def _is_progress(result: Part) -> bool:
    return result.extra is not None and result.extra.get("status") == "running"


class _Matcher:
    def __init__(self, dialect: str, merge_roles: bool) -> None:
        self.pairing = Pairing([], {}, {}, set(), [], [], {})
        self.calls_merge = merge_roles and dialect in ("anthropic", "gemini")
        self.results_merge = merge_roles and dialect == "anthropic"
        self.calling: Exchange | None = None
        """The exchange begun in the present run of assistant messages."""
        self.running: dict[str, Part] = {}
        self.by_item = dialect == "responses"
        """Each call is a message of its own, and its result may come at any later point."""
        self.results_lead = dialect in ("anthropic", "bedrock")
        self.ids_optional = dialect == "gemini"
        self.aside = "system" if dialect == "anthropic" else None
        self.current: Exchange | None = None
        self.waiting: dict[str, list[tuple[Part, Exchange]]] = {}
        self._answered: dict[str, tuple[Part, Exchange]] | None = None

    @property
    def answered(self) -> dict[str, tuple[Part, Exchange]]:
        """For each id, the call with that id that was answered last. A sound history never needs it."""
        if self._answered is None:
            exchange_of = {call: exchange for exchange in self.pairing.exchanges for call in exchange.calls}
            self._answered = {call.id: (call, exchange_of[call]) for call in self.pairing.result_of}
        return self._answered

    def read(self, messages: Sequence[Message]) -> None:
        for index, message in enumerate(messages):
            role, current = message.role, self.current
            if current is not None and role != "tool" and role != "user" and role != self.aside:
                if self.by_item and role in ("assistant", "other") and current.last_result is None:
                    current.end = index
                else:
                    current.open = False
                    self.current = None
            leading, turn = role != "assistant", None
            if leading:
                self.calling = None
            for part in message.parts:
                if part.kind == "result":
                    self._answer(part, leading)
                elif part.kind == "call":
                    turn = turn or self._turn(index)
                    turn.calls.append(part)
                    self.waiting.setdefault(part.id, []).append((part, turn))
                elif self.results_lead:
                    leading = False
            if role == "user" and self.current is not None:
                self.current.open = False
                if not (self.results_merge and leading and message.parts):
                    self.current = None

    def _turn(self, index: int) -> Exchange:
        if self.calls_merge and self.calling is not None:
            self.current = self.calling
            self.current.end = index
            self.current.open = True
        elif self.current is None or self.current.end != index:
            if self.current is not None:
                self.current.open = False
            self.current = self.calling = Exchange([], index, index)
            self.pairing.exchanges.append(self.current)
        return self.current

    def _answer(self, result: Part, leading: bool) -> None:
        key, current = result.id, self.current
        waiting = self.waiting.get(key)
        if (not key or waiting is None) and self._may_answer_by_position(result):
            key = self._key_by_position(result)
            waiting = self.waiting.get(key)
        if not waiting:
            return self._without_call(result, key)
        if waiting[-1][1] is not current and key in self.answered and self.answered[key][1] is current:
            return self._second_or_orphan(result, key)  # it does not answer an older turn's open call with this id
        answered = self.waiting.pop(key)[0] if len(waiting) == 1 else waiting.pop(self._choose(waiting, result))
        call, exchange = answered
        if self._answered is not None:
            self._answered[key] = answered
        self.pairing.result_of[call], self.pairing.call_of[result] = result, call
        if result.extra and _is_progress(result):
            self.running[key] = call
        if exchange is current and leading:
            exchange.last_result = result
        elif not self.by_item or (result.slot and not result.slot.shape.results_may_wait):
            self.pairing.misplaced.add(result)
        return None

    def _without_call(self, result: Part, key: str) -> None:
        if key in self.running:
            call = self.running[key] if _is_progress(result) else self.running.pop(key)
            self.pairing.call_of[result] = call
            self.pairing.updates.setdefault(call, []).append(result)
        else:
            self._second_or_orphan(result, key)

    def _second_or_orphan(self, result: Part, key: str) -> None:
        if key and key in self.answered:
            call, exchange = self.answered[key]
            first = self.pairing.result_of[call]
            if exchange is self.current or self.by_item or first.content == result.content:
                self.pairing.repeats.append((result, first))
                return
        self.pairing.orphans.append(result)

    def _may_answer_by_position(self, result: Part) -> bool:
        if self.ids_optional:
            return result.id not in self.waiting
        return result.slot is not None and result.slot.shape.ids_optional

    def _key_by_position(self, result: Part) -> str:
        """Gemini and Ollama pair by position where either side has no id."""
        calls = self.current.calls if self.current else []
        if "" in self.waiting and len(self.waiting) == 1 and self.waiting[""][-1][1] is self.current:
            return ""
        unanswered = [call for call in calls if call not in self.pairing.result_of and not (call.id and result.id)]
        named = [call for call in unanswered if call.name == result.name]
        return (named or unanswered or [result])[0].id

    @staticmethod
    def _choose(waiting: list[tuple[Part, Exchange]], result: Part) -> int:
        """Choose among several open calls with one id. Prefer the latest turn, and the result's name if it has one."""
        start = 0 if waiting[0][1] is waiting[-1][1] else len(waiting) - 1
        while start and waiting[start - 1][1] is waiting[-1][1]:
            start -= 1
        if result.name:
            return next((i for i in range(start, len(waiting)) if waiting[i][0].name == result.name), start)
        return start

    def finish(self) -> Pairing:
        """Complete the pairing. A result that is stored before its call counts as misplaced, and not as an orphan."""
        pairing, orphans = self.pairing, []
        for result in pairing.orphans:
            if result.id and self.waiting.get(result.id):
                call, _ = self.waiting[result.id].pop(0)
                pairing.result_of[call], pairing.call_of[result] = result, call
                pairing.misplaced.add(result)
            else:
                orphans.append(result)
        return pairing._replace(orphans=orphans)
