"""Finding the texts, calls, results and attachments of one stored message."""

from __future__ import annotations

from convdoctor.layouts.model import Items, MessageLayout
from convdoctor.layouts.paths import Match
from convdoctor.layouts.stored import Piece, PieceKind, StoredMessage
from convdoctor.model.records import JsonPath, dig

SAYS_NOTHING = (None, "")
_KIND_ORDER: tuple[PieceKind, ...] = ("result", "user_text", "reasoning", "text", "attachment", "call")


def pieces_of(layout: MessageLayout, stored: StoredMessage, role: str, is_result: bool) -> list[Piece]:
    """Return them in the order in which they are sent."""
    calls = items_in(stored, layout.calls, "call") if layout.calls else []
    # Calls and results may be records with the same columns, which only the role tells apart.
    if calls and role == "tool":
        calls = [call for call in calls if call.at != stored.path]
    pieces = _content_of(layout, stored, bool(calls), is_result)
    if layout.reasoning:
        pieces += items_in(stored, layout.reasoning, "reasoning")
    if calls and layout.calls:
        for call in calls:
            pieces += _with_its_result(stored, call, layout.calls)
    if layout.results:
        pieces = _with_results(layout.results, stored, role, pieces)
    if layout.user_text:
        pieces += [Piece("user_text", text.at, text.found) for text in _texts(stored.matches(layout.user_text), False)]
    if layout.breaks:
        pieces += [Piece("break", at) for at, _ in stored.matches(layout.breaks)]
    return _in_stored_order(pieces, len(stored.path)) if len(pieces) > 1 else pieces


def _content_of(layout: MessageLayout, stored: StoredMessage, has_calls: bool, is_result: bool) -> list[Piece]:
    text = layout.text_beside_calls if has_calls and layout.text_beside_calls else layout.text
    pieces = _texts(stored.matches(text), any_value=is_result) if text else []
    if layout.attachments:
        pieces += filter(_has_media, items_in(stored, layout.attachments, "attachment"))
    if layout.unchecked:
        read = {piece.at for piece in pieces}
        others = (match for match in stored.matches(layout.unchecked) if match[1] and match[0] not in read)
        pieces += [Piece("attachment", match[0], {"unchecked": match}) for match in others]
    if is_result and len(pieces) > 1:  # One path may find a list, and others its blocks.
        holders = {piece.at[:length] for piece in pieces for length in range(len(piece.at))}
        pieces = [piece for piece in pieces if piece.at not in holders]
    return pieces


def _with_results(items: Items, stored: StoredMessage, role: str, pieces: list[Piece]) -> list[Piece]:
    """Add the results. A text or attachment that lies inside one becomes its output."""
    results = items_in(stored, items, "result")
    if role == "assistant":
        results = [result for result in results if result.at != stored.path]
    for result in results:
        item = dig(stored.source.record.value, result.at)
        result.texts = _texts(items.fields["text"].matches(item, result.at), any_value=True)
        result.texts += [each for each in pieces if each.kind == "attachment" and _is_inside(each, result)]
    outputs = {text.at for result in results for text in result.texts}
    return [piece for piece in pieces if piece.at not in outputs] + results


def items_in(stored: StoredMessage, items: Items, kind: PieceKind) -> list[Piece]:
    pieces = []
    for at, item in stored.matches(items.each):
        found = {}
        for name, field in items.fields.items():
            if match := (at, field.always) if field.always else field.first(item, at):
                found[name] = match
        # Where the message itself is the item, most messages are none.
        if item is not None and (at != stored.path or _is_item(found)):
            pieces.append(Piece(kind, at, found))
    return pieces


def _is_item(found: dict[str, Match]) -> bool:
    names = ("id", "url", "data", "signature")
    return any(name in found and found[name][1] not in SAYS_NOTHING for name in names)


def _texts(matches: list[Match], any_value: bool) -> list[Piece]:
    """A tool's output can be any JSON. Elsewhere a value that is no string is not text, and is left to other paths."""
    texts = []
    for match in matches:
        at, value = match
        if type(value) is str or (any_value and value is not None):
            texts.append(Piece("text", at, {"text": match}))
    return texts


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
