"""Media and size limits, with data too bulky for fixtures. Pillow and the test provider judge each repair."""

import json

import pytest

import convdoctor
from tests.helpers import judge
from tests.helpers.pictures import (
    blank,
    encoded,
    image_block,
    noise,
    opened,
    outputs_of,
    packed_pdf,
    phone_photo,
    saved,
    with_output,
)

MIB = 1 << 20


@pytest.fixture
def store(tmp_path):
    return tmp_path / "request.json"


def found(store, request, **options):
    store.write_text(json.dumps(request))
    return [(finding.rule, finding.severity) for finding in convdoctor.scan(store, **options).findings]


def repaired(store, **options):
    assert convdoctor.repair(store, **options).written
    options.pop("strict", None)
    assert [f for f in convdoctor.scan(store, **options).findings if f.severity != "note"] == []
    request = json.loads(store.read_text())
    assert judge.objections(request) == []
    return request


@pytest.mark.parametrize(
    "options",
    [
        {"provider": "bedrock"},
        {"model": "claude-sonnet-4-5@20250929"},
        {"error": "messages.2.content.0: image exceeds 5 MB maximum: 7000000 bytes > 5242880 bytes"},
    ],
)
def test_a_phone_photo_is_shrunk_upright_and_can_be_had_back(store, options):
    request = with_output([image_block(phone_photo(), "image/jpeg")])
    assert found(store, request) == []
    assert found(store, request, **options) == [("image-bytes", "error")]
    source = outputs_of(repaired(store, **options))[0][0]["source"]
    photo = opened(source["data"])
    assert (source["media_type"], photo.size) == ("image/jpeg", (1045, 1568))
    red, green, _ = photo.getpixel((500, 40))
    assert red > 240 and green < 20
    convdoctor.undo(store)
    assert json.loads(store.read_text()) == request


def test_an_old_image_becomes_too_wide_with_the_21st(store):
    wide, small = image_block(blank(2001, 100)), image_block(blank())
    assert found(store, with_output([wide], [small] * 19)) == []
    assert found(store, with_output([wide], [small] * 20)) == [("image-dimensions", "error")]
    first, rest = outputs_of(repaired(store))
    assert opened(first[0]["source"]["data"]).width == 1568 and rest == [small] * 20


def test_an_image_that_cannot_be_decoded_for_shrinking_becomes_a_note(store):
    data = bytearray(saved(noise(8001, 4)))
    data[100:2000] = bytes(1900)
    assert found(store, with_output([image_block(data)])) == [("image-dimensions", "error")]
    assert outputs_of(repaired(store))[0][0]["text"].startswith("[An image was removed here")


def test_the_providers_word_leads_to_the_image_that_is_damaged_inside(store):
    data, sound = bytearray(saved(noise(64, 64))), image_block(blank())
    data[100:2000] = bytes(1900)
    assert found(store, with_output([image_block(data)], [sound])) == []
    damaged, kept = outputs_of(repaired(store, error="Could not process image"))
    assert damaged[0]["type"] == "text" and kept == [sound]


def test_the_oldest_images_make_way(store):
    pictures = [image_block(blank(side, 1)) for side in range(1, 103)]
    assert found(store, with_output(pictures[:100])) == []
    assert found(store, with_output(pictures, model="claude-opus-4-7")) == []
    assert found(store, with_output(pictures)) == [("too-many-images", "error")]
    blocks = outputs_of(repaired(store))[0]
    assert [block["type"] for block in blocks[:20]] == ["text"] * 20 and blocks[20:] == pictures[20:]


def test_bedrock_counts_by_message(store):
    picture = {"image": {"format": "png", "source": {"bytes": encoded(blank())}}}
    sheets = [{"document": {"format": "txt", "name": f"page {n}", "source": {"bytes": "YQ=="}}} for n in range(6)]

    def request(blocks):
        return {"messages": [{"role": "user", "content": [{"text": "Look."}, *blocks]}]}

    assert found(store, request([picture] * 20 + sheets[:5])) == []
    assert set(found(store, request([picture] * 21 + sheets))) == {
        ("too-many-images", "warning"),
        ("document-limits", "error"),
    }
    blocks = repaired(store, strict=True)["messages"][0]["content"]
    assert (blocks.count(picture), sum("document" in block for block in blocks)) == (20, 5)


