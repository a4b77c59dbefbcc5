"""Lowering a finding's severity where a block of an unknown type may be the missing call or result."""

from __future__ import annotations

from functools import cached_property

from convdoctor.dialects.known_types import PASSED_ON
from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import Part
from convdoctor.model.provider_state import is_item_reference
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.pairing.answers import LENIENT_TEMPLATES
from convdoctor.rules.rule import NEVER, Verdicts

UNSURE = Verdicts(accepts=LENIENT_TEMPLATES, otherwise="warning", if_accepted="note")
BESIDE_UNKNOWN = ", unless the block of unknown type beside it is its other half"


class UnknownBlocks:
    """The blocks of one conversation that its dialect does not decode. They are indexed on first use."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def verdicts_for(self, part: Part, first: int, last: int) -> tuple[Verdicts | None, str]:
        """Lower the verdicts, with a caveat, if an unknown block in messages `first` to `last` may pair with `part`."""
        if part.id and part.id in self._ids:
            return NEVER, ""
        if self._unknown_at and not self._unknown_at.isdisjoint(range(first, last + 1)):
            return UNSURE, BESIDE_UNKNOWN
        return None, ""

    def is_unknown(self, part: Part) -> bool:
        conversation = self._conversation
        if part.kind != "opaque" or not isinstance(part.content, dict) or not part.content:
            return False
        # These two keep calls and results outside a message's blocks.
        if conversation.dialect in ("chat", "responses") and part.path:
            return False
        message = conversation.message_of(part)
        if part.name in PASSED_ON[conversation.dialect] or is_item_reference(message) or len(part.path) > 2:
            return False
        return stored_as_sent(conversation, part)

    @cached_property
    def _unknown_at(self) -> set[int | None]:
        return {self._conversation.position(p) for p in self._conversation.parts("opaque") if self.is_unknown(p)}

    @cached_property
    def _ids(self) -> set[str]:
        """The ids inside blocks that are not decoded."""
        conversation, found = self._conversation, set[str]()
        for part in conversation.parts("opaque"):
            if isinstance(block := part.content, dict) and stored_as_sent(conversation, part):
                members = block[part.name] if isinstance(block.get(part.name), dict) else block
                found.update(v for k, v in members.items() if isinstance(v, str) and str(k).lower().endswith("id"))
        if conversation.dialect == "bedrock":  # it marks a server tool's call and result apart, and both optionally
            found.update(part.id for part in (*conversation.parts("server_call"), *conversation.parts("server_result")))
        return found
