"""Turning stored messages into Chat Completions messages, as a layout describes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from convdoctor.dialects.histories import ROLES
from convdoctor.hostkit.column_guessing import role_of
from convdoctor.layouts.coverage import coverage_of
from convdoctor.layouts.model import Field, Items, Layout
from convdoctor.layouts.paths import Match
from convdoctor.layouts.stored import EveryKey, Piece, PieceKind, Projected, Source, StoredMessage
from convdoctor.model.numbers import to_text
from convdoctor.model.records import Json, JsonPath, dig

_KIND_ORDER: tuple[PieceKind, ...] = ("result", "reasoning", "text", "attachment", "call")
_SAYS_NOTHING = (None, "")


class Projector:
    """Reads the records of one layout. It holds no content."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.message = layout.message
        self.coverage = coverage_of(layout.message)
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
        return self.role_meant(stored.role[1] if stored.role else None)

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
                if found not in _SAYS_NOTHING:
                    _add_key(value, key, found)
            if self._has_pieces:
                messages += self._from_pieces(stored, value, sends_thinking)
            else:
                messages.append(Projected(value, stored))
        return messages

    def _whole_messages(self, stored_messages: Iterable[StoredMessage], at: JsonPath) -> list[Projected]:
        """A record that has nothing where its message would be is not sent."""
        return [
            Projected(value, stored)
            for stored in stored_messages
            if (value := dig(stored.value, at)) or value not in (None, [])
        ]

    def _from_pieces(self, stored: StoredMessage, value: dict[str, Json], sends_thinking: bool) -> list[Projected]:
        """Split the pieces into messages. A result is a message of its own, and ends the turn of its call."""
        messages: list[Projected] = []
        pieces = self._pieces(stored, value["role"], is_result="tool_call_id" in value)
        if len(pieces) == 1 and pieces[0].kind in ("text", "call"):  # Most messages are this simple.
            return [self._said(stored, value, pieces)]
        if self.message.reasoning and not sends_thinking:
            pieces = [piece for piece in pieces if piece.kind != "reasoning"]
        for turn in _turns(pieces):
            said = [piece for piece in turn if piece.kind != "result"]
            if said:
                messages.append(self._said(stored, dict(value) if not messages else {"role": value["role"]}, said))
            messages += [_result(stored, piece) for piece in turn if piece.kind == "result"]
        if not messages or (messages[0].result and value["role"] != "tool" and _says_more(value)):
            messages.insert(0, self._said(stored, value, []))
        stored.count = len(messages)
        for number, message in enumerate(messages):
            message.number = number
        return messages

    def _pieces(self, stored: StoredMessage, role: str, is_result: bool) -> list[Piece]:
        message = self.message
        calls = items_in(stored, message.calls, "call") if message.calls else []
        if role == "tool":  # Calls and results may be records with the same columns, which only the role tells apart.
            calls = [call for call in calls if call.at != stored.path]
        text = (calls and message.text_beside_calls) or message.text
        pieces = _texts(stored.matches(text), any_value=is_result) if text else []
        if message.attachments:
            pieces += [each for each in items_in(stored, message.attachments, "attachment") if _has_media(each)]
        if message.unchecked:
            read = {piece.at for piece in pieces}
            others = (match for match in stored.matches(message.unchecked) if match[1] and match[0] not in read)
            pieces += [Piece("attachment", match[0], {"unchecked": match}) for match in others]
        if is_result and len(pieces) > 1:  # One path may find a list, and others its blocks.
            holders = {piece.at[:length] for piece in pieces for length in range(len(piece.at))}
            pieces = [piece for piece in pieces if piece.at not in holders]
        if message.reasoning:
            pieces += items_in(stored, message.reasoning, "reasoning")
        if message.calls:
            for call in calls:
                pieces += _with_its_result(stored, call, message.calls)
        if message.results:
            results = items_in(stored, message.results, "result")
            if role == "assistant":
                results = [result for result in results if result.at != stored.path]
            for result in results:
                item = dig(stored.source.record.value, result.at)
                result.texts = _texts(message.results.fields["text"].matches(item, result.at), any_value=True)
                result.texts += [each for each in pieces if each.kind == "attachment" and _is_inside(each, result)]
            outputs = {text.at for result in results for text in result.texts}
            pieces = [piece for piece in pieces if piece.at not in outputs] + results
        if message.breaks:
            pieces += [Piece("break", at) for at, _ in stored.matches(message.breaks)]
        return _in_stored_order(pieces, len(stored.path)) if len(pieces) > 1 else pieces

    def _said(self, stored: StoredMessage, value: dict[str, Json], pieces: list[Piece]) -> Projected:
        message = Projected(value, stored)
        message.blocks = []
        message.calls = []
        for piece in pieces:
            (message.calls if piece.kind == "call" else message.blocks).append(piece)
        if message.calls:
            value["tool_calls"] = list(map(_call, message.calls))
            value["role"] = "assistant"
        if "content" not in self._as_sent:
            value["content"] = _content(message.blocks) if message.blocks or "tool_calls" not in value else None
            if message.calls and self.message.text_beside_calls and value["content"] == "":
                value["content"] = list(map(block_of, message.blocks))  # That place is null if no text is sent.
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


