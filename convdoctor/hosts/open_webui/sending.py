"""The Chat Completions messages that the server makes of a chat's live branch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import wraps
from itertools import groupby

from convdoctor.dialects import chat as chat_dialect
from convdoctor.dialects.dialect import TEXT, WHOLE, media_at_url, string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hostkit.healing import HealingStep, without
from convdoctor.hostkit.routes import Route
from convdoctor.hostkit.transcript import Transcript
from convdoctor.hosts.open_webui.chat import Chat, Node
from convdoctor.hosts.open_webui.tree import role_of
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_FINISHED = ("completed", "failed", "rejected")
_DETAILS = "reasoning_details"
_SUMMARY = "[CONVERSATION SUMMARY]\n"


class _Nodes(Shape):
    """A reply's `output` lists its texts, calls and results. Without one, its `content` is sent."""

    name = "open-webui"

    def decode(self, value: Json, slot: Slot) -> Message:
        role = string(value.get("role"))
        if role == "user":
            parts = _content_parts(value.get("content"), slot) + _inline_images(value, slot)
            return Message(role, parts, (slot,), "list" if len(parts) > 1 else "string")
        items = enumerate(value.get("output") or ())
        parts = [part for index, item in items for part in _output_parts(item, slot, ("output", index))]
        return Message(role, parts or _content_parts(value.get("content"), slot), (slot,), "string")

    def new_result(self, call: Part, text: str) -> Json:
        raise Declined("Open WebUI leaves out a call that has no result")

    def set(self, slot: Slot, part: Part, field: str, value: Json) -> list[Change]:
        if part.kind == "result" and field == "content":
            value = [{"type": "input_text", "text": value}]
        return super().set(slot, part, field, value)

    def set_key(self, slot: Slot, path: JsonPath, key: str, value: Json) -> list[Change]:
        if path or key != _DETAILS or value is not REMOVE:
            return super().set_key(slot, path, key, value)
        return [
            Cut(slot.record, ("output", index, key)) for index, item in _blocks(slot.value, "output") if key in item
        ]

    def as_text(self, slot: Slot, part: Part, role: str, text: str) -> list[Change]:
        if part.path[0] == "files":
            said = f"{string(slot.value.get('content'))}\n{text}".lstrip()
            return [Put(slot.record, ("content",), said), *self.drop(slot, part)]
        if part.path[0] != "output":
            return super().as_text(slot, part, role, text)
        block = {"type": "input_text" if part.path[2:3] == ("output",) else "output_text", "text": text}
        item = {"type": "message", "role": "assistant", "status": "completed", "content": [block]}
        return [Put(slot.record, part.path, item if len(part.path) == 2 else block)]

    def tidy(self, slot: Slot, value: Json) -> list[Change]:
        """Keep an emptied node in the tree. An empty reply is not sent anyway."""
        return []


def _blocks(item: dict[str, Json], key: str) -> list[tuple[int, dict[str, Json]]]:
    """Return each object in the item's list under this key, with its index."""
    if type(item.get(key)) is not list:
        return []
    return [(index, block) for index, block in enumerate(item[key]) if type(block) is dict]


def _content_parts(content: Json, slot: Slot) -> list[Part]:
    if type(content) is list:
        return [chat_dialect.decode_block(block, slot, ("content", index)) for index, block in enumerate(content)]
    return [Part("text", slot, ("content",), WHOLE, content or "")]


def _inline_images(message: dict[str, Json], slot: Slot) -> list[Part]:
    return [
        media_at_url("image", slot, ("files", index), ("url",), file["url"])
        for index, file in _blocks(message, "files")
        if string(file.get("url")).startswith("data:image/")
    ]


def _output_parts(item: dict[str, Json], slot: Slot, path: JsonPath) -> Iterator[Part]:
    kind = item.get("type")
    id = string(item.get("call_id"))
    if kind == "message":
        for index, block in _blocks(item, "content"):
            if block.get("type") == "output_text" and block.get("text"):
                yield Part("text", slot, (*path, "content", index), TEXT, block["text"])
    elif kind == "function_call" and id and item.get("status") in _FINISHED:
        yield _call(item, id, slot, path)
    elif kind == "function_call_output" and id:
        yield _result(item, id, slot, path)
    elif kind == "reasoning" and item.get(_DETAILS):
        yield Part("reasoning", slot, path, content="")
    elif kind == "open_webui:code_interpreter" and item.get("code"):
        yield Part("text", content=f"<code_interpreter>\n{item['code']}\n</code_interpreter>")


def _call(item: dict[str, Json], id: str, slot: Slot, path: JsonPath) -> Part:
    at: JsonPath = ("provider_function",) if type(item.get("provider_function")) is dict else ()
    function = dig(item, at)
    arguments = function.get("arguments", "{}")
    fields = {"id": ("call_id",), "name": (*at, "name"), "json_text": (*at, "arguments")}
    text = arguments if type(arguments) is str else to_text(arguments)
    return Part("call", slot, path, fields, text, id, string(function.get("name")))


