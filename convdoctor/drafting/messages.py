"""Drafting the `[message]` section from a sample of records. It goes by names, so a person has to check the result."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from convdoctor.dialects import detect_dialect
from convdoctor.dialects.histories import ROLES, is_message
from convdoctor.drafting.places import Place, is_role_key, is_word, places_in, top_of
from convdoctor.formats.thread_keys import is_named
from convdoctor.formats.understanding import MEDIA_KEY, MEDIA_TYPE
from convdoctor.hostkit.column_guessing import role_of
from convdoctor.model.records import Json, dig

_ROLE_WORDS = (
    ("tool", r"(.*_)?(tool|function)(_.*(result|response|output|return).*|_message)?|observation"),
    ("user", r"(.*_)?(user|human|customer|client|visitor|inbound|incoming|request)(_.*)?"),
    (
        "assistant",
        r"(.*_)?(assistant|ai|bot|agent|model|llm|outbound|outgoing|response|(tool|function)_(call|use))(_.*)?",
    ),
    ("system", r"(.*_)?system(_.*)?"),
)
_TEXT_KEY = r"((message|msg)_)?(content|text|txt|body)|message|msg|thought"
_NOT_SPEECH = r".*(reason|think|tool|function|meta|usage|error|summary).*"
_CALL_ID = r"(tool|function)?_?(call|use)_id|tool_id"
_NAME = r"((tool|function)_)?name|tool"
_ARGUMENTS = r"((tool|function)_)?(arguments|args|input|params|parameters)(_json)?"
_OUTPUT = r"((tool|function)_)?(output|result|response|content)"
_RESULT = r"(.*_)?(tool|function)_(call_)?(result|response|output|return)"
_MODEL_KEY = r"((ai|llm)_)?model(_(id|name))?"
_FEW_WORDS = 8


@dataclass
class MessageDraft:
    keys: dict[str, Any]
    start: Place
    """The stored messages, at which the paths in `keys` start."""
    roles: dict[str, str] = field(default_factory=dict)
    unknown_roles: list[str] = field(default_factory=list)
    used: list[Place] = field(default_factory=list)
    """What lies at or below these places is explained."""
    texts: list[Place] = field(default_factory=list)
    is_example: bool = False
    """No speaker was found, so the keys only show what to fill in."""

    def use(self, place: Place, start: Place | None = None) -> str:
        """Note that a place is explained, and return the path to it."""
        self.used.append(place)
        return place.seen_from(start or self.start).path

    def is_used(self, place: Place) -> bool:
        return any(map(place.is_within, self.used))

    def model_place(self) -> Place | None:
        places = places_in(self.start, by_kind=False)
        return next((each for each in places if each.strings and is_named(_MODEL_KEY, each.key)), None)

    def unexplained(self) -> Iterator[tuple[str, str]]:
        """Yield the path of each value that the draft does not read, and say what is there. No text is quoted."""
        for place in places_in(self.start, by_kind=True):
            plain = [value for value in place.values if not isinstance(value, dict | list) and value != ""]
            is_in_filter = set(map(str, plain)) == {place.kind}
            if plain and not is_in_filter and not self.is_used(place) and place not in self.texts:
                yield place.seen_from(self.start).path, _described(place.key, plain)


def _described(key: str, values: Sequence[Json]) -> str:
    words = set(values) if all(map(is_word, values)) else ()
    if is_named(r"(.*_)?(type|kind|status|state)", key) and 0 < len(words) <= _FEW_WORDS:
        return ", ".join(sorted(words))
    names = {str: "text", bool: "true or false", int: "a number", float: "a number", bytes: "binary data"}
    return names.get(type(values[0]), "a value")


def role_place(records: Sequence[Json]) -> Place | None:
    """Find the place that names the most speakers."""
    places = [each for each in places_in(top_of(records), by_kind=False) if is_role_key(each.key)]
    speaking = [each for each in places if "user" in map(_role_meant, each.strings)]
    return max(speaking, key=_rank_as_role, default=None)


def _rank_as_role(place: Place) -> tuple[int, bool, int]:
    known = sum(_role_meant(value) is not None for value in place.strings)
    return known, place.key == "role", -len(place.steps)


def _role_meant(stored: str) -> str | None:
    if role_of(stored) in ROLES:
        return role_of(stored)
    return next((role for role, pattern in _ROLE_WORDS if is_word(stored) and is_named(pattern, stored)), None)


def message_drafts(records: Sequence[Json], are_rows: bool) -> Iterator[MessageDraft]:
    """Yield the drafts that are worth trying, the simplest first. There is always one."""
    role = role_place(records)
    if role is None:
        yield MessageDraft({"role": "role", "text": "content"}, top_of(records), is_example=True)
        return
    places = {place.steps: place for place in places_in(top_of(records), by_kind=False)}
    depth = max((index + 1 for index, step in enumerate(role.steps) if step == "[*]"), default=0)
    start = places[role.steps[:depth]]
    if depth and len(start.objects) < len(start.values):  # The list has other things between the messages.
        start = Place((*start.steps[:-1], f"[?@{''.join(role.steps[depth:])}]"), start.key, start.objects)
        role = role._replace(steps=(*start.steps, *role.steps[depth:]))
        places = {place.steps: place for place in places_in(start, by_kind=False)}
    each = {"each": start.path} if depth else {}
    holder = places[role.steps[:-1]]
    if (holder.steps or not are_rows) and all(map(is_message, holder.objects)):
        whole = MessageDraft(dict(each), start)
        whole.keys["json"] = whole.use(holder)
        yield whole
    if (content := _member(holder, "content")) and _has_providers_blocks(content):
        as_sent = MessageDraft(dict(each), start)
        _add_role(as_sent, role)
        as_sent.keys["content"] = as_sent.use(content)
        yield as_sent
    draft = MessageDraft(dict(each), start)
    _add_role(draft, role)
    _add_pieces(draft)
    yield draft


def _has_providers_blocks(content: Place) -> bool:
    dialect = detect_dialect({"role": "user", "content": value} for value in content.values)
    return dialect is not None and dialect.name in ("anthropic", "bedrock")


def _add_role(draft: MessageDraft, role: Place) -> None:
    draft.keys["role"] = draft.use(role)
    has_call_ids = any(_is_id_of_answered_call(draft, place) for place in draft.start.members())
    for stored in dict.fromkeys(role.strings):
        meant = "tool" if stored == "function" and has_call_ids else _role_meant(stored)
        if meant is None and is_word(stored):
            draft.unknown_roles.append(stored)
        elif meant is not None and meant != stored.lower():
            draft.roles[stored] = meant


def _add_pieces(draft: MessageDraft) -> None:
    """Go from the outside in, so that what lies inside a call or a result is not taken for something else."""
    for place in sorted(places_in(draft.start, by_kind=True), key=lambda place: len(place.steps)):
        if draft.is_used(place):
            continue
        if place.objects:
            _add_items(draft, place)
        elif _is_id_of_answered_call(draft, place):
            draft.keys.setdefault("tool_call_id", draft.use(place))
        if _is_text(place.seen_from(draft.start)) and not draft.is_used(place):
            draft.texts.append(place)
    for place in draft.texts[::-1]:  # Some programs store the text twice. The deeper one is the copy.
        if set(place.strings) <= {text for other in draft.texts if other is not place for text in other.strings}:
            draft.texts.remove(place)
    calls = draft.keys.get("calls", {})
    if (
        calls and "each" not in calls and "result" not in calls
    ):  # Calls and results are rows with one column for the id.
        draft.keys.setdefault("tool_call_id", calls["id"])
    paths = [place.seen_from(draft.start).path for place in draft.texts] or ["content"]
    first: dict[str, Any] = {key: draft.keys.pop(key) for key in ("each", "role") if key in draft.keys}
    draft.keys = {**first, "text": paths[0] if len(paths) == 1 else paths, **draft.keys}


def _is_id_of_answered_call(draft: MessageDraft, place: Place) -> bool:
    return bool(place.strings) and is_named(_CALL_ID, place.key) and not _is_in_list(place.seen_from(draft.start))


def _is_in_list(place: Place) -> bool:
    return any(step.startswith(("[*", "[?")) for step in place.steps)


def _is_text(place: Place) -> bool:
    if not place.strings or not is_named(_TEXT_KEY, place.key):
        return False
    return not any(re.fullmatch(_NOT_SPEECH, step.lower()) for step in place.steps)


def _add_items(draft: MessageDraft, place: Place) -> None:
    is_message_itself = place.steps == draft.start.steps
    if place.steps[-1:] == ("[*]",) or place.kind == "function":
        holder = place._replace(steps=place.steps[:-1])
        if all(map(_is_chat_call, place.values)) and not _is_in_list(holder.seen_from(draft.start)):
            if draft.keys.keys().isdisjoint({"calls", "tool_calls"}):
                draft.keys["tool_calls"] = draft.use(holder)
            return
    if not is_message_itself and _add_reasoning(draft, place):
        return
    fields = _call_fields(place, is_message_itself)
    key = "calls"
    if not fields and not is_message_itself:
        key, fields = "results", _result_fields(place)
        if not fields:
            key, fields = "attachments", _attachment_fields(place)
    if not fields or key in draft.keys or (key == "calls" and "tool_calls" in draft.keys):
        return
    paths = {name: draft.use(found, place) for name, found in fields.items()}
    draft.keys[key] = paths if is_message_itself else {"each": draft.use(place), **paths}
    if key == "calls" and not is_message_itself and (result := _result_beside(draft, place)):
        draft.keys["results"] = result


def _add_reasoning(draft: MessageDraft, place: Place) -> bool:
    """Describe a list's signed thinking, so that it is not taken for text."""
    signature, text = _member(place, "signature"), _member(place, "thinking|content|text")
    is_in_list = place.steps[-1].startswith(("[*", "[?"))
    if not (signature and text and is_in_list and all(signature.key in each for each in place.objects)):
        return False
    each = re.sub(r"\[\*\]$", f"[?@.{signature.key}]", place.seen_from(draft.start).path)
    paths = {"each": each, "text": draft.use(text, place), "signature": draft.use(signature, place)}
    draft.keys.setdefault("reasoning", paths)
    return True