def test_bedrock_counts_documents_over_the_request(store):
    def turn(number):
        sheet = {"document": {"format": "txt", "name": f"page {number}", "source": {"bytes": "YQ=="}}}
        return [
            {"role": "user", "content": [{"text": "Look."}, sheet]},
            {"role": "assistant", "content": [{"text": "Seen."}]},
        ]

    messages = [message for number in range(8) for message in turn(number)][:-1]
    assert found(store, {"messages": messages[:9]}) == []
    assert found(store, {"messages": messages}) == [("document-limits", "error")] * 3
    assert repaired(store)["messages"][5:] == messages[5:]


@pytest.mark.parametrize(
    ("model", "format", "severity"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "pdf", None),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "docx", "error"),
        ("anthropic.claude-3-5-sonnet-20241022-v2:0", "pdf", "error"),
        ("us.amazon.nova-pro-v1:0", "docx", None),
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/abc", "pdf", "warning"),
    ],
)
def test_some_models_on_bedrock_take_large_documents(store, model, format, severity):
    data = encoded(packed_pdf(1) + b"\n" * 5 * MIB + b"%%EOF\n")
    blocks = [{"text": "Look."}, {"document": {"format": format, "name": "plan", "source": {"bytes": data}}}]
    findings = found(store, {"modelId": model, "messages": [{"role": "user", "content": blocks}]})
    assert findings == ([("document-limits", severity)] if severity else [])


@pytest.mark.parametrize(("pages", "expected"), [(150, []), (601, [("document-limits", "error")])])
def test_a_long_context_takes_600_pages(store, pages, expected):
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded(packed_pdf(pages))}
    assert found(store, with_output([{"type": "document", "source": source}], model="claude-opus-4-8")) == expected


def test_pdf_pages_add_up_over_the_request(store):
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded(packed_pdf(60))}
    document = {"type": "document", "source": source}
    assert found(store, with_output([document], [document])) == [("document-limits", "error")]
    older, newer = outputs_of(repaired(store))
    assert older[0]["type"] == "text" and newer == [document]


def test_only_the_link_that_the_error_names_goes(store):
    links = [{"type": "image", "source": {"type": "url", "url": f"https://a.invalid/{n}.png?s=1"}} for n in (1, 2)]
    assert found(store, with_output(links), error="Error while downloading https://b.invalid/x.png") == [
        ("unexplained-rejection", "note")
    ]
    blocks = outputs_of(repaired(store, error="Error while downloading https://a.invalid/2.png."))[0]
    assert blocks[0] == links[0] and blocks[1]["type"] == "text"


def responses_request(arguments="{}", output="done"):
    call = {"type": "function_call", "call_id": "call_1", "name": "write", "arguments": arguments}
    result = {"type": "function_call_output", "call_id": "call_1", "output": output}
    return {"model": "gpt-5", "input": [{"role": "user", "content": "Write it."}, call, result]}


def test_a_huge_output_keeps_its_start_and_end(store):
    assert ("string-too-long", "error") in found(store, responses_request(output="start" + "x" * 10 * MIB + "end"))
    output = repaired(store)["input"][2]["output"]
    assert output.startswith("start") and output.endswith("end") and "characters were cut here" in output
    assert len(output) <= 100_000


def test_huge_arguments_stay_an_object_with_its_keys(store):
    arguments = json.dumps({"path": "log.txt", "text": "x" * MIB})
    assert found(store, responses_request(arguments)) == [("string-too-long", "error")]
    shortened = json.loads(repaired(store)["input"][1]["arguments"])
    assert shortened["path"] == "log.txt" and "were cut here" in shortened["text"]


def test_an_estimate_only_warns_and_only_for_a_known_model(store):
    outputs = ("x" * 900_000, "y" * 30_000)
    assert found(store, with_output(*outputs, model="some-new-model")) == []
    assert found(store, with_output(*outputs, model="claude-haiku-4-5")) == [("context-overflow", "warning")]
    assert not convdoctor.repair(store).written
    largest, other = outputs_of(repaired(store, strict=True))
    assert len(largest) < 400_000 and other == outputs[1]


