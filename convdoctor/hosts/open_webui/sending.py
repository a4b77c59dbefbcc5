"""The Chat Completions messages that the server makes of a chat's live branch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from convdoctor.dialects import chat as chat_dialect
from convdoctor.dialects.dialect import TEXT, WHOLE, media_at_url, string
from convdoctor.dialects.shape import Shape
from convdoctor.errors import Declined
from convdoctor.hostkit.healing import drop_open_calls, drop_orphan_results
from convdoctor.hostkit.recorded import rejection_among
from convdoctor.hostkit.wire_forms import media_behind_results
from convdoctor.hosts.open_webui.chat import Chat, Node
from convdoctor.hosts.open_webui.tree import role_of
from convdoctor.model.changes import Change, Cut, Put
from convdoctor.model.conversation import About, Conversation
from convdoctor.model.edits import REMOVE
from convdoctor.model.messages import Message, Part, Slot
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_FINISHED = ("completed", "failed", "rejected")
_DETAILS = "reasoning_details"
_SUMMARY = "[CONVERSATION SUMMARY]\n"
_IMAGES_FOLLOW = "Here are the images from the tool results above. Please analyze them."


class _Nodes(Shape):
    """A reply's `output` lists its texts, calls and results. Without one, its `content` is sent."""

    name = "open-webui"

    def decode(self, value: Json, slot: Slot) -> Message:
        role, content = string(value.get("role")), value.get("content")
        output = value.get("output") or () if role != "user" else ()
        parts = [part for index, item in enumerate(output) for part in _output_parts(item, slot, ("output", index))]
        if not parts and type(content) is list:
            parts = [chat_dialect.decode_block(block, slot, ("content", i)) for i, block in enumerate(content)]
        elif not parts:
            parts = [Part("text", slot, ("content",), WHOLE, content or "")]
        for index, file in enumerate(value.get("files") or () if role == "user" else ()):
            if string(file.get("url")).startswith("data:image/"):
                parts.append(media_at_url("image", slot, ("files", index), ("url",), file["url"]))
        return Message(role, parts, (slot,), "list" if len(parts) > 1 and role == "user" else "string")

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
        """A node stays in the tree. An empty reply is not sent."""
        return []


def _blocks(item: dict[str, Json], key: str) -> list[tuple[int, dict[str, Json]]]:
    return [
        (i, block) for i, block in enumerate(item[key] if type(item.get(key)) is list else ()) if type(block) is dict
    ]


def _output_parts(item: dict[str, Json], slot: Slot, path: JsonPath) -> Iterator[Part]:
    kind, id = item.get("type"), string(item.get("call_id"))
    if kind == "message":
        for index, block in _blocks(item, "content"):
            if block.get("type") == "output_text" and block.get("text"):
                yield Part("text", slot, (*path, "content", index), TEXT, block["text"])
    elif kind == "function_call" and id and item.get("status") in _FINISHED:
        at: JsonPath = ("provider_function",) if type(item.get("provider_function")) is dict else ()
        function = dig(item, at)
        arguments = function.get("arguments", "{}")
        fields = {"id": ("call_id",), "name": (*at, "name"), "json_text": (*at, "arguments")}
        text = arguments if type(arguments) is str else to_text(arguments)
        yield Part("call", slot, path, fields, text, id, string(function.get("name")))
    elif kind == "function_call_output" and id:
        children = [
            Part("text", slot, (*path, "output", index), TEXT, string(block.get("text")))
            if block["type"] == "input_text"
            else media_at_url("image", slot, (*path, "output", index), ("image_url",), block.get("image_url"))
            for index, block in _blocks(item, "output")
            if block.get("type") in ("input_text", "input_image")
        ]
        yield Part(
            "result",
            slot,
            path,
            {"id": ("call_id",), "content": ("output",)},
            None if children else "",
            id,
            children=children,
        )
    elif kind == "reasoning" and item.get(_DETAILS):
        yield Part("reasoning", slot, path, content="")
    elif kind == "open_webui:code_interpreter" and item.get("code"):
        yield Part("text", content=f"<code_interpreter>\n{item['code']}\n</code_interpreter>")


