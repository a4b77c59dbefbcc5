"""A request is healed anew on every turn, so a cure must not change as the history grows or is trimmed."""

import json
import re

import pytest

import convdoctor
from convdoctor.media import pixels
from tests.helpers import judge
from tests.helpers.pictures import blank, encoded, image_block, noise, outputs_of, packed_pdf, saved, with_output


@pytest.fixture
def healed(tmp_path):
    def heal(request, **options):
        store = tmp_path / "request.json"
        store.write_text(json.dumps(request))
        assert convdoctor.repair(store, **options).written
        return json.loads(store.read_text())

    return heal


def pdf_block(pages):
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded(packed_pdf(pages))}
    return {"type": "document", "source": source}


def turns(blocks):
    return with_output(*([block] for block in blocks))


def notes_in(request):
    return [index for index, (block,) in enumerate(outputs_of(request)) if block["type"] == "text"]


@pytest.mark.parametrize(("count", "evicted"), [(101, 20), (102, 20), (120, 20), (121, 40)])
def test_images_are_evicted_in_batches(healed, count, evicted):
    request = healed(turns([image_block(blank())] * count))
    assert notes_in(request) == list(range(evicted))
    assert judge.objections(request) == []


@pytest.mark.parametrize(("count", "evicted"), [(11, 2), (12, 2), (13, 4)])
def test_a_limit_that_an_error_quotes_has_batches_too(healed, count, evicted):
    request = healed(turns([image_block(blank())] * count), error="At most 10 image(s) may be provided")
    assert notes_in(request) == list(range(evicted))


def test_a_batch_spares_a_few_documents_and_the_newest_image(healed):
    image, document = image_block(blank()), pdf_block(1)
    assert notes_in(healed(turns([document, *[image] * 100]))) == list(range(1, 21))
    assert notes_in(healed(turns([*[document] * 100, image]))) == list(range(20))


@pytest.mark.parametrize(
    ("pages", "evicted"),
    [
        ([5] * 21, [0, 1, 2, 3]),
        ([5] * 24, [0, 1, 2, 3]),
        ([5] * 21 + [150], [0, 1, 2, 3, 21]),
        ([5] * 25, list(range(8))),
        ([5, 97], [0]),
    ],
)
def test_short_pdfs_are_evicted_in_batches_and_a_long_one_only_if_it_must(healed, pages, evicted):
    assert notes_in(healed(turns(map(pdf_block, pages)))) == evicted


def test_a_request_with_too_many_bytes_changes_once_a_batch(healed):
    images = [image_block(saved(noise(50, 50)) + bytes(100 * turn)) for turn in range(80)]  # the newest is the largest
    error = "Request exceeds the maximum size: the limit is 1000000 bytes"
    cures = []
    for count in range(70, 80):
        request = healed(turns(images[:count]), error=error)
        assert len(json.dumps(request)) < 1_000_000
        cures.append(tuple(notes_in(request)))
    assert 1 < len(set(cures)) <= 3


def calls_with_id(call_id, count):
    request = with_output(*(f"output {number}" for number in range(count)))
    return json.loads(re.sub(r"toolu_(\d+)", call_id, json.dumps(request)))


def ids_in(request):
    return [message["content"][0]["id"] for message in request["messages"][1::2]]


@pytest.mark.parametrize("call_id", [r"look:\1", "look:0"])
def test_a_new_id_outlasts_growth_and_trimming(healed, call_id):
    short, long, trimmed = calls_with_id(call_id, 3), calls_with_id(call_id, 6), calls_with_id(call_id, 6)
    del trimmed["messages"][1:5]
    ids = ids_in(healed(long))
    assert len(set(ids)) == 6 and all(map(str.isalnum, ids))
    assert (ids_in(healed(short)), ids_in(healed(trimmed))) == (ids[:3], ids[2:])


def test_equal_calls_get_different_ids_that_outlast_growth(healed):
    def looping(count):
        request = calls_with_id("look:0", 1)
        request["messages"][1:] *= count
        return request

    ids = ids_in(healed(looping(40)))
    assert len(set(ids)) == 40 and ids_in(healed(looping(11))) == ids[:11]


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_an_image_shrinks_to_the_same_bytes_and_is_decoded_once(kind, monkeypatch):
    original = encoded(saved(noise(300, 200), kind))
    first = pixels.shrunk(original, 100)
    pixels._cache.clear()
    assert pixels.shrunk(original, 100) == first != pixels.shrunk(original, 90)
    monkeypatch.setattr(pixels, "_decoded", lambda *_: pytest.fail("decoded again"))
    assert pixels.shrunk(original, 100) == first


def test_the_shrunk_images_that_are_kept_are_bounded(monkeypatch):
    monkeypatch.setattr(pixels, "_CACHE_CHARACTERS", 100_000)
    for width in range(200, 210):
        pixels.shrunk(encoded(saved(noise(width, 200))), 100)
    assert 0 < sum(len(text) for _, text in pixels._cache.values()) <= 100_000
