"""Turning stored messages into Chat Completions messages, as a layout describes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from convdoctor.dialects.histories import ROLES
from convdoctor.hostkit.column_guessing import role_of
from convdoctor.layouts.coverage import coverage_of, keys_of_a_call
from convdoctor.layouts.model import Layout
from convdoctor.layouts.pieces import SAYS_NOTHING, pieces_of
from convdoctor.layouts.stored import EveryKey, MadeOfPieces, Piece, Projected, Source, StoredMessage
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig


class Projector:
    """Reads the records of one layout. It holds no content."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.message = layout.message
        self.coverage = coverage_of(layout.message)
        self.call_keys = keys_of_a_call(layout.message)
        self._has_pieces = layout.message.has_pieces
        self._as_sent = {key: path.location or () for key, path in layout.message.as_sent.items()}
        self._optional = [(key, at) for key, at in self._as_sent.items() if key != "content"]
        if layout.message.json:
            self._as_sent = EveryKey(layout.message.json.location or ())
        self._roles: dict[Any, str] = {}

    def stored_messages(self, sources: Iterable[Source]) -> list[StoredMessage]:
        each, as_sent = self.message.each, self._as_sent
        if each is None:
            return [StoredMessage(source, source.path, source.value, as_sent) for source in sources]
        return [
            StoredMessage(source, path, value, as_sent)
            for source in sources
            for path, value in each.matches(source.value, source.path)
        ]

    def role_meant(self, stored: Json) -> str:
        """Translate a stored role. One that is not known stays as it is, in lower case."""
        name = stored if type(stored) is str else str(stored)
        if name not in self._roles:
            self._roles[name] = self.layout.roles.get(name) or role_of(name)
        return self._roles[name]

    def _role_of(self, stored: StoredMessage) -> str:
        field = self.message.role
        assert field is not None
        if field.always:
            return self.role_meant(field.always)
        stored.role = stored.first(field)
        name = stored.role[1] if stored.role else None
        return (type(name) is str and self._roles.get(name)) or self.role_meant(name)

    def projected(
        self,
        stored_messages: Iterable[StoredMessage],
        content_of: Callable[[Json, str], Json] | None = None,
        sends_thinking: bool = False,
    ) -> list[Projected]:
        """Return the messages that are sent. `content_of` decodes a stored `content`, given its role."""
        if self.message.json:
            return self._whole_messages(stored_messages, self.message.json.location or ())
        messages: list[Projected] = []
        content_at = self._as_sent.get("content")
        for stored in stored_messages:
            role = self._role_of(stored)
            if role == "skip":
                continue
            content = None if content_at is None else dig(stored.value, content_at)
            value = {"role": role, "content": content_of(content, role) if content_of else content}
            for key, at in self._optional:
                found = dig(stored.value, at)
                if found not in SAYS_NOTHING:
                    _add_key(value, key, found)
            if self._has_pieces:
                messages += self._from_pieces(stored, value, sends_thinking)
            else:
                messages.append(Projected(value, stored))
        return messages

    def _whole_messages(self, stored_messages: Iterable[StoredMessage], at: JsonPath) -> list[Projected]:
        """A record that has nothing where its message would be is not sent."""
        key = at[0] if len(at) == 1 else None  # Usually it is a whole cell, which is found faster without `dig`.
        return [
            Projected(value, stored)
            for stored in stored_messages
            if (key and type(stored.value) is dict and (value := stored.value.get(key)))
            or (value := dig(stored.value, at)) not in (None, [])
        ]

    def _from_pieces(self, stored: StoredMessage, value: dict[str, Json], sends_thinking: bool) -> list[MadeOfPieces]:
        """Split the pieces into messages. A result is a message of its own, and ends the turn of its call."""
        pieces = pieces_of(self.message, stored, value["role"], is_result="tool_call_id" in value)
        only_kind = pieces[0].kind if len(pieces) == 1 else None  # Most messages are one text or one call.
        if only_kind == "text":
            value["content"] = text_in(pieces[0])
            return [MadeOfPieces(value, stored, pieces, [])]
        if only_kind == "call":
            return [self._said(stored, value, pieces)]
        if self.message.reasoning and not sends_thinking:
            pieces = [piece for piece in pieces if piece.kind != "reasoning"]
        messages: list[MadeOfPieces] = []
        for turn in _turns(pieces):
            messages += self._of_turn(stored, {"role": value["role"]} if messages else dict(value), turn)
        if not messages or (messages[0].result and value["role"] != "tool" and _says_more(value)):
            messages.insert(0, self._said(stored, value, []))
        stored.count = len(messages)
        for number, message in enumerate(messages):
            message.number = number
        return messages

    def _of_turn(self, stored: StoredMessage, value: dict[str, Json], turn: list[Piece]) -> list[MadeOfPieces]:
        if turn[0].kind == "user_text":
            return [self._said(stored, {"role": "user"}, [Piece("text", turn[0].at, turn[0].found)])]
        said = [piece for piece in turn if piece.kind != "result"]
        results = [_result(stored, piece) for piece in turn if piece.kind == "result"]
        return [self._said(stored, value, said), *results] if said else results

    def _said(self, stored: StoredMessage, value: dict[str, Json], pieces: list[Piece]) -> MadeOfPieces:
        blocks: list[Piece] = []
        calls: list[Piece] = []
        for piece in pieces:
            (calls if piece.kind == "call" else blocks).append(piece)
        message = MadeOfPieces(value, stored, blocks, calls)
        if calls:
            value["tool_calls"] = list(map(_call, calls))
            value["role"] = "assistant"
        if "content" not in self._as_sent:
            value["content"] = _content(blocks) if blocks or "tool_calls" not in value else None
            if calls and self.message.text_beside_calls and value["content"] == "":
                value["content"] = list(map(block_of, blocks))  # That place is null if no text is sent.
        return message


