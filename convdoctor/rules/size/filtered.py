"""The history holds nothing that the provider's content filter blocks. Only replaying can find which record."""

import re

from convdoctor.rules.error_text import squashed
from convdoctor.rules.rule import NEVER, Clue, Rule

_REFUSALS = (
    r"stop_?reason[:=] (refusal|guardrail_intervened|content_filtered)",
    r"finish_?reason[:=] (content_filter|safety|prohibited_content|blocklist)",
    r"block_?reason[:=] (safety|prohibited_content|blocklist|other)",
    r"model (declined|refused) to",
    r"unable to respond to this request\S{0,40}violate",
    r"safeguards flagged",
)
"""Replies that come with status 200, and what hosts print for them."""


def is_refusal(text: str) -> bool:
    return re.search("|".join(_REFUSALS).replace(" ", ""), squashed(text)) is not None


FILTERED = Rule(
    "content-filter",
    "The provider's content filter refuses something in the history.",
    "A web page or a file that a tool read triggers the filter on every later request. This is reported for "
    "DeepSeek. The response may be a 400, a 403, or a refusal with status 200. It does not say which record is "
    "refused, and a scan cannot detect it.",
    "`convdoctor replay --bisect` finds the record, and `convdoctor repair --record PLACE` moves it to the quarantine.",
    verdicts=NEVER,
    errors=(
        r"content exists risk",
        r"data_? inspection_? failed",
        r"(may contain|contains) (inappropriate|unsafe or sensitive) content",
        r"considered high risk",
        r"content management policy",
        r"prompt was flagged",
        r"(request|prompt|input|content) (was )?blocked\S{0,40}(injection|filter|polic|moderation|guardrail|safety)",
        r"content (filtering )?policy",
        r"content_policy_violation",
        r"(input|output) new_sensitive",
        r"responsible ai (policy|practices)",
        r"code: content_?filter",
        r"requires moderation|input was flagged|flagged (by|for) (the |our )?(content )?(moderation|safety)",
        r"violat\w{1,4} (of )?(our |the |\w{1,20} )?(usage|content|acceptable use|safety) (polic|guideline)",
        r"violated guardrail|blocked by (the )?guardrail",
        r"nsfw|(message|prompt|content) (was|has been) blocked",
        r"request blocked\.?(,|\}|$)",
        *_REFUSALS,
    ),
)


def is_policy_refusal(clue: Clue) -> bool:
    """Tell a refusal of the content, also one that quotes words which another rule would claim."""
    if clue.rule == FILTERED.name:
        return True
    return re.search("|".join(FILTERED.errors).replace(" ", ""), squashed(clue.text)) is not None