def _is_chat_call(value: Json) -> bool:
    return dig(value, ("type",)) == "function" and isinstance(dig(value, ("function", "arguments")), str)


def _member(place: Place, *patterns: str) -> Place | None:
    members = place.members()
    return next((each for pattern in patterns for each in members if is_named(pattern, each.key)), None)


def _call_fields(place: Place, is_message_itself: bool) -> dict[str, Place]:
    place = place._replace(values=[each for each in place.objects if "function" in each or _has_arguments(each)])
    function = _member(place, "function") or place
    id = _member(place, _CALL_ID) if is_message_itself else _member(place, _CALL_ID, "id")
    name = _member(function, _NAME)
    arguments = _member(function, _ARGUMENTS)
    if not (id and name and arguments):
        return {}
    result = _member(place, r"(tool_)?(output|result)")
    return {"id": id, "name": name, "arguments": arguments} | ({"result": result} if result else {})


def _has_arguments(value: dict[str, Json]) -> bool:
    return any(is_named(_ARGUMENTS, key) for key in value)


def _result_beside(draft: MessageDraft, calls: Place) -> dict[str, str] | None:
    """Find results that are items of the same list as the calls, and have no type that tells them apart."""
    results = [each for each in calls.objects if not _has_arguments(each)]
    fields = _result_fields(calls._replace(values=results))
    if not fields or calls.steps[-1] != "[*]":
        return None
    each = calls.seen_from(draft.start).path.removesuffix("[*]")
    draft.keys["calls"]["each"] = f"{each}[?@.{draft.keys['calls']['arguments'].removeprefix('$.')}]"
    return {"each": f"{each}[?@.{fields['id'].key}]", **{name: found.key for name, found in fields.items()}}


def _result_fields(place: Place) -> dict[str, Place]:
    id = _member(place, _CALL_ID)
    if not id and (is_named(_RESULT, place.kind) or is_named(_RESULT, place.key)):
        holders = (place, *place.members())  # A result may repeat its whole call.
        id = next(filter(None, (_member(holder, "id") for holder in holders)), None)
    output = _member(place, _OUTPUT)
    if not (id and output):
        return {}
    blocks = (block for block in output.items(by_kind=False) if len(block.objects) == len(block.values))
    is_blocks = all(isinstance(value, list) for value in output.values)
    texts = (_member(block, "text") for block in blocks) if is_blocks else ()
    return {"id": id, "text": next(filter(None, texts), output)}


def _attachment_fields(place: Place) -> dict[str, Place]:
    if not is_named(MEDIA_TYPE, place.kind) and not is_named(MEDIA_KEY, place.key):
        return {}
    found = {
        "url": _member(place, r"(.*_)?(url|uri)"),
        "data": _member(place, r"data|base64|image"),
        "media_type": _member(place, r"(.*_)?(media|mime|content)_?type"),
    }
    fields = {name: each for name, each in found.items() if each and each.strings}
    return {} if fields.keys().isdisjoint({"url", "data"}) else fields
