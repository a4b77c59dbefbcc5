"""The library takes what the providers' SDKs take, and returns what they would send."""

import io
import json
from enum import StrEnum

import pytest
from PIL import Image

import convdoctor
from tests.api.test_library import QUESTION, REPLY, SYSTEM, calling, found, recipe, result
from tests.dialects.test_sdk_types import sdk

GEMINI = "gemini-2.5-pro"


def picture(kind="PNG"):
    Image.new("RGB", (8, 8)).save(encoded := io.BytesIO(), kind)
    return encoded.getvalue()


@pytest.mark.parametrize(
    "given",
    [
        {"model": "gpt-5", "input": "When?"},
        {"model": "gpt-5", "prompt": {"id": "pmpt_1"}},
        {"model": "gpt-5", "previous_response_id": "resp_1", "input": [{"type": "next_months_item"}]},
        {"model": GEMINI, "contents": "When?"},
        {"model": GEMINI, "contents": {"role": "user", "parts": {"text": "When?"}}},
        ["When?", {"role": "model", "parts": [{"text": "At 14:20."}]}, "And then?", {"text": "Please."}],
        [{"role": "user", "parts": [{"inline_data": {"mime_type": "image/png", "data": picture()}}]}],
        {"model": "gpt-5", "messages": [{**QUESTION, "role": StrEnum("Role", "user").user}], "response_format": dict},
    ],
)
def test_a_shorthand_is_sound_and_comes_back_as_it_was(given):
    assert found(given) == [] and convdoctor.heal(given) == given and convdoctor.window(given, 9) == given


def test_gemini_shorthands_become_the_turns_that_its_sdk_makes():
    types, transformers = sdk("google.genai.types"), sdk("google.genai._transformers")
    upload = types.File(uri="https://files.example/1", mime_type="application/pdf")
    call = types.Part.from_function_call(name="timetable", args={})
    contents = ["When?", upload, types.Part.from_bytes(data=picture(), mime_type="image/png"), call, "Well?"]
    asked, called, answered, last = map(types.Content.model_validate, convdoctor.heal(contents, model=GEMINI))
    expected = [(turn.role, turn.parts) for turn in transformers.t_contents(contents)]
    assert [(turn.role, turn.parts) for turn in (asked, called, last)] == expected
    assert answered.parts[0].function_response.name == "timetable"


def test_other_arguments_come_back_as_the_same_objects():
    types = sdk("google.genai.types")
    config = types.GenerateContentConfig(tools=[picture])
    contents = ["When?", {"function_call": {"name": "pictures", "args": {}}}, "Well?"]
    request = {"model": GEMINI, "contents": contents, "config": config}
    assert ("unknown-tool-name", "note") in found(request)
    assert convdoctor.heal(request)["config"] is config


def test_objects_are_dumped_as_their_sdk_dumps_them():
    call_type = sdk("openai.types.responses").ParsedResponseFunctionToolCall
    call = {"type": "function_call", "call_id": "c1", "name": "timetable", "arguments": "{}", "async": True, "id": None}
    assert convdoctor.heal([QUESTION, call_type.construct(**call, parsed_arguments={})])[1] == call


def test_bytes_are_checked_and_stay_bytes():
    image = {"image": {"format": "png", "source": {"bytes": picture("JPEG")}}}
    request = {"modelId": "us.anthropic.claude-sonnet-4-6", "messages": [{"role": "user", "content": [image]}]}
    [healed] = convdoctor.heal(request)["messages"][0]["content"]
    assert healed == {"image": {"format": "jpeg", "source": {"bytes": picture("JPEG")}}}


def test_an_open_file_is_not_read():
    source = {"type": "base64", "media_type": "image/png", "data": io.BytesIO(picture())}
    history = [{"role": "user", "content": [{"type": "image", "source": source}]}]
    assert convdoctor.heal(history, provider="anthropic") == history and source["data"].tell() == 0


def test_checking_uses_up_no_iterator():
    history = [{"role": "user", "content": iter([{"type": "text", "text": "When?"}])}]
    with pytest.raises(convdoctor.ConvdoctorError, match="iterator"):
        convdoctor.check(history)
    assert convdoctor.heal(history)[0]["content"] == [{"type": "text", "text": "When?"}]


def test_a_bad_picture_in_a_functions_response_leaves_no_reference_behind():
    blob = {"inlineData": {"mimeType": "image/png", "displayName": "plan", "data": b"<html></html>"}}
    response = {"name": "plan", "response": {"pier": 2, "image": {"$ref": "plan"}}, "parts": [blob]}
    contents = ["Where?", {"functionCall": {"name": "plan"}}, {"functionResponse": response}]
    healed = convdoctor.heal(contents, model=GEMINI)[2]["parts"][0]["functionResponse"]
    assert healed["parts"] == [] and healed["response"]["pier"] == 2 and isinstance(healed["response"]["image"], str)


def test_nothing_speaks_of_a_quarantine():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    history = [{"role": "user", "content": [image]}, {"role": "assistant", "content": []}, QUESTION]
    fixes = [finding.fix for finding in convdoctor.check(history, provider="openai")]
    assert len(fixes) == 2 and "quarantine" not in json.dumps([fixes, convdoctor.heal(history, provider="openai")])


def test_window_keeps_a_long_last_exchange_with_its_question():
    last = [calling("a", "b", "c"), *map(result, "abc")]
    history = [SYSTEM, QUESTION, REPLY, {**QUESTION, "content": "And then?"}, calling("z"), result("z"), *last]
    assert convdoctor.window(history, 3) == [SYSTEM, history[3], *last]


@pytest.mark.parametrize("maker", ["google.genai.errors", "botocore.exceptions"])
def test_the_recipe_knows_each_sdks_error(maker):
    said = {"error": {"message": "Bad request"}, "ResponseMetadata": {"HTTPStatusCode": 400}}
    error = sdk(maker).ClientError(*((400, said) if "genai" in maker else (said, "Converse")))
    request = {"messages": [QUESTION, calling("call_1"), QUESTION]}

    def send(sent):
        if sent == request:
            raise error
        return len(sent["messages"])

    assert recipe("send_healing")(send, request) == (4, request)