def _result(item: dict[str, Json], id: str, slot: Slot, path: JsonPath) -> Part:
    children = []
    for index, block in _blocks(item, "output"):
        at = (*path, "output", index)
        if block.get("type") == "input_text":
            children.append(Part("text", slot, at, TEXT, string(block.get("text"))))
        elif block.get("type") == "input_image":
            children.append(media_at_url("image", slot, at, ("image_url",), block.get("image_url")))
    fields = {"id": ("call_id",), "content": ("output",)}
    return Part("result", slot, path, fields, None if children else "", id, children=children)


_SHAPE = _Nodes()


def fill(transcript: Transcript, chat: Chat) -> None:
    branch = chat.live_branch()
    sent, summary = _after_compaction(branch)
    if summary:
        transcript.messages.append(Message("system", [Part("text", content=_SUMMARY + summary)], form="string"))
        transcript.about.compacted = True
    for node, first_item in sent:
        message = _SHAPE.read(node)
        message.role = role_of(chat, node.id)
        message.time = node.value.get("timestamp")
        if first_item:
            message.parts = [p for p in message.parts if p.path[:1] != ("output",) or int(p.path[1]) >= first_item]
        transcript.messages += _split_into_steps(message) if message.role == "assistant" else [message]
    model = next(filter(None, (node.value.get("model") for node in reversed(branch))), "")
    transcript.goes_to(Route("", string(model), "chat"))
    _note_last_turns(transcript, branch)


def _after_compaction(branch: Sequence[Node]) -> tuple[list[tuple[Node, int]], str | None]:
    """Return the nodes that are sent, each with the index of its first output item that is sent, and the summary."""
    for index in reversed(range(len(branch))):
        if summary := string(branch[index].value.get("contextSummary")).strip():
            return [(node, 0) for node in branch[index:]], summary
        markers = [item for item in _output(branch[index]) if item.get("type") == "open_webui:context_compaction"]
        if markers and (kept := _from_call_on(branch, index, markers[-1].get("call_id"))):
            return kept, string(markers[-1].get("summary"))
    return [(node, 0) for node in branch], None


def _from_call_on(branch: Sequence[Node], last: int, call_id: Json) -> list[tuple[Node, int]]:
    """Cut the branch at the step with this call, keeping the prompt before its reply. Search back from `last`."""
    for index in reversed(range(last + 1)):
        start = _start_of_step(_output(branch[index]), call_id)
        if start is not None:
            return [(node, start if node is branch[index] else 0) for node in branch[max(index - 1, 0) :]]
    return []


def _output(node: Node) -> list[dict[str, Json]]:
    return node.value.get("output") or []


def _start_of_step(output: list[dict[str, Json]], call_id: Json) -> int | None:
    """Return the index of the first item after the results that precede this call."""
    start = 0
    for index, item in enumerate(output):
        if item.get("type") == "function_call_output":
            start = index + 1
        elif item.get("type") == "function_call" and item.get("call_id") == call_id:
            return start
    return None


def _split_into_steps(reply: Message) -> list[Message]:
    """Split a stored reply into assistant messages and tool messages."""
    steps = []
    for is_result, run in groupby(reply.parts, lambda part: part.kind == "result"):
        parts = list(run)
        if is_result:
            steps += [reply.with_parts([part], "tool") for part in parts]
        elif said := [part for part in parts if part.kind != "reasoning"]:
            details = [detail for part in parts if part.kind == "reasoning" for detail in _sent_details(part)]
            steps.append(reply.with_parts(said))
            steps[-1].extra = {_DETAILS: details} if details else None
    return steps


def _sent_details(reasoning: Part) -> list[Json]:
    """Give the signed or encrypted reasoning that a gateway returned. Claude's is left out if it has no signature."""
    stored = reasoning.raw[_DETAILS]
    details = [detail for detail in (stored if type(stored) is list else [stored]) if type(detail) is dict]
    return [detail for detail in details if detail.get("format") != "anthropic-claude-v1" or detail.get("signature")]


def _note_last_turns(transcript: Transcript, branch: Sequence[Node]) -> None:
    """Note the last real reply, and the errors since."""
    failed = []
    for node in reversed(branch):
        value = node.value
        if value.get("error"):
            failed.append(node)
        elif value.get("role") == "assistant" and (value.get("content") or value.get("output")):
            transcript.replied(value.get("timestamp"))
            break
    for node in reversed(failed):
        error = dig(node.value, ("error", "content")) or node.value["error"]
        transcript.failed(error if type(error) is str else to_text(error), node.value.get("timestamp"), node)


def drop_blank_text(messages: list[Message], dialect: str) -> list[Message]:
    """Drop a reply's empty text, and any other message's blank text if that message has something else."""
    dropped: list[Part] = []
    for message in messages:
        blanks = [part for part in message.parts if part.blank and part.kind == "text"]
        if message.role == "assistant":
            dropped += [part for part in blanks if not part.size]
        elif len(blanks) < len(message.parts):
            dropped += blanks
    return without(messages, dropped)


def within_each_reply(step: HealingStep) -> HealingStep:
    """Apply a step to the messages of each stored reply separately, since calls are only paired within one."""

    @wraps(step)
    def heal(messages: list[Message], dialect: str) -> list[Message]:
        healed = []
        for _, run in groupby(messages, lambda message: message.slots):
            own = list(run)
            uses_tools = any(part.kind in ("call", "result") for message in own for part in message.parts)
            healed += step(own, dialect) if uses_tools else own
        return healed

    return heal
