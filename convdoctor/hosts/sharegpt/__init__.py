"""ShareGPT fine-tuning data: examples whose turns have `from` and `value`, in a JSON list or one on each line.

Each example is read as the Chat Completions request that a trainer makes of it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple, Self

from convdoctor.errors import NotUnderstood, UnrecognisedStore
from convdoctor.hostkit.host import Host, Sample, Unchecked
from convdoctor.hostkit.json_log import line_damage, plain_patches, read_document, read_lines
from convdoctor.hostkit.opening_keys import opening_keys
from convdoctor.hosts.sharegpt.shape import ROLES, Turns
from convdoctor.model.changes import Change, Patch
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Message, Part
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.model.tools import read_tools
from convdoctor.options import Options
from convdoctor.stores.source import Source
from convdoctor.stores.view import View
from convdoctor.syntax.jsontext import try_loads

_TURN_LISTS = ("conversations", "conversation", "messages", "items")
_CALLS_IN_TEXT = re.compile(
    r"(?i)<\|?[\w▁｜ ]*(tool|function|call|code|execute|action)|\baction( input)?\s*:|```|^\s*[\[{]|\{\s*\"|\w\("
)
"""Many data sets have no `function_call` turn: the reply holds the call in the model's own syntax."""
_ANSWERED_ABOVE = "[Answered together with the call before.]"
_IN_TEXT = "[The call is part of the reply's text.]"
_ENDS_HERE = "[The example ends with this call.]"


class ShareGpt(Host[None]):
    name = "sharegpt"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        return cls(sample.path, options) if options.host == cls.name or _is_sharegpt(sample.head) else None

    def read(self, view: View, only: Collection[str] | None = None) -> Iterator[Conversation]:
        return _read_examples(view.file(self.store), only)

    def write(self, view: View, conversation: Conversation, changes: Sequence[Change]) -> Sequence[Patch]:
        return plain_patches(changes)

    def advice(self, conversation: Conversation) -> str:
        return "A model learns from whatever a repair adds. Read the diff before you train on this file."


def _is_sharegpt(head: bytes) -> bool:
    """Look for a turn with a known speaker, because mail and ledgers have `from` too."""
    if b'"from"' not in head or b'"value"' not in head:
        return False
    speakers = (b'"human"', b'"gpt"', b'"user"', b'"system"')
    has_speaker = has_value = False
    for path, end in opening_keys(head):
        if len(path) == 2 and path[0] in _TURN_LISTS:
            has_speaker |= path[1] == "from" and head[end : end + 40].lstrip().startswith(speakers)
            has_value |= path[1] == "value"
            if has_speaker and has_value:
                return True
    return False


def _read_examples(source: Source, only: Collection[str] | None) -> Iterator[Conversation]:
    unchecked = Unchecked(source.name)
    for example in _with_damage(source):
        if only is not None and example.id not in only:
            continue
        turns = dig(example.record.value, example.turns_path)
        if turns and not any(isinstance(turn, dict) and "from" in turn for turn in turns):
            cause = f"its turns at line {example.record.locate(example.turns_path).line} have no `from`"
            unchecked.add(example.id, cause, "Move the examples of that layout to a file of their own, and scan it.")
            continue
        conversation = _conversation(example.id, example.record, example.turns_path)
        conversation.damage += example.damage
        yield conversation
    unchecked.raise_if_any()


class _Example(NamedTuple):
    id: str
    """Its number, because the examples' own ids repeat. Repairing a damaged line changes no number."""
    record: Record
    turns_path: JsonPath
    damage: list[Damage]


def _with_damage(source: Source) -> Iterator[_Example]:
    """Yield each example with the damage that follows it. The first one also gets the damage before it."""
    damage: list[Damage] = []
    latest: _Example | None = None
    for number, (record, path) in enumerate(_examples(source, damage), 1):
        value = dig(record.value, path)
        key = next((key for key in _TURN_LISTS if isinstance(dig(value, (key,)), list)), None)
        if key is None:
            if value is not None or path:
                damage.append(Damage("malformed", "fatal", record.locate(path), "this example has no list of turns"))
            continue
        if latest:
            yield latest._replace(damage=damage.copy())
            damage.clear()
        latest = _Example(str(number), record, (*path, key), [])
    if latest:
        yield latest._replace(damage=damage)
    elif damage:
        raise NotUnderstood(source.name, "holds no ShareGPT example that can be read", "Restore it from a backup.")
    elif not source.patched:
        raise UnrecognisedStore(source.name, "holds no ShareGPT example", "Check the file, or --host.")


