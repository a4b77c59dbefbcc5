"""Seeded histories with the oddities that agents leave behind, in every dialect. It imports nothing from convdoctor.

Every text has a mark of its own, so a test can tell that none was lost.
"""

import json
import random
import re
from dataclasses import dataclass, field
from itertools import count

from tests.helpers.pictures import blank, encoded

DIALECTS = ("chat", "responses", "anthropic", "gemini", "bedrock")
PICTURE = encoded(blank(2, 2))
SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "The port"}}}


@dataclass
class Turn:
    role: str
    text: str | None = None
    calls: list = field(default_factory=list)
    """The id and the arguments of each."""
    answers: str | None = None
    """The id of the call whose result this is."""
    reasoning: str | None = None
    has_picture: bool = False
    is_list: bool = False
    keys: dict = field(default_factory=dict)


def marks_in(request):
    return set(re.findall(r"mark\d+x", json.dumps(request)))


class Story:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self._numbers = count(100)
        self.turns = [self.say("system")]
        for _ in range(self.random.randint(2, 3)):
            self.turns.append(self.say("user"))
            for _ in range(self.random.randint(1, 2)):
                self.turns += self.exchange()
            self.turns.append(self.say("assistant"))
        self.turns.append(self.say("user"))
        if self.random.random() < 0.5:
            self.turns += self.exchange()

    def say(self, role):
        return Turn(role, f"About the tide mark{next(self._numbers)}x")

    def exchange(self, size=1):
        ids = [f"tideid{next(self._numbers)}" for _ in range(size)]
        calls = [(id, {"port": self.say("").text}) for id in ids]
        return [Turn("assistant", calls=calls), *(Turn("tool", self.say("").text, answers=id) for id in ids)]

    def all(self, kind):
        return [turn for turn in self.turns if ("call" if turn.calls else turn.role) == kind]

    def pick(self, kind):
        """Return the index of a turn of this kind that is neither the last nor the last question."""
        end = max(index for index, turn in enumerate(self.turns) if turn.role == "user")
        return self.random.choice(
            [i for i, turn in enumerate(self.turns[:end]) if any(turn is t for t in self.all(kind))]
        )

    def insert_after(self, kind, *turns):
        index = self.pick(kind) + 1
        self.turns[index:index] = turns

    def change(self, kind, **values):
        vars(self.turns[self.pick(kind)]).update(values)

    def go_on(self, with_call):
        """Add what the next request would have."""
        if with_call:
            self.turns += self.exchange()
            long_ids(self, self.turns[-2:])
        else:
            self.turns += [self.say("assistant"), self.say("user")]


def long_ids(story, turns=None):
    for turn in turns or story.turns:
        turn.calls = [(f"call_{id}_0123456789", arguments) for id, arguments in turn.calls]
        turn.answers = turn.answers and f"call_{turn.answers}_0123456789"


def reasoning(story):
    for turn in story.all("assistant") + story.all("call"):
        turn.reasoning = "Let me think."


def text_beside_calls(story):
    for turn in story.all("call"):
        turn.text = story.say("").text


def lists(story):
    for turn in story.turns:
        turn.is_list = True


def starting_with(story, kind):
    del story.turns[1 : story.turns.index(story.all(kind)[0])]


ODDITIES = {
    "nothing": lambda story: None,
    "long ids": long_ids,
    "reasoning": reasoning,
    "text beside calls": text_beside_calls,
    "lists": lists,
    "parallel calls": lambda story: story.insert_after("user", *story.exchange(3)),
    "second system prompt": lambda story: story.turns.insert(1, story.say("system")),
    "developer": lambda story: story.turns.insert(1, story.say("developer")),
    "late system message": lambda story: story.insert_after("assistant", story.say("system")),
    "system message after a result": lambda story: story.insert_after("tool", story.say("system")),
    "two questions": lambda story: story.insert_after("user", story.say("user")),
    "two replies": lambda story: story.insert_after("assistant", story.say("assistant")),
    "reply before a call": lambda story: story.insert_after("user", story.say("assistant")),
    "question after a result": lambda story: story.turns.pop(story.pick("assistant")),
    "question before a result": lambda story: story.insert_after("call", story.say("user")),
    "greeting": lambda story: story.turns.insert(1, story.say("assistant")),
    "call first": lambda story: starting_with(story, "call"),
    "result first": lambda story: starting_with(story, "tool"),
    "replies last": lambda story: story.turns.extend([story.say("assistant"), story.say("assistant")]),
    "no result": lambda story: story.turns.pop(story.pick("tool")),
    "no call": lambda story: story.insert_after("assistant", story.exchange()[1]),
    "empty reply": lambda story: story.change("assistant", text=""),
    "empty result": lambda story: story.change("tool", text=""),
    "only reasoning": lambda story: story.change("assistant", text=None, reasoning="Let me think."),
    "picture": lambda story: story.change("user", has_picture=True),
    "picture in a result": lambda story: story.change("tool", has_picture=True),
    "control characters": lambda story: story.change("tool", text=story.say("").text + "\x00\x1b[0m"),
    "template tokens": lambda story: story.change("assistant", text="<|channel|>final<|message|>" + story.say("").text),
    "own key": lambda story: story.change("assistant", keys={"turn_cost": 3}),
    "null keys": lambda story: story.change("assistant", keys={"name": None, "reasoning_content": None}),
    "arguments as a list": lambda story: (calls := story.turns[story.pick("call")].calls).append(
        (calls[-1][0], [calls.pop()[1]])
    ),
}


