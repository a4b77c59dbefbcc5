"""When a thread last worked and how it has failed since, from its records as they are read backwards."""

from __future__ import annotations

from convdoctor.hostkit.recorded import Failure, rejection_of
from convdoctor.model.conversation import Rejection
from convdoctor.model.messages import Moment
from convdoctor.model.records import Json, dig
from convdoctor.stores.spans import LineRecord

_MODEL_OUTPUT = ("reasoning", "function_call", "custom_tool_call", "web_search_call", "local_shell_call")
_ERROR = ("payload", "error", "message")


class LastTurns:
    def __init__(self) -> None:
        self.updated: Moment = None
        self.last_worked: Moment = None
        self._failures: list[Failure] = []
        """Newest first."""
        self._errors_count = True

    @property
    def rejection(self) -> Rejection | None:
        return rejection_of(self._failures[::-1])

    def note(self, record: LineRecord, kind: Json, payload: Json) -> None:
        """Note one record. Call it until `last_worked` is known."""
        time = record.value.get("timestamp")
        if not isinstance(time, str):
            time = None
        self.updated = self.updated or time
        event = dig(payload, ("type",))
        if kind == "response_item":
            if event in _MODEL_OUTPUT or dig(payload, ("role",)) == "assistant":
                self.last_worked = time
                self._errors_count = False
        elif kind == "compacted" or event == "thread_rolled_back":
            self._errors_count = False  # Earlier errors were about another history.
        elif kind == "event_msg" and event in ("task_complete", "turn_complete") and self._errors_count:
            text = dig(record.value, _ERROR)
            if text and isinstance(text, str):
                self._failures.append(Failure(text, time, record, _ERROR))
