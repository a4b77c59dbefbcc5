"""Taking the changes inside one projected message back to the values that it was made of."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.errors import Declined
from convdoctor.layouts.building import Builder, only_text
from convdoctor.layouts.copying import CALL_FIELDS, Copies, in_stored_form
from convdoctor.layouts.edits import Edits
from convdoctor.layouts.model import Field, MessageLayout
from convdoctor.layouts.projecting import block_of
from convdoctor.layouts.stored import EveryKey, Piece, Projected
from convdoctor.model.changes import ChangeTree, Moved, resolve
from convdoctor.model.records import Json, JsonPath, dig


class Rewriter:
    def __init__(self, layout: MessageLayout, builder: Builder, message: Projected, edits: Edits) -> None:
        self._layout = layout
        self._builder = builder
        self._message = message
        self._stored = message.stored
        self._edits = edits
        self._copies = Copies(layout, builder, message, edits)
        self._freed: JsonPath = ()
        """Where a piece was removed, so that the text which replaces it can go there."""

    def apply(self, tree: ChangeTree) -> None:
        if self._layout.json:
            self._change_whole_message(tree)
            return
        old, new = self._message.value, tree.apply(self._message.value)
        if self._layout.has_pieces and new.get("role") != old["role"]:
            self._replace_with(new)
            return
        if self._layout.text_beside_calls and self._message.calls:
            self._change_message_with_calls(new, None if tree.replaced else tree.below.get("tool_calls"))
            return
        changed = [key for key in {**old, **new} if old.get(key) != new.get(key) or (key in old) != (key in new)]
        # The calls go first, since the text that stands for one takes its place.
        for key in sorted(changed, key=lambda key: key != "tool_calls"):
            node = None if tree.replaced else tree.below.get(key)
            self._change(key, new.get(key), node)

    def _change_message_with_calls(self, new: dict[str, Json], calls_node: ChangeTree | None) -> None:
        """Write the text beside the calls. If none is left, the text takes their place."""
        old, at = self._message.value, self._stored.path
        if new.get("tool_calls") != old["tool_calls"]:
            self._change("tool_calls", new.get("tool_calls"), calls_node)
        if new.get("tool_calls") and new.get("content") == old["content"]:
            return
        for piece in self._message.blocks:
            self._edits.put(piece.at, None)
        field = self._layout.text_beside_calls if new.get("tool_calls") else self._layout.text
        if field is None or field.location is None:
            raise Declined("the layout's path for text does not say where a new one goes")
        text = only_text(new.get("content"))
        self._edits.put((*at, *field.location), (text or None) if new.get("tool_calls") else text)

    def _change_whole_message(self, tree: ChangeTree) -> None:
        at = self._message.stored_path(())
        if tree.replaced:
            self._edits.replace(at, _as_stored(tree.value))
        else:
            self._graft(at, tree)
        role = dig(tree.apply(self._message.value), ("role",))
        if self._layout.role and role != dig(self._message.value, ("role",)):  # The store repeats it beside the JSON.
            self._builder.set_role(self._edits, self._stored.path, role)

    def _change(self, key: str, value: Json, node: ChangeTree | None) -> None:
        message = self._message
        if key == "role":
            self._builder.set_role(self._edits, self._stored.path, value)
        elif key == "tool_call_id" and message.result:
            self._set(message.result, "id", value)
        elif key == "tool_calls" and self._layout.calls:
            self._change_calls(value, node)
        elif key == "content" and (self._layout.text or message.blocks):
            self._change_blocks(value)
            self._copies.follow_text(value)
        elif key in self._stored.as_sent:
            self._change_as_sent((*self._stored.path, *self._stored.as_sent[key]), value, node, key)
        else:
            raise Declined(f"the layout has no place for {key}")
        if key == "tool_calls":
            self._copies.follow_calls(_outcomes(message.value.get(key) or (), value, node))
        else:
            self._copies.follow(key, value)

    def _change_as_sent(self, at: JsonPath, value: Json, node: ChangeTree | None, key: str) -> None:
        if node and node.below and key == "tool_calls" and isinstance(dig(self._edits.record.value, at), dict):
            node = node.below[0] if not node.added else None  # It is a single call, stored without a list.
        if node is None or node.cut or node.replaced:
            if value is None and (node is None or node.cut):
                self._edits.cut(at)
            else:
                self._edits.put(at, value)
        else:
            self._graft(at, node)

    def _graft(self, at: JsonPath, node: ChangeTree) -> None:
        """Make the same changes at a stored value as inside the message, so that all else there keeps its bytes."""
        for index, items in node.added.items():
            for item in items:
                self._edits.insert(at, index, _as_stored(item))
        for step, below in node.below.items():
            if below.cut:
                self._edits.cut((*at, step))
            elif below.replaced:
                self._edits.replace((*at, step), _as_stored(below.value))
            else:
                self._graft((*at, step), below)

    def _change_calls(self, calls: Json, node: ChangeTree | None) -> None:
        pieces = self._message.calls
        if calls and (node is None or node.replaced or node.added):
            raise Declined("the layout cannot store a call in another place")
        for index, piece in enumerate(pieces):
            own = node.below.get(index) if node and calls else None
            if not calls or (own and own.cut):
                self.remove(piece)
                if piece.at == self._stored.path and self._stored.role:  # Its role may have said that it is a call.
                    self._builder.set_role(self._edits, piece.at, "assistant")
            elif own:
                old = self._message.value["tool_calls"][index]
                new = own.apply(old)
                if new.keys() != old.keys():
                    raise Declined("the layout has no place for another key of a call")
                for name, path in CALL_FIELDS.items():
                    if dig(new, path) != dig(old, path):
                        self._set(piece, name, dig(new, path))

    def _set(self, piece: Piece, name: str, value: Json) -> None:
        items = self._layout.calls if piece.kind == "call" or not self._layout.results else self._layout.results
        field = items.fields[name] if items else Field()
        if name in piece.found and not field.always:
            at = piece.found[name][0]
        elif field.location is not None:
            at = (*piece.at, *field.location)
        else:
            raise Declined(f"the layout has no place for the {name} of this {piece.kind}")
        self._edits.put(at, in_stored_form(piece.value(name), name, value))

    def _change_blocks(self, content: Json) -> None:
        """Keep the blocks that are the same, rewrite the other texts in order, and then add or remove what is left."""
        wanted = content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []
        old = list(self._message.blocks)
        new = []
        for block in wanted:
            if same := next((piece for piece in old if block_of(piece) == block), None):
                old.remove(same)
            else:
                new.append(block)
        for block in list(new):
            kind = {"text": "text", "thinking": "reasoning"}.get(str(block.get("type")), "attachment")
            if piece := next((piece for piece in old if piece.kind == kind), None):
                self._rewrite(piece, block)
                old.remove(piece)
                new.remove(block)
        for piece in old:
            if piece.kind == "attachment" and block_of(piece)["type"] == "text":
                raise Declined("this would replace content that was not checked with the note that stands for it")
            self.remove(piece)
        if any(block.get("type") != "text" for block in new):
            raise Declined("the layout can add only text to a message")
        if new:
            self._add_text("\n\n".join(block["text"] for block in new))

    def _rewrite(self, piece: Piece, block: dict[str, Json]) -> None:
        if piece.kind == "text":
            self._edits.put(piece.at, block["text"])
            return
        url = dig(block, ("image_url", "url")) or dig(block, ("file", "file_data"))
        if piece.kind != "attachment" or not str(url).startswith("data:"):
            raise Declined(f"the layout cannot change this {piece.kind}")
        name = "url" if piece.value("url") else "data"
        header, _, data = url.partition(",")
        self._edits.put(piece.found[name][0], url if piece.value(name).startswith("data:") else data)
        if "media_type" in piece.found and piece.found["media_type"][0] != piece.at:
            self._edits.put(piece.found["media_type"][0], header[5:].partition(";")[0])

    def _add_text(self, text: str) -> None:
        result = self._message.result
        items = (self._layout.results or self._layout.calls) if result else None
        field = items.fields.get("text") or items.fields["result"] if items else self._layout.text
        assert field is not None
        try:
            self._builder.add_text(self._edits, result.at if result else self._stored.path, field, text, self._freed)
        except Declined:
            texts = [piece for piece in self._message.blocks if piece.kind == "text"]
            if not texts:
                raise
            self._edits.put(texts[-1].at, f"{self._edits.planned(texts[-1].at)}\n\n{text}")

    def remove(self, piece: Piece) -> None:
        """Remove a piece with the list item that holds it. If it is in no list, remove only its values."""
        start = len(self._stored.path)
        if piece.kind == "text" and self._message.result:
            start = len(self._message.result.at)
        indexes = [position for position in range(start, len(piece.at)) if isinstance(piece.at[position], int)]
        self._freed = self._freed or piece.at
        if indexes:
            self._edits.cut(piece.at[: indexes[-1] + 1])
        elif piece.kind == "text":
            self._edits.put(piece.at, "")
        elif piece.at != self._stored.path:
            self._edits.cut(piece.at)
        else:
            for at, _ in piece.found.values():
                if at != piece.at:
                    self._edits.cut(at)

    def remove_all(self) -> None:
        """Remove what the message is made of, from a stored message that stays."""
        message = self._message
        if message.result and not self._layout.results:
            raise Declined("the store keeps this result inside its call")
        for piece in message.pieces:
            self.remove(piece)
        if not message.number:  # The keys that are stored as they are sent belong to the first message.
            for key in self._stored.as_sent.keys() & message.value.keys():
                self._edits.cut((*self._stored.path, *self._stored.as_sent[key]))
        self.remove_copies()

    def remove_copies(self) -> None:
        if self._layout.copies:
            self._copies.follow_calls([None] * len(self._message.value.get("tool_calls") or ()))

    def _replace_with(self, new: dict[str, Json]) -> None:
        if self._stored.count > 1:
            raise Declined("the store keeps this in one record with other messages, so it cannot get another role")
        self.remove_all()
        self._builder.fill(self._edits, self._stored.path, new)
        self._builder.add_missing_keys(self._edits, self._stored.path)


def _outcomes(old: Sequence[Json], new: Json, node: ChangeTree | None) -> list[Json]:
    """Return what has become of each old call, or None if it was removed."""
    if new and node and not node.replaced:
        nodes = [node.below.get(index) for index in range(len(old))]
        return [call if not own else None if own.cut else own.apply(call) for call, own in zip(old, nodes, strict=True)]
    if len(old) == len(new or ()):
        return list(new or ())
    by_id = {str(dig(call, ("id",))): call for call in new or ()}
    return [by_id.get(str(dig(call, ("id",)))) for call in old]


def _as_stored(value: Json) -> Json:
    """Point what is moved at the store's own record, where it is stored as it is sent, so that it keeps its bytes."""
    if isinstance(value, Moved):
        record = value.record
        if isinstance(record, Projected) and isinstance(record.stored.as_sent, EveryKey):
            return Moved(record.stored.source.record, record.stored_path(value.path))
        return resolve(value)
    if type(value) is dict:
        return {key: _as_stored(item) for key, item in value.items()}
    return list(map(_as_stored, value)) if type(value) is list else value