def stories(seed, pairs):
    """Yield a name and a story for each oddity, and then for some pairs of them."""
    chooser = random.Random(seed)
    chosen = [[name] for name in ODDITIES] + [chooser.sample(list(ODDITIES), 2) for _ in range(pairs)]
    for number, names in enumerate(chosen):
        story = Story(f"{seed} {number}")
        for name in names:
            ODDITIES[name](story)
        yield " and ".join(names), story


def request_of(story, dialect):
    if dialect == "chat":
        tool = {"type": "function", "function": {"name": "tide", "description": "The tide", "parameters": SCHEMA}}
        return {"model": "local", "max_tokens": 1, "tools": [tool], "messages": list(map(_chat, story.turns))}
    if dialect == "responses":
        items = [item for number, turn in enumerate(story.turns) for item in _responses(turn, number)]
        tool = {"type": "function", "name": "tide", "description": "The tide", "parameters": SCHEMA}
        return {"model": "local", "max_output_tokens": 1, "instructions": "Be brief.", "tools": [tool], "input": items}
    system, *turns = story.turns
    blocks_of = {"anthropic": _anthropic, "gemini": _gemini, "bedrock": _bedrock}[dialect]
    key = "parts" if dialect == "gemini" else "content"
    messages = []
    for before, turn in zip([None, *turns], turns, strict=False):
        roles = {"tool": "user", "developer": "system", "assistant": "model" if dialect == "gemini" else "assistant"}
        if turn.role == "tool" and before and before.role == "tool":
            messages[-1][key] += blocks_of(turn)
        else:
            messages.append({"role": roles.get(turn.role, turn.role), key: blocks_of(turn), **turn.keys})
    if dialect == "gemini":
        return {"systemInstruction": {"parts": [{"text": system.text}]}, "contents": messages}
    if dialect == "bedrock":
        return {"modelId": "local", "system": [{"text": system.text}], "messages": messages}
    tool = {"name": "tide", "description": "The tide", "input_schema": SCHEMA}
    return {"model": "local", "max_tokens": 1, "system": system.text, "tools": [tool], "messages": messages}


def _blocks(turn, text_block, picture_block):
    return [*([] if turn.text is None else [text_block]), *([picture_block] if turn.has_picture else [])]


def _chat(turn):
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}
    blocks = _blocks(turn, {"type": "text", "text": turn.text}, picture)
    message = {"role": turn.role, "content": blocks if blocks and (turn.is_list or turn.has_picture) else turn.text}
    if turn.calls:
        functions = [(id, {"name": "tide", "arguments": json.dumps(arguments)}) for id, arguments in turn.calls]
        message["tool_calls"] = [{"id": id, "type": "function", "function": function} for id, function in functions]
    if turn.answers:
        message["tool_call_id"] = turn.answers
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    return message | turn.keys


def _responses(turn, number):
    picture = {"type": "input_image", "image_url": f"data:image/png;base64,{PICTURE}"}
    kind = "output_text" if turn.role == "assistant" else "input_text"
    blocks = _blocks(turn, {"type": kind, "text": turn.text}, picture)
    if turn.reasoning:
        yield {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "c2VhbGVk"}
    if turn.answers:
        output = blocks if turn.is_list or turn.has_picture else turn.text
        yield {"type": "function_call_output", "call_id": turn.answers, "output": output}
    elif blocks:
        written = {"id": f"msg_{number}", "status": "completed"} if turn.reasoning else {}
        yield {"type": "message", "role": turn.role, "content": blocks, **written, **turn.keys}
    for id, arguments in turn.calls:
        yield {"type": "function_call", "call_id": id, "name": "tide", "arguments": json.dumps(arguments)}


def _anthropic(turn):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    blocks = _blocks(turn, {"type": "text", "text": turn.text}, picture)
    if turn.answers:
        return [{"type": "tool_result", "tool_use_id": turn.answers, "content": blocks}]
    thinking = [{"type": "thinking", "thinking": turn.reasoning, "signature": "c2VhbGVk"}] if turn.reasoning else []
    calls = [{"type": "tool_use", "id": id, "name": "tide", "input": arguments} for id, arguments in turn.calls]
    return thinking + blocks + calls


def _gemini(turn):
    picture = {"inlineData": {"mimeType": "image/png", "data": PICTURE}}
    if turn.answers:
        media = {"parts": [picture]} if turn.has_picture else {}
        return [{"functionResponse": {"id": turn.answers, "name": "tide", "response": {"output": turn.text}, **media}}]
    blocks = _blocks(turn, {"text": turn.text}, picture)
    blocks += [{"functionCall": {"id": id, "name": "tide", "args": arguments}} for id, arguments in turn.calls]
    if turn.reasoning:
        signed = [{**block, "thoughtSignature": "c2VhbGVk"} for block in blocks[:1]]
        return [{"text": turn.reasoning, "thought": True}, *signed, *blocks[1:]]
    return blocks


def _bedrock(turn):
    blocks = _blocks(turn, {"text": turn.text}, {"image": {"format": "png", "source": {"bytes": PICTURE}}})
    if turn.answers:
        return [{"toolResult": {"toolUseId": turn.answers, "content": blocks}}]
    thought = {"reasoningContent": {"reasoningText": {"text": turn.reasoning, "signature": "c2VhbGVk"}}}
    calls = [{"toolUse": {"toolUseId": id, "name": "tide", "input": arguments}} for id, arguments in turn.calls]
    return [*([thought] if turn.reasoning else []), *blocks, *calls]
