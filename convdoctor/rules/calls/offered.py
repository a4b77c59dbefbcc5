"""The names of the tools that a request declares, with those that its history adds."""

from __future__ import annotations

from convdoctor.model.conversation import Conversation
from convdoctor.model.provider_state import continues_stored_history
from convdoctor.model.records import Json, dig
from convdoctor.model.tools import read_tools


def offered_names(conversation: Conversation) -> set[str] | None:
    """Return the names, or None if they cannot all be known, as when no list was given or a toolset names no tools."""
    if conversation.tools is None or continues_stored_history(conversation):
        return None
    added = [tool for part in conversation.parts("opaque") for tool in _declared_in(part.content)]
    if conversation.dialect == "responses":
        added += [tool for message in conversation.messages for tool in _declared_in(message.extra)]
    names = {tool.name for tool in (*conversation.tools, *read_tools(added))}
    return None if any(name.startswith("mcp_toolset") or "_toolset_" in name for name in names) else names


def _declared_in(block: Json) -> list[Json]:
    if definition := dig(block, ("tool", "definition")):
        return [definition]
    if isinstance(changes := dig(block, ("tool_changes",)), list):
        return [tool for change in changes for tool in _declared_in(change)]
    return tools if isinstance(tools := dig(block, ("tools",)), list) else []
