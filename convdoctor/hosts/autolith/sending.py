"""What Autolith does with the items in memory: it pairs calls with outputs, and builds Chat Completions messages."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, groupby

from convdoctor.hosts.autolith.items import Item
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import REMOVE, AsText, Drop, Edit, Fix, Set, SetKey
from convdoctor.model.messages import Message, Part, merged
from convdoctor.model.records import Location
from convdoctor.syntax.jsontext import try_loads

INTERRUPTED = (
    "Autolith interrupted this tool call before recording its result. The call may have changed external state. "
    "Inspect the relevant state before deciding whether to retry it."
)
_RESTARTED = INTERRUPTED.replace(
    "interrupted this tool call before recording its", "restarted before recording this tool call's"
)
"""The wording of earlier releases."""
_ESCAPED = r"[^A-Za-z0-9_-]|_(?=x[0-9A-Fa-f]{6}_)"
_LONGEST_NAME = 64


def _is_call(message: Message) -> bool:
    return message.role == "assistant" and len(message.parts) == 1 and message.parts[0].kind == "call"


def _is_output(message: Message) -> bool:
    return message.role == "tool" and bool(message.parts) and message.parts[0].kind == "result"


def _by_call_id(calls: Iterable[Message]) -> dict[str, list[Message]]:
    by_id: dict[str, list[Message]] = {}
    for call in calls:
        by_id.setdefault(call.parts[0].id, []).append(call)
    return by_id


class Paired:
    """This puts the outputs directly after each run of calls. A call without an output gets an error.

    Repeated calls and outputs stop the loader. They stay in the list, so that the rules find them.
    """

    def __init__(self, messages: Sequence[Message]) -> None:
        self.late: list[Message] = []
        """The real outputs that were stored after Autolith had made up an error for their call. They are not sent."""
        self.damage: list[Damage] = []
        self.is_complete = True
        """Every call has an output of its own."""
        self._outputs: dict[Message, list[Message]] = {}
        orphans = self._match(messages)
        self.messages: list[Message] = []
        for are_calls, run in groupby(messages, _is_call):
            if are_calls:
                calls = list(run)
                self.messages += calls
                self.messages += [output for call in calls for output in self._outputs_of(call)]
            else:
                self.messages += [m for m in run if m in orphans or m.role != "tool" or not m.of("result")]

    def _match(self, messages: Sequence[Message]) -> set[Message]:
        """Assign each output to a call, and return the outputs that have none."""
        latest_call: dict[str, Message] = {}
        repeated_calls: dict[str, list[Message]] = {}
        early_outputs: dict[str, list[Message]] = {}
        for are_calls, run in groupby(messages, _is_call):
            if are_calls:
                for id, calls in _by_call_id(run).items():
                    latest_call[id] = calls[0]
                    repeated_calls[id] = calls[1:]
                    if id in early_outputs:
                        self._outputs[calls[0]] = early_outputs.pop(id)
                continue
            for output in filter(_is_output, run):
                id = output.parts[0].id
                if id not in latest_call:
                    early_outputs.setdefault(id, []).append(output)
                    continue
                if latest_call[id] in self._outputs and repeated_calls[id]:
                    latest_call[id] = repeated_calls[id].pop(0)
                self._outputs.setdefault(latest_call[id], []).append(output)
        self._report_refused_orphans(early_outputs)
        return {output for outputs in early_outputs.values() for output in outputs}

    def _report_refused_orphans(self, orphans: dict[str, list[Message]]) -> None:
        """The loader accepts one output without a call for each id, and none that lacks an id."""
        for id, outputs in orphans.items():
            refused = outputs[1:] if id else outputs
            self.damage += [_refused_orphan(output.parts[0]) for output in refused]

    def _outputs_of(self, message: Message) -> list[Message]:
        call = message.parts[0]
        outputs = self._outputs.get(message)
        if not call.id:
            self.damage.append(_without_id(call, outputs or ()))
        if outputs is None:
            self.is_complete = False
            if isinstance(item := message.slots[0].record, Item) and item.row:
                problem = "a call that was carried over a compaction has no output"
                fix = Fix("move the call to the quarantine", [Drop(call)])
                self.damage.append(Damage("malformed", "fatal", item.locate(), problem, fix))
            return [Message("tool", [Part("result", content=INTERRUPTED, id=call.id, failed=True)])]
        if len(outputs) > 1 and outputs[0].parts[0].content in (INTERRUPTED, _RESTARTED):
            self.late.append(outputs.pop(1))
        return outputs


def _without_id(call: Part, outputs: Sequence[Message]) -> Damage:
    location = call.locate() or Location()
    new = f"c{zlib.crc32(location.place.encode()):08x}"
    edits = [Set(part, "id", new) for part in (call, *(output.parts[0] for output in outputs))]
    problem = "the call has no id, so Autolith cannot load it"
    return Damage("malformed", "fatal", location, problem, Fix("give the call and its result an id", edits))


def _refused_orphan(result: Part) -> Damage:
    problem = "is stored a second time" if result.id else "names no call"
    text = f"[Output of a tool, whose call is not on record]\n{result.text}"
    fix = Fix("keep its output as text", [AsText(result, text)])
    return Damage("malformed", "fatal", result.locate() or Location(), f"this output {problem}", fix)


def with_sent_arguments(messages: Sequence[Message], objects_only: bool) -> list[Message]:
    """Replace absent arguments with `{}`. With `objects_only`, also replace any that are not one JSON object."""

    def sent(message: Message) -> Message:
        call = message.parts[0]
        is_replaced = call.content is None or (objects_only and not isinstance(try_loads(call.content), dict))
        return (
            message.with_parts([call.sent_as(content="{}")]) if is_replaced and "json_text" in call.fields else message
        )

    return [sent(message) if _is_call(message) else message for message in messages]


def wire_name(namespace: str, name: str, readable: bool) -> str:
    if not readable:
        return "a" + base64.urlsafe_b64encode(f"{namespace}\0{name}".encode(errors="replace")).decode().rstrip("=")
    namespace, name = (re.sub(_ESCAPED, lambda found: f"_x{ord(found[0]):06X}_", piece) for piece in (namespace, name))
    return f"t_{len(namespace)}_{namespace}__{name}"


def fold_namespaces(messages: Sequence[Message], readable: bool) -> list[Damage]:
    """Encode each namespace into its call's name. Report names that get too long for the host's request builder."""
    names: dict[tuple[str, str], str] = {}
    damage = []
    for message in filter(_is_call, messages):
        call = message.parts[0]
        namespace = (message.extra or {}).get("namespace")
        if isinstance(namespace, str) and namespace:
            key = (namespace, call.name)
            call.name = names.get(key) or names.setdefault(key, wire_name(*key, readable))
            if len(call.name) > _LONGEST_NAME:
                damage.append(_name_too_long(message, *key))
    return damage


def has_reply_after_long_name(messages: Sequence[Message]) -> bool:
    """Tell whether the model replied after a call whose name only the later, shorter encoding can send."""
    from_call = dropwhile(lambda message: not _needs_readable_name(message), messages)
    after_its_turn = dropwhile(lambda message: message.role == "assistant", from_call)
    return any(message.role == "assistant" for message in after_its_turn)


def _needs_readable_name(message: Message) -> bool:
    if not _is_call(message) or not isinstance(namespace := (message.extra or {}).get("namespace"), str):
        return False
    name = message.parts[0].name
    if len(namespace) + len(name) <= _LONGEST_NAME // 2:  # This spares encoding the usual short names.
        return False
    return (
        len(wire_name(namespace, name, readable=True))
        <= _LONGEST_NAME
        < len(wire_name(namespace, name, readable=False))
    )


def _name_too_long(message: Message, namespace: str, name: str) -> Damage:
    """Report a long name. The store names no version, so the new name has to fit in both encodings."""
    call = message.parts[0]
    plain = re.sub(_ESCAPED, "-", name)[:_LONGEST_NAME]
    shorter = (plain[:length] for length in range(len(plain), 0, -1))
    fitting = (n for n in shorter if all(len(wire_name(namespace, n, form)) <= _LONGEST_NAME for form in (True, False)))
    if new := next(fitting, None):
        fix = Fix(f'shorten it to "{new}"', [Set(call, "name", new)])
    else:
        edits: list[Edit] = [SetKey(message, "namespace", REMOVE), Set(call, "name", plain or "unnamed_tool")]
        fix = Fix("take the namespace off the name", edits)
    problem = f"the tool's name has {len(call.name)} characters once it is encoded with its namespace"
    outcome = f"Autolith cannot build a request with more than {_LONGEST_NAME}"
    return Damage("short-tool-names", "fatal", call.locate() or Location(), f"{problem}; {outcome}", fix)


def item_type(message: Message) -> object:
    return message.extra.get("type") if message.extra else None


def as_chat(messages: Sequence[Message]) -> Iterator[Message]:
    thought = None
    for kind, run in groupby(messages, item_type):
        if kind == "function_call":
            turn = merged(list(run))
            extra = {"reasoning_content": thought} if thought else None
            yield Message("assistant", turn.parts, turn.slots, "null", extra, turn.time)
            thought = None
            continue
        for message in run:
            if kind == "reasoning_content":
                thought = (message.extra or {}).get("content")
            elif kind in ("message", "function_call_output", None) and message.role != "other":
                thought = thought if message.role == "assistant" else None
                # The message is changed in place, because copies would take too much memory in a long segment.
                message.form = "list"
                message.extra = None
                yield message