_SHAPE = _Nodes()


def conversation_of(chat: Chat) -> Conversation:
    branch = chat.live_branch()
    sent, summary = _after_compaction(branch)
    messages = [Message("system", [Part("text", content=_SUMMARY + summary)], form="string")] if summary else []
    for node, first_item in sent:
        message = _SHAPE.read(node)
        message.role, message.time = role_of(chat, node.id), node.value.get("timestamp")
        message.parts = [p for p in message.parts if p.path[:1] != ("output",) or int(p.path[1]) >= first_item]
        messages += _reply_steps(message) if message.role == "assistant" else [_without_blank_text(message)]
    model = next((string(name) for node in reversed(branch) if (name := node.value.get("model"))), None)
    conversation = Conversation(chat.id, messages, "chat", "chat", model, about=_about(branch))
    conversation.about.compacted = bool(summary)
    return conversation


def _after_compaction(branch: Sequence[Node]) -> tuple[list[tuple[Node, int]], str | None]:
    """The nodes that are sent, each with the index of the first item of its output that is, and the summary."""
    for index in reversed(range(len(branch))):
        if summary := string(branch[index].value.get("contextSummary")).strip():
            return [(node, 0) for node in branch[index:]], summary
        markers = [item for item in _output(branch[index]) if item.get("type") == "open_webui:context_compaction"]
        for cut in reversed(range(index + 1 if markers else 0)):
            if (start := _start_of_step(_output(branch[cut]), markers[-1].get("call_id"))) is not None:
                kept = [(node, start if node is branch[cut] else 0) for node in branch[max(cut - 1, 0) :]]
                return kept, string(markers[-1].get("summary"))
    return [(node, 0) for node in branch], None


def _output(node: Node) -> list[dict[str, Json]]:
    return node.value.get("output") or []


def _start_of_step(output: list[dict[str, Json]], call_id: Json) -> int | None:
    """The index of the first item after the results that precede this call."""
    start = 0
    for index, item in enumerate(output):
        if item.get("type") == "function_call_output":
            start = index + 1
        elif item.get("type") == "function_call" and item.get("call_id") == call_id:
            return start
    return None


def _without_blank_text(message: Message) -> Message:
    return message.with_parts(
        [part for part in message.parts if part.kind != "text" or not part.blank] or message.parts
    )


def _reply_steps(reply: Message) -> list[Message]:
    """Half an exchange is left out, and so is a reply with no text."""
    steps = []
    for is_result, run in groupby(reply.parts, lambda part: part.kind == "result"):
        parts = [part for part in run if part.kind != "text" or part.size]
        if is_result:
            steps += [reply.with_parts([part], "tool") for part in parts]
        elif said := [part for part in parts if part.kind != "reasoning"]:
            details = [detail for part in parts if part.kind == "reasoning" for detail in _sent_details(part)]
            steps.append(reply.with_parts(said))
            steps[-1].extra = {_DETAILS: details} if details else None
    return media_behind_results(drop_open_calls(drop_orphan_results(steps, "chat"), "chat"), _IMAGES_FOLLOW)


def _sent_details(reasoning: Part) -> list[Json]:
    """Give the signed or encrypted reasoning that a gateway returned. Claude's is left out if it has no signature."""
    stored = reasoning.raw[_DETAILS]
    details = [detail for detail in (stored if type(stored) is list else [stored]) if type(detail) is dict]
    return [detail for detail in details if detail.get("format") != "anthropic-claude-v1" or detail.get("signature")]


def _about(branch: Sequence[Node]) -> About:
    about, failures = About(), []
    for node in reversed(branch):
        value = node.value
        if error := value.get("error"):
            text = dig(error, ("content",)) or error
            failures.append((text if type(text) is str else to_text(text), value.get("timestamp"), node))
        elif value.get("role") == "assistant" and (value.get("content") or value.get("output")):
            about.last_worked = value.get("timestamp")
            break
    about.rejection = rejection_among(reversed(failures))
    return about