def items_in(stored: StoredMessage, items: Items, kind: PieceKind) -> list[Piece]:
    pieces = []
    for at, item in stored.matches(items.each):
        found = {name: match for name, field in items.fields.items() if (match := _value_of(field, item, at))}
        # Where the message itself is the item, most messages are none.
        if item is not None and (at != stored.path or _is_item(found)):
            pieces.append(Piece(kind, at, found))
    return pieces


def _is_item(found: dict[str, Match]) -> bool:
    names = ("id", "url", "data", "signature")
    return any(name in found and found[name][1] not in _SAYS_NOTHING for name in names)


def _value_of(field: Field, item: Json, at: JsonPath) -> Match | None:
    return (at, field.always) if field.always else field.first(item, at)


def _texts(matches: list[Match], any_value: bool) -> list[Piece]:
    """A tool's output can be any JSON. Elsewhere a value that is no string is not text, and is left to other paths."""
    return [
        Piece("text", at, {"text": (at, value)})
        for at, value in matches
        if type(value) is str or (any_value and value is not None)
    ]


def _is_inside(piece: Piece, holder: Piece) -> bool:
    return piece.at[: len(holder.at)] == holder.at


def _has_media(attachment: Piece) -> bool:
    return isinstance(attachment.value("url") or attachment.value("data"), str)


def _with_its_result(stored: StoredMessage, call: Piece, calls: Items) -> list[Piece]:
    if "result" not in calls.fields:
        return [call]
    item = dig(stored.source.record.value, call.at)
    texts = _texts(calls.fields["result"].matches(item, call.at), any_value=True)
    identity = {"id": call.found["id"]} if "id" in call.found else {}
    return [call, Piece("result", call.at, identity, texts)] if texts else [call]


def _in_stored_order(pieces: list[Piece], depth: int) -> list[Piece]:
    """Keep the order of pieces that are items of one list. Otherwise put them in the usual order of their kinds."""
    places = [_place_in_list(piece.at, depth) for piece in pieces]
    lists = {place[0] if place else None for place in places}
    if len(lists) == 1 and None not in lists:
        return [piece for _, piece in sorted(zip(places, pieces, strict=True), key=lambda pair: pair[0] or ())]
    own_ids = [piece.value("id") for piece in pieces if piece.kind == "call"]

    def rank(piece: Piece) -> int:
        answers_own_call = piece.kind == "result" and piece.value("id") in own_ids
        return _KIND_ORDER.index("call" if answers_own_call else piece.kind)

    return sorted((piece for piece in pieces if piece.kind != "break"), key=rank)


def _place_in_list(path: JsonPath, depth: int) -> tuple[JsonPath, int] | None:
    for position in range(depth, len(path)):
        if type(index := path[position]) is int:
            return path[:position], index
    return None


def _turns(pieces: list[Piece]) -> Iterator[list[Piece]]:
    turn: list[Piece] = []
    has_result = False
    for piece in pieces:
        is_parallel = piece.kind == "result" or (piece.kind == "call" and turn and turn[0].kind != "result")
        if turn and (piece.kind == "break" or (has_result and not is_parallel)):
            yield turn
            turn = []
            has_result = False
        if piece.kind != "break":
            turn.append(piece)
            has_result = has_result or piece.kind == "result"
    if turn:
        yield turn


def text_in(piece: Piece) -> str:
    value = piece.value("text")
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


def _result(stored: StoredMessage, piece: Piece) -> Projected:
    message = Projected({"role": "tool", "tool_call_id": piece.value("id"), "content": _content(piece.texts)}, stored)
    message.result = piece
    message.blocks = piece.texts
    return message
