"""A call's arguments are valid JSON, and that JSON is an object."""

from __future__ import annotations

import json
from collections.abc import Iterator

import orjson

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Set
from convdoctor.model.messages import Part
from convdoctor.model.numbers import exact_float
from convdoctor.model.records import Json
from convdoctor.rules.fixes import call_named
from convdoctor.rules.rule import Hit, Rule, Verdicts
from convdoctor.syntax.jsontext import TooDeep, why_invalid


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_STRICT = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=exact_float)


def parse_strictly(text: str) -> Json:
    """Parse JSON as a provider would: NaN is refused. Lone surrogates pass, since another rule reports them."""
    try:
        return _STRICT.decode(text)
    except RecursionError:
        raise TooDeep from None


def _problem(call: Part) -> str | None:
    content = call.content
    if not isinstance(content, str):
        return "they are missing" if content is None else "they are stored as a value, not as a string of JSON"
    try:
        orjson.loads(content)
    except orjson.JSONDecodeError:
        try:
            parse_strictly(content)
        except ValueError as error:
            return why_invalid(error) if content.strip() else "they are empty"
    return None


def _wrapping_fixes(call: Part, original: Json) -> list[Fix]:
    emptied = [Set(call, "content", {})]
    if original is None or (isinstance(original, str) and not original.strip()):
        return [Fix("set the arguments to {}", emptied, keeps_content=True)]
    return [
        Fix(
            'keep the original inside {"_invalid_arguments": …}',
            [Set(call, "content", {"_invalid_arguments": original})],
            keeps_content=True,
        ),
        Fix("set the arguments to {} and keep the original in the quarantine", emptied),
    ]


def find_invalid(conversation: Conversation) -> Iterator[Hit]:
    for call in conversation.parts("call"):
        if "json_text" in call.fields and (problem := _problem(call)):
            fixes = _wrapping_fixes(call, call.content)
            if isinstance(call.content, dict):
                fixes = [
                    Fix(
                        "store the same arguments as a string of JSON",
                        [Set(call, "content", call.content)],
                        keeps_content=True,
                    )
                ]
            yield Hit(call, f"the arguments of {call_named(call)} are not valid JSON: {problem}", fixes)


def find_not_object(conversation: Conversation) -> Iterator[Hit]:
    for call in conversation.parts("call"):
        if "json_text" in call.fields:
            if not isinstance(call.content, str) or call.content.lstrip().startswith("{") or _problem(call):
                continue
            value = parse_strictly(call.content)
        elif "content" not in call.fields or call.is_unloaded or isinstance(value := call.content, dict):
            continue
        fixes = _wrapping_fixes(call, value)
        if isinstance(decoded := _decoded_again(value), dict):
            fixes = [
                Fix(
                    "decode the arguments, which are encoded twice", [Set(call, "content", decoded)], keeps_content=True
                ),
                *fixes,
            ]
        kind = {str: "a string", list: "a list", type(None): "null"}.get(type(value), "a bare value")
        yield Hit(call, f"the arguments of {call_named(call)} are {kind}, not an object", fixes)


def _decoded_again(value: Json) -> Json:
    try:
        return parse_strictly(value) if isinstance(value, str) else None
    except ValueError:
        return None


INVALID = Rule(
    "invalid-tool-arguments",
    "A tool call's arguments are not valid JSON.",
    "The model's output was truncated or garbled, and the host stored it unchanged. llama.cpp (with a 500), older "
    "vLLM, DashScope and strict relays parse the arguments of every past call, and reject the request. OpenAI itself "
    "is reported to accept invalid arguments. They are still treated as an error, because the repair loses nothing.",
    'Only the arguments change. The original text is kept inside {"_invalid_arguments": …}. convdoctor never guesses '
    "what the model meant.",
    find_invalid,
    errors=(
        r"arguments\S{0,60} must be (a )?valid json",
        r"arguments\S{0,60} must be in json format",
        r"(failed to|could not|unable to) parse (the )?(tool|function)_?(call)?s? arguments",
        r"(invalid|malformed) (json in )?(tool|function)_?(call)? arguments",
        r"arguments (is|are) not valid json",
        r"unterminated string starting at",
        r"expecting (value|property name|, delimiter|: delimiter)\S{0,30}: line \d+ column",
        r"extra data: line \d+ column",
        r"invalid (tool call|function) arguments",
        r"arguments\S{0,40} (invalid json|must be a json)",
        r"arguments ((must|should) be|to be) an? (parsed )?(dict|mapping|object)",
        r"invalid (escape|control character at): line \d+ column",
        r"eof while parsing an? (string|object|value)",
    ),
)

NOT_OBJECT = Rule(
    "tool-arguments-not-object",
    "A tool call's arguments are valid JSON, but not an object.",
    "Anthropic, Bedrock, Gemini and the Qwen3.5 template accept only an object. The Qwen3, Gemma 4 and Llama 3.1 "
    "templates accept any value.",
    'Arguments that were encoded twice are decoded. Anything else is kept inside {"_invalid_arguments": …}.',
    find_not_object,
    Verdicts(
        rejects=("anthropic", "makers-template+qwen3.5"),
        accepts=("llama+dialect:chat",),
        usually=("anthropic", "bedrock", "gemini"),
    ),
    errors=(
        r"input: (input )?should be (a valid dictionary|an object)",
        r"tool_?use\.input\S{0,40} (is invalid|json object)",
        r"function_?call\.args",
        r"tool_?use\.input(: field required| is empty)",
        r"(str|list) object has no attribute items",
        r"(filter|hint:) items",
        r"can only get item pairs from a mapping",
    ),
    reported_as=("invalid-tool-arguments",),
)
