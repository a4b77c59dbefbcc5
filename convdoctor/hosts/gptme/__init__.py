"""gptme's `conversation.jsonl`, which is only read. Mirrors gptme 0.35.1.

A call is a line of the assistant's text, and its result is a system message with a `call_id`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from convdoctor.dialects import ANTHROPIC
from convdoctor.errors import Declined, not_understood
from convdoctor.hostkit.files import LogHost
from convdoctor.hostkit.host import Sample, folder_from, matching
from convdoctor.hostkit.routes import KnownProvider, Route, Speaks
from convdoctor.hostkit.transcript import OnWire, Transcript
from convdoctor.hosts.gptme.messages import Lines, is_message, live_records
from convdoctor.hosts.gptme.sending import SENDING
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Message
from convdoctor.model.records import Json, Record, dig
from convdoctor.model.window import preamble_length

_MAIN_LOG = "conversation.jsonl"
_OWN_KEYS = frozenset({"files", "file_hashes", "pinned", "hide", "ui_only", "ephemeral_ttl", "call_id", "metadata"})
_KEYS = _OWN_KEYS | {"role", "content", "timestamp"}


class Gptme(LogHost):
    name = "gptme"
    read_only = True
    bad_record = "lossy"
    open_call = "unclear"  # The user may not have confirmed the call yet.
    sending = SENDING
    speaks = Speaks(
        ("chat", "responses", "anthropic"),
        {
            "anthropic": KnownProvider("anthropic", "anthropic"),
            "openai": KnownProvider("openai"),
            "gemini": KnownProvider("gemini"),
            "deepseek": KnownProvider("deepseek"),
        },
        responses_models=r"^gpt-[56]",
    )

    @classmethod
    def default_locations(cls) -> Iterable[Path]:
        from platformdirs import user_data_path

        older = folder_from("XDG_DATA_HOME", ".local", "share") / "gptme"
        data = older if older.exists() else user_data_path("gptme")
        return matching(folder_from("GPTME_LOGS_HOME", str(data), "logs"), f"*/{_MAIN_LOG}")

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        """Other logs have a role, a content and a time too, so one of gptme's own marks is needed."""
        lines = sample.objects
        if not all(is_message(line) and "timestamp" in line and line.keys() <= _KEYS for line in lines):
            return False
        if not lines:  # The system prompt can be longer than the sample.
            return sample.head.startswith(b'{"role": "system", "content": "') and Path(sample.path).name == _MAIN_LOG
        return any(
            line["role"] == "system" and ("call_id" in line or {"pinned", "hide"} <= line.keys()) for line in lines
        )

    @classmethod
    def store_of(cls, sample: Sample) -> str:
        """After a compaction, gptme resumes from the view that `views/.current` names, and not from its main log."""
        path = Path(sample.path)
        folder = path.parent.parent if path.parent.name == "views" else path.parent
        if (path.name != _MAIN_LOG and folder == path.parent) or not (folder / _MAIN_LOG).is_file():
            return sample.path
        marker = folder / "views" / ".current"
        name = marker.read_text(encoding="utf-8", errors="replace").strip() if marker.is_file() else ""
        views = {view.stem: view for view in marker.parent.glob("*.jsonl")}
        return str(views.get(name, folder / _MAIN_LOG))

    def conversation_id(self) -> str:
        """gptme names a conversation after its folder."""
        path = Path(self.store).absolute()
        if path.parent.name == "branches":
            return f"{path.parent.parent.name}/{path.stem}"
        if path.parent.name == "views":
            return path.parent.parent.name
        return path.parent.name if path.name == _MAIN_LOG else super().conversation_id()

    def conversation_of(self, id: str, records: Sequence[Record]) -> Conversation:
        transcript = self.transcript(id)
        # What gptme sends depends on its table of models, so a real reply outweighs what is mirrored here.
        transcript.is_tested_version = False
        transcript.about.secondary = Path(self.store).parent.name == "branches"
        for record in records:
            if not is_message(record.value):
                raise not_understood(self.store, f"{record.locate().place} is not one of gptme's messages")
        models = (_stored_model(record.value) for record in reversed(records))
        shape = Lines(transcript.goes_to(self._route(next(filter(None, models), ""))))
        for record in live_records(records):
            transcript.messages.append(shape.read(record))
            _note_outcome(transcript, record)
        conversation = transcript.conversation()
        if conversation.dialect == "anthropic":
            prompt = transcript.messages[: preamble_length(transcript.messages)]
            conversation.settings = ANTHROPIC.system_settings("\n\n".join(each.text for each in prompt)) or {}
        return conversation

    def _route(self, stored_model: str) -> Route:
        provider, _, model = stored_model.partition("/")
        route = Route(provider, model, self.speaks.dialect_for(provider))
        if provider in ("openai", "openai-subscription") and route.model_matches(self.speaks.responses_models):
            return route._replace(dialect="responses")
        return route

    def to_wire(self, messages: list[Message], transcript: Transcript) -> OnWire:
        if transcript.route.dialect != "anthropic":
            return OnWire(messages)
        # The system prompt is sent beside the messages, and each result is a user message of its own.
        messages = messages[preamble_length(messages) :]
        sent = [each.with_parts(each.parts, "user") if each.role == "tool" else each for each in messages]
        return OnWire(sent, is_grouped=True)

    def only_read(self) -> Declined:
        return Declined("gptme's log is only read; `convdoctor run` heals its requests instead")


def _stored_model(line: Json) -> str:
    """Return the `PROVIDER/MODEL` of a reply."""
    model = dig(line, ("metadata", "input_log_model")) or dig(line, ("metadata", "model"))
    if line["role"] != "assistant" or not isinstance(model, str):
        return ""
    return model if "/" in model else f"anthropic/{model}"  # Only Anthropic's replies leave the provider out.


def _note_outcome(transcript: Transcript, record: Record) -> None:
    message = transcript.messages[-1]
    if model := _stored_model(record.value):
        transcript.uses(model.partition("/")[2])
        transcript.replied(message.time, message.slots[0])
    elif dig(record.value, ("metadata", "error")):
        transcript.failed(record.value["content"], message.time, record, ("content",))
