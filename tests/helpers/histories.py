"""Hypothesis strategies for healthy conversations in every dialect, and for damaging them."""

import copy
import json
from itertools import count

from hypothesis import strategies as st

SAID = "Said:"
"""Begins every user and assistant text, so that they can be told from all other strings."""


def _anthropic(role, text, calls, results):
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": output} for id, _, output in results]
    blocks += [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    return [{"role": role, "content": blocks if calls or results else text}]


def _bedrock(role, text, calls, results):
    blocks = [{"toolResult": {"toolUseId": id, "content": [{"text": output}]}} for id, _, output in results]
    blocks += [{"text": text}] if text else []
    blocks += [{"toolUse": {"toolUseId": id, "name": name, "input": arguments}} for id, name, arguments in calls]
    return [{"role": role, "content": blocks}]


def _gemini(role, text, calls, results):
    parts = [{"functionResponse": {"name": name, "response": {"output": output}}} for _, name, output in results]
    parts += [{"text": text}] if text else []
    parts += [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    return [{"role": "model" if role == "assistant" else role, "parts": parts}]


def _chat(role, text, calls, results):
    if results:
        return [{"role": "tool", "tool_call_id": id, "content": output} for id, _, output in results]
    functions = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in calls
    ]
    return [{"role": role, "content": text, **({"tool_calls": functions} if calls else {})}]


def _responses(role, text, calls, results):
    block = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    items = [{"type": "function_call_output", "call_id": id, "output": output} for id, _, output in results]
    items += [{"type": "message", "role": role, "content": [block]}] if text else []
    return items + [
        {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        for id, name, arguments in calls
    ]


WRITERS = {"anthropic": _anthropic, "bedrock": _bedrock, "gemini": _gemini, "chat": _chat, "responses": _responses}
HISTORY_KEYS = {"gemini": "contents", "responses": "input"}


@st.composite
def healthy(draw, dialect, most_calls=3):
    """A list of messages that ends on a user turn, as a request does."""
    write, numbers, history = WRITERS[dialect], count(), []

    def said():
        return f"{SAID} {next(numbers)}."

    if dialect == "chat" and draw(st.booleans()):
        history.append({"role": "system", "content": said()})
    for _ in range(draw(st.integers(1, 3))):
        history += write("user", said(), [], [])
        for size in draw(st.lists(st.integers(1, most_calls), max_size=2)) if most_calls else ():
            ids = [f"call{next(numbers):05}" for _ in range(size)]
            calls = [(id, f"tool_{id[-1]}", {"stop": f"pier {id} \U0001f6a2"}) for id in ids]
            history += write("assistant", said() if draw(st.booleans()) else None, calls, [])
            history += write("user", None, [], [(id, name, f"output {id} \U0001f6a2") for id, name, _ in calls])
        history += write("assistant", said(), [], [])
    return history + write("user", said(), [], [])


_LIST_KEYS = ("content", "parts", "tool_calls")
_BLANK_KEYS = (*_LIST_KEYS, "text", "output", "arguments", "id", "tool_use_id", "tool_call_id", "call_id", "toolUseId")


def _members(value):
    """Every (object, key) in a value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield value, key
            yield from _members(item)
    elif isinstance(value, list):
        for item in value:
            yield from _members(item)


def _rearrange(draw, how, items):
    one, other = (draw(st.integers(0, len(items) - 1)) for _ in range(2))
    if how == "drop":
        del items[one]
    elif how == "repeat":
        items.insert(other, copy.deepcopy(items[one]))
    else:
        items[one], items[other] = items[other], items[one]


def _blank(draw, history):
    places = [(holder, key) for holder, key in _members(history) if key in (*_BLANK_KEYS, "name")]
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    blanks = [[]] if isinstance(holder[key], list) else ["", " "]
    holder[key] = draw(st.sampled_from([*blanks, None] if key == "content" and "role" in holder else blanks))


def _cut(draw, history):
    """The history loses its start or its end, or a string its end, maybe in the middle of an emoji."""
    keys = ("arguments", "stop", "output", "content", "text")
    places = [(h, key) for h, key in _members(history) if key in keys and "call" in str(h[key]) and type(h[key]) is str]
    if places and draw(st.booleans()):
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        units = holder[key].encode("utf-16-le", "surrogatepass")
        holder[key] = units[: -2 * draw(st.sampled_from([1, 2, 8]))].decode("utf-16-le", "surrogatepass")
    else:
        at = draw(st.integers(0, len(history) - 1))
        history[:] = history[at:] if draw(st.booleans()) else history[: at + 1]


@st.composite
def damaged(draw, dialect):
    history = draw(healthy(dialect))
    for how in draw(st.lists(st.sampled_from(["drop", "repeat", "swap", "blank", "cut"]), min_size=1, max_size=4)):
        if how == "blank":
            _blank(draw, history)
        elif how == "cut":
            _cut(draw, history)
        else:
            inner = [m[key] for m in history for key in _LIST_KEYS if isinstance(m.get(key), list) and m[key]]
            whole = len(history) > 1 and (not inner or draw(st.booleans()))
            if whole or inner:
                _rearrange(draw, how, history if whole else inner[draw(st.integers(0, len(inner) - 1))])
    return history


def request(dialect, model, history):
    return {"modelId" if dialect == "bedrock" else "model": model, HISTORY_KEYS.get(dialect, "messages"): history}
