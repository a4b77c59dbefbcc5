"""The lines of gptme's log, and the calls and reasoning inside a reply's text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from convdoctor.dialects.dialect import WHOLE, string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hostkit.routes import Route
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.records import Json, Record, dig
from convdoctor.syntax.jsontext import try_loads

_CONTENT = ("content",)
_CODE_BLOCK_OR_CALL = re.compile(
    r"^(?P<fence>`{3,})(?!`)(?s:.*?)^(?P=fence)[ \t]*$|^@(?P<name>[^\r\n]+?)\((?P<id>[\w:.-]+)\):\s*(?=\{)",
    re.MULTILINE,
)
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*"?|[{}]', re.DOTALL)
_THINKING = re.compile(r"<(think|thinking)>(.*?)</\1>\s*", re.DOTALL)
_SIGNATURE = re.compile(r"\n<!-- think-sig: (.*?) -->", re.DOTALL)


def is_message(value: Json) -> bool:
    return dig(value, ("role",)) in ("system", "user", "assistant") and isinstance(value.get("content"), str)


def live_records(records: Sequence[Record]) -> list[Record]:
    """Leave out what is only shown and what has expired. The newest system prompt replaces the earlier ones."""
    generations = [dig(record.value, ("metadata", "prompt_generation")) for record in records]
    newest = next(filter(None, reversed(generations)), None)
    prompt: list[Record] = []
    history: list[Record] = []
    later_replies = 0
    for record, generation in zip(reversed(records), reversed(generations), strict=True):
        line = record.value
        lifetime = line.get("ephemeral_ttl")
        has_expired = isinstance(lifetime, int) and later_replies > lifetime and not line.get("pinned")
        if line.get("ui_only") or has_expired or generation not in (None, newest):
            continue
        (prompt if generation else history).append(record)
        later_replies += line["role"] == "assistant"
    return [*reversed(prompt), *reversed(history)]


class Lines(Shape):
    name = "gptme"

    def __init__(self, route: Route) -> None:
        self._route = route

    def decode(self, value: Json, slot: Slot) -> Message:
        text, time = value["content"], value.get("timestamp")
        if value["role"] == "assistant":
            return self._reply(text, slot, time)
        if call_id := string(value.get("call_id")):
            result = Part("result", slot, (), {"id": ("call_id",), "content": _CONTENT}, text, call_id)
            return Message("tool", [result], (slot,), "string", time=time)
        return Message(value["role"], [_text(text, slot)], (slot,), "list", time=time)

    def _reply(self, text: str, slot: Slot, time: Json) -> Message:
        thoughts = [found[2] for found in _THINKING.finditer(text)]
        reasoning: list[Part] = []
        if self._route.dialect == "anthropic":
            reasoning = [part for thought in thoughts if (part := _signed_reasoning(thought, slot))]
            text = _THINKING.sub("", text).strip()
        texts, calls = _texts_and_calls(text, slot)
        if reasoning and not calls:  # gptme then sends the reasoning alone.
            texts = []
        if self._route.dialect != "chat":
            texts = [each.strip() for each in texts]
        if self._route.provider == "gemini":
            for call in calls:
                call.signature = string(dig(slot.value, ("metadata", "thought_signatures", call.id)))
        extra = None
        if calls and self._route.dialect == "chat" and self._route.model_matches("deepseek|kimi"):
            extra = {"reasoning_content": "\n".join(thought.strip() for thought in thoughts)}
            texts = list(filter(None, (_THINKING.sub("", each).strip() for each in texts)))
        parts = [*reasoning, *(_text(each, slot) for each in texts), *calls]
        return Message("assistant", parts, (slot,), "list" if texts or reasoning else "absent", extra, time)

    def new_result(self, call: Part, text: str) -> Json:
        raise Declined("gptme's log is only read")


def _text(text: str, slot: Slot) -> Part:
    return Part("text", slot, _CONTENT, WHOLE, text, altered=text != slot.value["content"])


def _signed_reasoning(thought: str, slot: Slot) -> Part | None:
    if not (signed := _SIGNATURE.search(thought)):
        return None
    text = _SIGNATURE.sub("", thought).strip()
    fields = {"content": (), "signature": ()}
    return Part("reasoning", slot, _CONTENT, fields, text, name="thinking", signature=signed[1].strip(), altered=True)


def _texts_and_calls(reply: str, slot: Slot) -> tuple[list[str], list[Part]]:
    """Return the text before each call, and the calls. gptme does not send the text after the last one."""
    texts: list[str] = []
    calls: list[Part] = []
    start = 0
    for found, end in _calls_in(reply):
        if (before := reply[start : found.start()]).strip():
            texts.append(before)
        # gptme mends arguments that are not valid JSON, and gives each tool a name that providers accept.
        arguments = json.dumps(try_loads(reply[found.end() : end]) or {}, default=str)
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", found["name"])[:64]
        calls.append(Part("call", slot, _CONTENT, {"json_text": ()}, arguments, found["id"], name, altered=True))
        start = end + 1
    return texts if calls else [reply], calls


def _calls_in(reply: str) -> Iterator[tuple[re.Match[str], int]]:
    """Yield the start of each call and the end of its arguments. One in a code block, or cut short, is only text."""
    position = 0
    while found := _CODE_BLOCK_OR_CALL.search(reply, position):
        end = found.end() if found["fence"] else _end_of_object(reply, found.end())
        if end is None:
            return
        if not found["fence"]:
            yield found, end
        position = end


def _end_of_object(text: str, start: int) -> int | None:
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    return None
