"""A reply's parts hand their `metadata` to the AI SDK, which wants an object for each provider and nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from convdoctor.formats.opencode.sending import is_foreign, is_left_out
from convdoctor.formats.opencode.session import Turn
from convdoctor.hostkit.routes import Route
from convdoctor.model.changes import Cut
from convdoctor.model.conversation import Damage
from convdoctor.model.edits import Fix, Mend
from convdoctor.model.records import Json, JsonPath


def refused_metadata(turns: Sequence[Turn], route: Route) -> Iterator[Damage]:
    """That of another model's replies is not passed on."""
    for turn in turns:
        if turn.get("role") != "assistant" or is_left_out(turn) or is_foreign(turn, route):
            continue
        for part in turn.parts:
            if paths := _refused_paths(part.value):
                message = "this part's metadata holds a value that is no object, so the AI SDK refuses to send anything"
                fix = Fix("move that value to the quarantine", [Mend(changes=[Cut(part, path) for path in paths])])
                yield Damage("malformed", "fatal", part.locate(paths[0]), message, fix)


def _refused_paths(part: Json) -> list[JsonPath]:
    kind, metadata = part.get("type"), part.get("metadata")
    if metadata is None or kind not in ("text", "reasoning", "tool") or part.get("ignored"):
        return []
    if not isinstance(metadata, dict):
        return [("metadata",)]
    own = "providerExecuted" if kind == "tool" else None
    return [("metadata", key) for key, value in metadata.items() if key != own and not isinstance(value, dict)]