def _add_key(value: dict[str, Json], key: str, found: Json) -> None:
    if key == "tool_calls":
        if not found:
            return
        found = [found] if type(found) is dict else found
    elif (key == "name" and value["role"] != "tool") or (key == "tool_call_id" and value["role"] == "assistant"):
        return
    value[key] = found.decode("utf-8", "surrogateescape") if type(found) is bytes else found
    if value["role"] not in ROLES and "call" not in value["role"] and key in ("tool_calls", "tool_call_id"):
        value["role"] = "assistant" if key == "tool_calls" else "tool"


def _says_more(value: dict[str, Json]) -> bool:
    return "tool_calls" in value or (value["role"] == "assistant" and bool(value["content"]))


def _turns(pieces: list[Piece]) -> Iterator[list[Piece]]:
    turn: list[Piece] = []
    has_result = False
    for piece in pieces:
        is_parallel = piece.kind == "result" or (piece.kind == "call" and turn and turn[0].kind != "result")
        stands_alone = piece.kind == "user_text" or (turn and turn[0].kind == "user_text")
        if turn and (piece.kind == "break" or stands_alone or (has_result and not is_parallel)):
            yield turn
            turn = []
            has_result = False
        if piece.kind != "break":
            turn.append(piece)
            has_result = has_result or piece.kind == "result"
    if turn:
        yield turn


def text_in(piece: Piece) -> str:
    value = piece.found["text"][1]
    return value if type(value) is str else to_text(value)


def _content(blocks: list[Piece]) -> Json:
    if len(blocks) == 1 and blocks[0].kind == "text":
        return text_in(blocks[0])
    return list(map(block_of, blocks)) or ""


def block_of(piece: Piece) -> dict[str, Json]:
    if piece.kind == "text":
        return {"type": "text", "text": text_in(piece)}
    if piece.kind == "reasoning" and piece.value("text") is None and piece.value("signature"):
        return {"type": "redacted_thinking", "data": piece.value("signature")}
    if piece.kind == "reasoning":
        return {"type": "thinking", "thinking": piece.value("text") or "", "signature": piece.value("signature")}
    if "unchecked" in piece.found:
        return {"type": "text", "text": "[Content that convdoctor does not check]"}
    media_type = str(piece.value("media_type") or "")
    url = piece.value("url") or piece.value("data")
    if not piece.value("url") and not url.startswith(("data:", "http:", "https:")):
        url = f"data:{media_type or _image_type(url)};base64,{url}"
    is_image = url.startswith("data:image/") or (not url.startswith("data:") and media_type[:5] in ("", "image"))
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": piece.value("name") or "document", "file_data": url}}


def _image_type(data: str) -> str:
    """A program that stores no media type finds it from the first bytes, which are given here in base64."""
    starts = {"/9j/": "image/jpeg", "R0lG": "image/gif", "UklG": "image/webp", "JVBE": "application/pdf"}
    return starts.get(data[:4], "image/png")


def _call(piece: Piece) -> dict[str, Json]:
    arguments = piece.value("arguments")
    if type(arguments) is not str:
        arguments = to_text({} if arguments is None else arguments)
    return {
        "id": piece.value("id"),
        "type": "function",
        "function": {"name": piece.value("name"), "arguments": arguments},
    }


def _result(stored: StoredMessage, piece: Piece) -> MadeOfPieces:
    value = {"role": "tool", "tool_call_id": piece.value("id"), "content": _content(piece.texts)}
    return MadeOfPieces(value, stored, piece.texts, [], piece)
