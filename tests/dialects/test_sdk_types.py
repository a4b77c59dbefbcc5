"""A request is built from every type that the installed SDKs list, so that the next addition shows here."""

import collections.abc
import typing

import pytest

import convdoctor
from convdoctor.dialects import DIALECTS
from convdoctor.dialects.known_types import PASSED_ON
from convdoctor.dialects.responses import OUTPUT_TYPES
from convdoctor.model.records import Record

QUESTION = {"role": "user", "content": "When does the next ferry leave?"}
REPLY = {"role": "assistant", "content": "At 14:20."}
LINK = "https://harbour.example/plan.png"
STRINGS = {"arguments": "{}", "url": LINK, "image_url": LINK, "name": "timetable"}


def sdk(module):
    return pytest.importorskip(module, reason=f"{module} is not installed")


def least(hint, key=""):
    """The smallest value of an SDK's type: only required keys, and the first of each choice."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return arguments[0]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return [least(arguments[0], key)]
    if origin is dict or hint is object:
        return {}
    if arguments:
        linked = [choice for choice in arguments if "URL" in getattr(choice, "__name__", "")]
        return least((linked or arguments)[0], key)
    if isinstance(hint, type) and issubclass(hint, dict):
        return {name: least(member, name) for name, member in members(hint).items() if name == "type" or needed(member)}
    return STRINGS.get(key, "x1") if hint is str else hint()


def members(typed_dict):
    return typing.get_type_hints(typed_dict, include_extras=True)


def needed(member):
    return typing.get_origin(member) is typing.Required


def typed_dicts(union):
    return [choice for choice in typing.get_args(union) if isinstance(choice, type) and issubclass(choice, dict)]


def unknown_types(dialect, messages):
    parts = [part for message in messages for part in DIALECTS[dialect].read(Record(message)).parts]
    return {part.name for part in parts if part.kind == "opaque"} - PASSED_ON[dialect]


def alarms(request, **target):
    found = [finding.message for finding in convdoctor.check(request, **target) if finding.severity != "note"]
    return found + ["heal changes it"] * (convdoctor.heal(request, **target) != request)


def responses_types():
    union = sdk("openai.types.responses.response_input_item_param").ResponseInputItemParam
    return {least(choice)["type"]: choice for choice in reversed(typed_dicts(union))}


def test_every_responses_item():
    items = {kind: least(choice) for kind, choice in responses_types().items()}
    assert len(items) > 20 and unknown_types("responses", items.values()) == set()
    for kind in OUTPUT_TYPES:
        items[kind].pop("id", None)
    items["reasoning"] |= {"id": "rs_1", "encrypted_content": "c2VhbGVk"}
    for kind, item in items.items():
        if kind in OUTPUT_TYPES.values():
            continue
        turn = [item]
        if kind in OUTPUT_TYPES:
            turn = [{**half, "call_id": "x1"} for half in (item, items[OUTPUT_TYPES[kind]])]
        reply = {"type": "message", **REPLY, **({"id": "msg_1"} if kind == "reasoning" else {})}
        assert alarms({"model": "gpt-5", "input": [QUESTION, *turn, reply, QUESTION]}) == [], kind


@pytest.mark.parametrize("kind", OUTPUT_TYPES)
def test_an_open_call_gets_the_output_that_the_sdk_gives_its_type(kind):
    types, pydantic = responses_types(), sdk("pydantic")
    call = {**least(types[kind]), "call_id": "x1"}
    call.pop("id", None)
    healed = convdoctor.heal({"model": "gpt-5", "input": [QUESTION, call, QUESTION]})["input"]
    if kind in ("computer_call", "local_shell_call"):
        assert len(healed) == 3 and f"Called the tool {kind}" in healed[1]["content"][0]["text"]
        return
    stub, output_type = healed[2], types[OUTPUT_TYPES[kind]]
    assert {name for name, member in members(output_type).items() if needed(member)} <= stub.keys()
    assert stub.keys() <= members(output_type).keys()
    valid = pydantic.TypeAdapter(output_type).validate_python(stub)
    assert valid["type"] == OUTPUT_TYPES[kind] and (kind != "shell_call" or list(valid["output"]) == stub["output"])


def test_every_anthropic_block():
    union = sdk("anthropic.types.beta.beta_content_block_param").BetaContentBlockParam
    blocks = {block["type"]: block for block in map(least, typed_dicts(union))}
    assert len(blocks) > 15 and unknown_types("anthropic", [{**REPLY, "content": list(blocks.values())}]) == set()
    words, server_call = {"type": "text", "text": "At 14:20."}, {**blocks["server_tool_use"], "id": "srvtoolu_1"}
    for kind, block in blocks.items():
        if kind in ("tool_use", "tool_result"):
            turns = [{**REPLY, "content": [blocks["tool_use"]]}, {**QUESTION, "content": [blocks["tool_result"]]}]
        elif kind in ("image", "document", "search_result", "container_upload"):
            turns = [{**QUESTION, "content": [block]}]
        elif kind.endswith("_tool_result") and not kind.startswith("mcp"):
            turns = [{**REPLY, "content": [server_call, {**block, "tool_use_id": "srvtoolu_1"}, words]}, QUESTION]
        else:
            turns = [{**REPLY, "content": [block, words]}, QUESTION] if kind != "server_tool_use" else []
        assert alarms({"model": "claude-sonnet-4-6", "messages": [QUESTION, *turns]}) == [], kind


def test_every_chat_part():
    union = sdk("openai.types.chat.chat_completion_content_part_param").ChatCompletionContentPartParam
    for part in map(least, typed_dicts(union)):
        message = {**QUESTION, "content": [part]}
        assert unknown_types("chat", [message]) == set()
        assert alarms({"model": "gpt-5", "messages": [message]}) == [], part


def test_every_gemini_part():
    fields = sdk("google.genai.types").Part.model_fields
    read = {"text", "thought", "function_call", "function_response", "inline_data", "file_data"}
    qualifiers = {name for name in fields if name.endswith("_metadata") or name.startswith("media_")}
    assert fields.keys() - read - qualifiers - PASSED_ON["gemini"] == set()
    for name in fields.keys() - read:
        question = {"role": "user", "parts": [{"text": "When?"}]}
        reply = {"role": "model", "parts": [{name: {"id": "x1"}}, {"text": "At 14:20."}]}
        assert alarms({"contents": [question, reply, question]}, model="gemini-2.5-pro") == [], name


def test_every_bedrock_block():
    service = sdk("botocore.session").get_session().get_service_model("bedrock-runtime")
    names = service.shape_for("ContentBlock").members.keys() - {"text", "toolUse", "toolResult", "reasoningContent"}
    assert names - PASSED_ON["bedrock"] == set()
    for name in names:
        message = {"role": "user", "content": [{"text": "When?"}, {name: {"type": "default"}}]}
        assert alarms({"modelId": "amazon.nova-pro-v1:0", "messages": [message]}) == [], name
