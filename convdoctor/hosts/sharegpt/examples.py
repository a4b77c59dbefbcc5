"""The examples of a ShareGPT file, each as the Chat Completions request that a trainer makes of it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from convdoctor.errors import NotUnderstood, UnrecognisedStore
from convdoctor.hostkit.host import Unchecked
from convdoctor.hostkit.json_log import line_damage, read_document, read_lines
from convdoctor.hosts.sharegpt.shape import ROLES, Turns
from convdoctor.model.conversation import Conversation, Damage
from convdoctor.model.edits import Drop, Fix
from convdoctor.model.messages import Message, Part
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, Record, dig
from convdoctor.model.tools import read_tools
from convdoctor.stores.source import Source
from convdoctor.syntax.jsontext import try_loads

_CALLS_IN_TEXT = re.compile(
    r"(?i)<\|?[\w▁｜ ]*(tool|function|call|code|execute|action)|\baction( input)?\s*:|```|^\s*[\[{]|\{\s*\"|\w\("
)
"""Many data sets have no `function_call` turn: the reply holds the call in the model's own syntax."""
_ANSWERED_ABOVE = "[Answered together with the call before.]"
_IN_TEXT = "[The call is part of the reply's text.]"
_ENDS_HERE = "[The example ends with this call.]"


def read_examples(source: Source, keys: Sequence[str], only: Collection[str] | None) -> Iterator[Conversation]:
    """Examples are numbered, since their own ids repeat. Mending a damaged line renumbers none.

    What is no example is reported with the example before it, or with the first.
    """
    damage: list[Damage] = []
    latest: Conversation | None = None
    found, unchecked = False, Unchecked(source.name)
    for number, (record, path) in enumerate(_examples(source, damage), 1):
        example = dig(record.value, path)
        key = next((key for key in keys if isinstance(dig(example, (key,)), list)), None)
        if key is None:
            if example is not None or path:
                damage.append(Damage("malformed", "fatal", record.locate(path), "this example has no list of turns"))
            continue
        if latest:
            latest.damage += damage
            yield latest
        if found:
            damage.clear()
        found, is_wanted = True, only is None or str(number) in only
        turns = example[key]
        if is_wanted and turns and not any(isinstance(turn, dict) and "from" in turn for turn in turns):
            cause = f"its turns at line {record.locate((*path, key)).line} have no `from`"
            unchecked.add(str(number), cause, "Move the examples of that layout to a file of their own, and scan it.")
            is_wanted = False
        latest = _conversation(str(number), record, (*path, key)) if is_wanted else None
    if latest:
        latest.damage += damage
        yield latest
    unchecked.raise_if_any()
    if not found and damage:
        raise NotUnderstood(source.name, "holds no ShareGPT example that can be read", "Restore it from a backup.")
    if not found and not source.patched:
        raise UnrecognisedStore(source.name, "holds no ShareGPT example", "Check the file, or --host.")


def _examples(source: Source, damage: list[Damage]) -> Iterator[tuple[Record, JsonPath]]:
    """A damaged line gives an empty record for each whole example on it."""
    lines = (line.strip() for _, line in source.lines() if line.strip())
    first, second = next(lines, b""), next(lines, b"")
    if second and first.startswith(b"{") and any(isinstance(try_loads(line), dict) for line in _starts(first, second)):
        for record, salvage in read_lines(source):
            if salvage:
                damage.append(line_damage(record, salvage, "fatal"))
            yield from [(Record(None), ())] * len(salvage.records) if salvage else [(record, ())]
        return
    document = read_document(source, "Correct it there or restore it from a backup, then scan it again.")
    paths = [(index,) for index in range(len(document.value))] if isinstance(document.value, list) else [()]
    yield from ((document, path) for path in paths)


def _starts(first: bytes, second: bytes) -> list[bytes]:
    """The lines that show a log by being whole. A document's second line may be a whole turn."""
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
    calls, in_text = 0, False
    for index, turn in enumerate(turns):
        if turn.role == "tool" and not waiting and in_text:
            turn = _as_user(turn)
        elif turn.role == "tool":
            turn.parts[0].id = waiting.pop(0).id if waiting else _id(len(turns) * 100 + index)
        else:
            own = turn.of("call")
            for call in own:
                call.id = _id(calls := calls + 1)
            if own and waiting and messages[-1].of("call"):
                before = messages.pop()
                turn = Message("assistant", before.parts + own, before.slots + turn.slots)
            waiting = turn.of("call")
            turn.form = "null" if own and not turn.of("text") else turn.form
            in_text = turn.role == "assistant" and bool(_CALLS_IN_TEXT.search(turn.text))
        messages.append(turn)
        following = turns[index + 1].role if index + 1 < len(turns) else None
        if waiting and turn.of("text"):  # calls in a reply's text are not paired, since sound ones are not read
            messages += [Message("tool", [Part("result", content=_IN_TEXT, id=call.id)]) for call in waiting]
            waiting = []
        # An example may end with a call: that is then what the model is to learn.
        if waiting and following != "tool" and (turn.role == "tool" or following is None):
            note = _ANSWERED_ABOVE if turn.role == "tool" else _ENDS_HERE
            messages += [Message("tool", [Part("result", content=note, id=call.id)]) for call in waiting]
            waiting = []
    return messages


def _id(number: int) -> str:
    """Nine letters and digits, which every provider takes."""
    return f"call{number:05}"


def _as_user(observation: Message) -> Message:
    result = observation.parts[0]
    said: Json = result.content
    text = Part("text", result.slot, ("value",), {"content": ()}, said if isinstance(said, str) else to_text(said))
    return observation.with_parts([text], "user")