def _examples(source: Source, damage: list[Damage]) -> Iterator[tuple[Record, JsonPath]]:
    """Yield where each example is. A damaged line yields an empty record for each whole example on it."""
    lines = (line.strip() for _, line in source.lines() if line.strip())
    first, second = next(lines, b""), next(lines, b"")
    if (
        second
        and first.startswith(b"{")
        and any(isinstance(try_loads(line), dict) for line in _telling_lines(first, second))
    ):
        for record, salvage in read_lines(source):
            if salvage:
                damage.append(line_damage(record, salvage, "fatal"))
            yield from [(Record(None), ())] * len(salvage.records) if salvage else [(record, ())]
        return
    document = read_document(source, "Correct it there or restore it from a backup, then scan it again.")
    paths = [(index,) for index in range(len(document.value))] if isinstance(document.value, list) else [()]
    yield from ((document, path) for path in paths)


def _telling_lines(first: bytes, second: bytes) -> list[bytes]:
    """Return the lines that prove the file to be JSONL if they parse. A document's second line may parse too."""
    return [first] if first.endswith((b"[", b"{", b",")) else [first, second]


def _conversation(id: str, record: Record, path: JsonPath) -> Conversation:
    example, turns = dig(record.value, path[:-1]), dig(record.value, path)
    names = (name for turn in turns if isinstance(name := dig(turn, ("from",)), str) and name != "function_call")
    shape = Turns({ROLES[name]: name for name in names if name in ROLES})
    stored = [shape.read(record, (*path, index)) for index in range(len(turns))]
    conversation = Conversation(id, _paired([m for m in stored if m.role != "other"]), "chat", "chat")
    if isinstance(system := example.get("system"), str) and system.strip():
        conversation.messages.insert(0, Message.made_up("system", system))
    tools = try_loads(example.get("tools"), example.get("tools"))
    conversation.tools = (read_tools(tools) or None) if isinstance(tools, list) else None
    for message in stored:
        if message.role == "other" and (location := message.locate()):
            fix = Fix("move it to the quarantine", [Drop(message)])
            conversation.damage.append(Damage("malformed", "fatal", location, "this item is not a turn", fix))
    return conversation


def _paired(turns: list[Message]) -> list[Message]:
    """Give calls ids, and each observation that of the call before it. One observation may answer parallel calls."""
    messages: list[Message] = []
    waiting: list[Part] = []
    numbers = count(1)
    has_call_in_text = False
    for index, turn in enumerate(turns):
        if turn.role != "tool":
            for call in turn.of("call"):
                call.id = _id(next(numbers))
            if waiting and turn.of("call") and messages[-1].of("call"):
                before = messages.pop()
                turn = Message("assistant", before.parts + turn.of("call"), before.slots + turn.slots)
            waiting = turn.of("call")
            if waiting and not turn.of("text"):
                turn.form = "null"
            has_call_in_text = turn.role == "assistant" and bool(_CALLS_IN_TEXT.search(turn.text))
        elif waiting:
            turn.parts[0].id = waiting.pop(0).id
        elif has_call_in_text:
            turn = _as_user(turn)
        else:
            turn.parts[0].id = _id(len(turns) * 100 + index)  # No call has this id.
        messages.append(turn)
        if waiting and (note := _why_no_result_is_needed(turns, index, turn)):
            messages += [Message("tool", [Part("result", content=note, id=call.id)]) for call in waiting]
            waiting = []
    return messages


def _why_no_result_is_needed(turns: list[Message], index: int, turn: Message) -> str | None:
    """Return the text of a made-up result, if it is no fault that calls are still open after this turn."""
    if turn.of("text"):  # Only the broken calls in a reply's text are read, so they cannot be paired.
        return _IN_TEXT
    is_last = index + 1 == len(turns)
    if turn.role == "tool" and (is_last or turns[index + 1].role != "tool"):
        return _ANSWERED_ABOVE
    return _ENDS_HERE if is_last else None  # A final call is what the model is to learn.


def _id(number: int) -> str:
    """Make an id of nine letters and digits, which every provider accepts."""
    return f"call{number:05}"


def _as_user(observation: Message) -> Message:
    result = observation.parts[0]
    said: Json = result.content
    text = Part("text", result.slot, ("value",), {"content": ()}, said if isinstance(said, str) else to_text(said))
    return observation.with_parts([text], "user")
