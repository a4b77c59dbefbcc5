"""Telling from the store alone that a recorded error has been cured, as on a machine without the repair's journal."""

from __future__ import annotations

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import CALL_AS_TEXT, RESULT_AS_TEXT
from convdoctor.rules import pairing, reasoning, rules_by_name
from convdoctor.rules.pairing.answers import UNKNOWN_OUTCOME
from convdoctor.rules.rule import Clue


def looks_cured(conversation: Conversation, clue: Clue) -> bool:
    """Decide whether the fault that an error names was once in the store. The caller has found that it is not now."""
    rule = rules_by_name().get(clue.rule or "")
    if rule is None or not clue.history or rule.cumulative:
        return False
    if rule in pairing.RULES:
        # A host that trims its history breaks pairs that are whole in the store, so their absence proves nothing.
        return _has_repaired_pair(conversation, clue)
    # Any other fault that a rule can see would still be seen. Refused reasoning is cured by taking it out.
    return rule.find is not None or (rule in reasoning.RULES and not conversation.parts("reasoning"))


def _has_repaired_pair(conversation: Conversation, clue: Clue) -> bool:
    answered = {call.id for call in conversation.pairing.result_of}
    if clue.rule == pairing.missing.RULE.name and clue.ids and answered.issuperset(clue.ids):
        return True
    if any(UNKNOWN_OUTCOME in result.text for result in conversation.parts("result") if result.slot):
        return True
    return any(CALL_AS_TEXT in part.text or RESULT_AS_TEXT in part.text for part in conversation.parts("text"))
