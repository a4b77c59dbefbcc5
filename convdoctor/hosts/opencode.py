"""opencode. Mirrors 1.19.5."""

from __future__ import annotations

from collections.abc import Sequence

from convdoctor.formats.opencode.host import OpencodeTables
from convdoctor.model.conversation import Conversation


class Opencode(OpencodeTables):
    name = program = "opencode"
    heals_since = "1.19.5"
    rereads_store = True

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["opencode", *filter(None, [conversation.about.project]), "--session", conversation.id]