@pytest.mark.parametrize(
    "error",
    [
        "prompt is too long: 400000 tokens > 100000 maximum",
        "This model's maximum context length is 100000 tokens. However, your messages resulted in 400000 tokens.",
        "The input token count (400000) exceeds the maximum number of tokens allowed (100000).",
        "request (400000 tokens) exceeds the available context size (100000 tokens), try increasing it",
    ],
)
def test_the_limit_in_the_error_decides_how_much_is_cut(store, error):
    request = with_output("x" * 1_200_000, model="claude-haiku-4-5")
    assert found(store, request, error=error) == [("context-overflow", "error")]
    assert 200_000 < len(outputs_of(repaired(store, error=error))[0]) < 300_000


def test_an_estimate_yields_to_the_replies_that_came_since(store):
    assert found(store, with_output("x" * 900_000, "a", "b", "c", model="claude-haiku-4-5")) == []


def test_nothing_is_cut_where_that_would_not_cure(store):
    request = with_output("x" * 5000)
    request["messages"][0]["content"] = "A long paste. " * 80_000
    error = "prompt is too long: 280000 tokens > 200000 maximum"
    assert found(store, request, error=error) == [("context-overflow", "error")]
    assert not convdoctor.repair(store, error=error).written


def test_a_heavy_request_has_its_photos_shrunk_not_removed(store):
    photo = image_block(phone_photo(), "image/jpeg")
    assert found(store, with_output([photo] * 6)) == [("request-too-large", "warning")]
    blocks = outputs_of(repaired(store, error="Request exceeds the maximum allowed size"))[0]
    assert {block["type"] for block in blocks} == {"image"} and photo in blocks
    assert store.stat().st_size < 32 * MIB


PATCHES = "The image you provided requires 35721 patches after processing, exceeding the limit of {}. Please resize."


def for_openai(model, url, dialect="responses", **detail):
    if dialect == "chat":
        block = {"type": "image_url", "image_url": {"url": url, **detail}}
        return {"model": model, "messages": [{"role": "user", "content": [block]}]}
    block = {"type": "input_image", "image_url": url, **detail}
    return {"model": model, "input": [{"role": "user", "content": [block]}]}


def blank_url(width, height):
    return "data:image/png;base64," + encoded(blank(width, height))


@pytest.mark.parametrize("dialect", ["responses", "chat"])
@pytest.mark.parametrize(
    ("model", "size", "detail", "severity"),
    [
        ("gpt-5.6-sol", (5100, 6000), {}, "error"),
        ("gpt-5.6", (5100, 6000), {"detail": "auto"}, "error"),
        ("gpt-6-astra", (5100, 6000), {"detail": "original"}, "warning"),
        ("gpt-5.6", (4800, 6400), {"detail": "original"}, None),
        ("gpt-5.6", (5100, 6000), {"detail": "high"}, None),
        ("gpt-5.6", (5100, 6000), {"detail": "low"}, None),
        ("gpt-5.6", (131_070, 400), {}, None),
        ("gpt-5.5", (5100, 6000), {"detail": "original"}, None),
    ],
)
def test_patches_count_only_where_openai_does_not_resize(store, dialect, model, size, detail, severity):
    request = for_openai(model, blank_url(*size), dialect, **detail)
    assert found(store, request) == ([("image-dimensions", severity)] if severity else [])


@pytest.mark.parametrize(
    ("model", "size", "limit"),
    [("gpt-5.6", (5444, 6200), None), ("alias", (3001, 333), 500), ("alias", (999, 999), 500)],
)
def test_an_image_is_shrunk_just_below_the_limit_on_patches(store, model, size, limit):
    found(store, for_openai(model, blank_url(*size)))
    assert convdoctor.repair(store, error=limit and PATCHES.format(limit)).written
    image = opened(json.loads(store.read_text())["input"][0]["content"][0]["image_url"].partition(",")[2])
    assert 0.85 < -(-image.width // 32) * -(-image.height // 32) / (limit or 30_000) <= 1


@pytest.mark.parametrize("dialect", ["responses", "chat"])
def test_the_provider_is_asked_to_resize_a_linked_image_with_too_many_patches(store, dialect):
    link = "https://example.com/map.png"
    assert found(store, for_openai("gpt-5.6", link, dialect)) == []
    assert convdoctor.repair(store, error=PATCHES.format(30000)).written
    assert json.loads(store.read_text()) == for_openai("gpt-5.6", link, dialect, detail="high")
