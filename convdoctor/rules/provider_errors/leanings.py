"""What an error that no rule knows may be about, judged by single words.

A single word is too little to decide that a history is sound. It is enough to hold back a cure that loses content.
"""

from __future__ import annotations

import re

from convdoctor.rules.error_text import unwrapped
from convdoctor.rules.rule import Clue

_OF_LENGTH = (
    r"tokens|token[ _](limit|count|budget)|context[ _](window|length|size|limit)|n_ctx|seq(uence)?[ _]len\w*"
    r"|kv[ _]cache|too (long|lengthy)|shorte[nr]|compact|summari[sz]e|truncate"
    r"|(new|fresh) (chat|conversation|session|thread)"
    r"|too many (messages|turns|words|characters)|\d+ (messages|turns|words|characters|slots)"
    r"|(chat|conversation|context|history|prompt|memory)\b[^.]{0,40}\b(full|limit|exceed\w*|overflow\w*|capacity)"
    r"|(chat|conversation|context|history|prompt|input)\b[^.]{0,40}\b(too (big|large)|outgr[eo]w\w*)|window|fits?"
)
_OF_MEDIA = r"images?|pictures?|photos?|screenshots?|vision|attachments?|files?|pdfs?|audio|video|media|multi-?modal"
_OF_POLICY = (
    r"polic(y|ies)|moderat\w+|safety|unsafe|guardrails?|guidelines|terms of|(house|our|community) rules|compliance"
    r"|flagged|blocked|censor\w*|prohibited|banned|inappropriate|harmful|offensive|abus\w+|sensitive|explicit"
    r"|objectionable|adult|nudity|sexual|violen(t|ce)|toxic\w*|hateful|copyright\w*|confidential|jailbreak|dlp|pii"
)


def may_be_overflow(clue: Clue) -> bool:
    """An error that speaks of attachments too is about their number or size, which replacing some does cure."""
    return _has_word(_OF_LENGTH, clue) and not _has_word(_OF_MEDIA, clue)


def may_be_refusal(clue: Clue) -> bool:
    return _has_word(_OF_POLICY, clue)


def _has_word(words: str, clue: Clue) -> bool:
    return clue.history is None and re.search(rf"(?i)(?<![a-z])({words})(?![a-z])", unwrapped(clue.text)) is not None
