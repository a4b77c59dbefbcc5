"""Reading headers, held to what Pillow says of the same bytes; and shrinking."""

import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from convdoctor.errors import Declined
from convdoctor.media import pixels
from convdoctor.media.encoding import Blob
from convdoctor.media.images import USEFUL_EDGE, inspect_image
from convdoctor.media.pdf import PdfFacts, inspect_pdf
from tests.helpers.pictures import blank, encoded, noise, opened, packed_pdf, pdf, saved

FORMS = {
    "png": ("PNG", "RGB", {}),
    "gif": ("GIF", "P", {}),
    "jpeg": ("JPEG", "RGB", {}),
    "progressive jpeg": ("JPEG", "RGB", {"progressive": True}),
    "jpeg with a large profile": ("JPEG", "RGB", {"icc_profile": bytes(200_000)}),
    "lossy webp": ("WEBP", "RGB", {}),
    "lossless webp": ("WEBP", "RGB", {"lossless": True}),
    "webp with alpha": ("WEBP", "RGBA", {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sound_image_is_known_without_decoding_it(form, monkeypatch):
    kind, mode, options = FORMS[form]
    monkeypatch.setattr(pixels, "is_broken", lambda data: pytest.fail("decoded"))
    facts = inspect_image(encoded(blank(301, 77, kind, mode, **options)))
    assert facts == (f"image/{kind.lower()}", 301, 77, None, "standard")


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_cut_image_is_flawed_and_one_with_data_behind_it_is_not(kind):
    data = saved(noise(64, 64), kind)
    for length in (4, 13, 30, len(data) // 2):
        assert inspect_image(encoded(data[:length])).flaw
    assert inspect_image(encoded(data + b"a motion photo's video")).flaw is None


def test_spellings_of_base64():
    data = saved(noise(9, 9)) + b"!"
    for text in (base64.encodebytes(data).decode(), base64.urlsafe_b64encode(data).decode().rstrip("=")):
        assert inspect_image(text) == ("image/png", 9, 9, None, "loose")
    assert inspect_image("iVBOR!!!").flaw == inspect_image("iVBOé").flaw == "is not valid base64"
    assert inspect_image("").flaw == "is empty"


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40), st.integers(0, 50), st.integers(0, 50))
def test_any_piece_of_a_blob(data, start, length):
    blob = Blob(encoded(data))
    assert (blob.size, blob.read(start, length)) == (len(data), data[start : start + length])


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from([b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF89a", b"RIFF\0\0\0\0WEBPVP8X"]), st.binary())
def test_a_signature_followed_by_noise_keeps_its_type_and_is_no_pdf(signature, rest):
    assert inspect_image(encoded(signature + rest)).media_type.startswith("image/")
    assert inspect_pdf(encoded(signature + rest)).flaw


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGBA", "I;16"])
def test_every_png_mode_shrinks(mode):
    media_type, text = pixels.shrunk(encoded(blank(3136, 20, mode=mode)), USEFUL_EDGE)
    assert (media_type, opened(text).size) == ("image/png", (1568, 10))


@pytest.mark.parametrize(("size", "smaller"), [((9000, 1), (USEFUL_EDGE, 1)), ((1, 9000), (1, USEFUL_EDGE))])
def test_a_thin_image_keeps_at_least_one_pixel(size, smaller):
    _, text = pixels.shrunk(encoded(blank(*size)), USEFUL_EDGE)
    assert opened(text).size == smaller


def test_transparency_becomes_white_where_only_jpeg_fits():
    image = noise(600, 600).convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 100, 100))
    media_type, text = pixels.shrunk(encoded(saved(image)), USEFUL_EDGE, max_length=400_000)
    assert media_type == "image/jpeg" and len(text) <= 400_000
    assert min(opened(text).getpixel((20, 20))) > 245


def test_nothing_over_the_pixel_limit_is_decoded(monkeypatch):
    monkeypatch.setattr(pixels, "MAX_PIXELS", 10_000)
    data = blank(101, 100)
    monkeypatch.setattr(Image.Image, "load", lambda image: pytest.fail("decoded"))
    with pytest.raises(Declined, match="10,000 pixels"):
        pixels.shrunk(encoded(data), USEFUL_EDGE)
    assert not pixels.is_broken(data)


def test_pdf_pages_and_flaws():
    assert inspect_pdf(encoded(pdf(3))) == PdfFacts(pages=3, flaw=None, encrypted=False)
    assert inspect_pdf(encoded(packed_pdf(120))).pages == 120
    assert inspect_pdf(encoded(pdf(3).split(b"xref")[0])).flaw == "is cut off"
    assert inspect_pdf(encoded(b"%PDF-1.7\n%%EOF")).flaw == "has a header but no content"
