"""Images, PDFs and requests that are too bulky to keep as fixtures."""

import base64
import io
import random
import zlib

from PIL import Image


def encoded(data):
    return base64.b64encode(data).decode()


def saved(image, kind="PNG", **options):
    output = io.BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()


def blank(width=8, height=8, kind="PNG", mode="1", **options):
    return saved(Image.new(mode, (width, height)), kind, **options)


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(1).randbytes(width * height * 3))


def phone_photo():
    """About 5 MB, stored on its side as phones do. Upright it is a portrait with a red top."""
    image = noise(3000, 2000)
    image.paste("red", (0, 0, 300, 2000))
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image, "JPEG", quality=90, exif=exif)


def opened(text):
    return Image.open(io.BytesIO(base64.b64decode(text, validate=True)))


def pdf(pages):
    sheets = [Image.new("1", (8, 8)) for _ in range(pages)]
    return saved(sheets[0], "PDF", save_all=True, append_images=sheets[1:])


def packed_pdf(pages):
    """The page tree lies in a compressed object stream, as most modern writers put it."""
    stream = zlib.compress(b"2 0 <</Count %d/Kids[3 0 R]/Type/Pages>>" % pages)
    return b"%PDF-1.5\n1 0 obj<</Type/ObjStm/Filter/FlateDecode>>stream\n" + stream + b"\nendstream endobj\n%%EOF"


def image_block(data, media_type="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": encoded(data)}}


def with_output(*outputs, model="claude-sonnet-4-5"):
    """An Anthropic request in which a tool returned each of `outputs`."""
    messages = [{"role": "user", "content": "Look at the pier."}]
    for number, output in enumerate(outputs):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "look", "input": {"step": number}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return {"model": model, "messages": messages}


def outputs_of(request):
    return [message["content"][0]["content"] for message in request["messages"][2::2]]
