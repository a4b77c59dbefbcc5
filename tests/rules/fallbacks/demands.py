"""What ever stricter providers demand of a request. It imports nothing from convdoctor.

Each function tells whether a request breaks its demand. A provider of strictness N makes the first N demands.
"""

import json
import re
from itertools import pairwise

from tests.helpers import judge
from tests.provider.messages import VAGUE
from tests.rules.fallbacks.corpus import PICTURE

_CALL = r'"(tool_calls|tool_use|function_call|functionCall|toolUse)"'
_RESULT = r'"(tool_call_id|tool_result|function_call_output|functionResponse|toolResult)"'
_CALL_ID = r'"(?:tool_call_id|tool_use_id|call_id|toolUseId)": "([^"]*)"|"functionResponse": \{"id": "([^"]*)"'


def history_of(body):
    return body.get("messages") or body.get("input") or body["contents"]


def kinds_of(body):
    """Name each message: call, result, or else its role."""
    for message in history_of(body):
        text = json.dumps(message)
        role = {"model": "assistant"}.get(message.get("role"), message.get("role"))
        yield "call" if re.search(_CALL, text) else "result" if re.search(_RESULT, text) else role


def odd_shape(body):
    text = json.dumps(history_of(body))
    return bool(judge.objections(body) or re.search(r'\\u00[01]|<\||turn_cost|"(name|reasoning_content)": null', text))


def reasoning(body):
    return bool(re.search(r'Let me think|c2VhbGVk|"(rs|msg)_', json.dumps(body)))


def late_system(body):
    has_prompt = body.keys() & {"system", "instructions", "systemInstruction"}
    kinds = list(kinds_of(body))
    return "developer" in kinds or "system" in kinds[0 if has_prompt else 1 :]


def odd_calls(body):
    messages = list(map(json.dumps, history_of(body)))
    ids = ["".join(found) for found in re.findall(_CALL_ID, "".join(messages))]
    is_parallel = any(message.count('"tide"') > 1 for message in messages)
    is_apart = any((one == "call") != (other == "result") for one, other in pairwise(kinds_of(body)))
    has_picture = any(PICTURE in message and re.search(_RESULT, message) for message in messages)
    return is_parallel or is_apart or has_picture or not all(re.fullmatch(r"[a-zA-Z0-9]{9}", id) for id in ids)


def no_turns(body):
    """As Mistral's templates count: calls and results are passed over."""
    kinds = [kind for kind in kinds_of(body) if kind not in ("call", "result", "system")]
    ends_wrongly = list(kinds_of(body))[-1] == "assistant"
    return ends_wrongly or any((kind == "user") != (index % 2 == 0) for index, kind in enumerate(kinds))


def old_tools(body):
    kinds = list(kinds_of(body))
    return "call" in kinds and "user" in kinds[kinds.index("call") :]


def any_tools(body):
    return "call" in kinds_of(body)


def any_system(body):
    return bool(body.keys() & {"system", "instructions", "systemInstruction"}) or "system" in kinds_of(body)


def picture(body):
    return PICTURE in json.dumps(body)


DEMANDS = (odd_shape, reasoning, late_system, odd_calls, no_turns, old_tools, any_tools, any_system)


def demanding(*demands):
    """Make a rule for the test provider, which never says what is wrong."""
    return lambda seen: VAGUE if any(is_broken(seen.body) for is_broken in demands) else None
