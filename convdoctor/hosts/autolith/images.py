"""Records that name image files instead of holding wire JSON."""

from __future__ import annotations

import base64
import os
from pathlib import Path

from convdoctor.hosts.autolith.records import Parsed
from convdoctor.model.records import Json
from convdoctor.stores.inputs import depends_on
from convdoctor.syntax import sexp


def has_images(record: Parsed) -> bool:
    return bool(record.items("IMAGES") or record.items("CONTENT-BLOCKS"))


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}


class ImageItem:
    """This builds the item that the host would send. An image that is not in `folder` becomes a line of text."""

    def __init__(self, record: Parsed, folder: Path | None) -> None:
        self.folder = folder
        self.missing: list[str] = []
        images = record.items("IMAGES")
        self.value: Json
        if record.kind == "MESSAGE":
            blocks = [block for number, image in enumerate(images, 1) for block in self._image_in_tags(image, number)]
            said = [_text(text)] if (text := record.text("CONTENT")) else []
            self.value = {"type": "message", "role": "user", "content": blocks + said}
            return
        said = [_text(text)] if images and (text := record.text("OUTPUT")) else []
        output = [*said, *map(self._image, images), *map(self._block, record.items("CONTENT-BLOCKS"))]
        self.value = {"type": "function_call_output", "call_id": record.text("CALL-ID"), "output": output}

    def _image_in_tags(self, descriptor: sexp.Node, number: int) -> list[Json]:
        source = sexp.text_of(sexp.properties(sexp.items_of(descriptor)).get("SOURCE"))
        return [_text(f'<image name=[Image #{number}] path="{source}">'), self._image(descriptor), _text("</image>")]

    def _block(self, block: sexp.Node) -> Json:
        fields = sexp.properties(sexp.items_of(block))
        text = sexp.text_of(fields.get("TEXT"))
        return self._image(fields.get("IMAGE")) if text is None else _text(text)

    def _image(self, descriptor: sexp.Node | None) -> Json:
        fields = sexp.properties(sexp.items_of(descriptor))
        name = sexp.text_of(fields.get("ARTIFACT")) or ""
        media_type = sexp.text_of(fields.get("MIME"))
        if self.folder:
            depends_on(self.folder / name)
        # A stored name must not lead out of the folder.
        if not self.folder or name != os.path.basename(name) or not os.path.isfile(self.folder / name):
            self.missing.append(name)
            return _text(f"[The image {name} is missing.]")
        data = base64.b64encode((self.folder / name).read_bytes()).decode()
        return {"type": "input_image", "image_url": f"data:{media_type};base64,{data}", "detail": "high"}
