"""The provider can fetch all media that the history links to. convdoctor never follows a link itself."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA
from convdoctor.rules.attachments import as_note, at_position
from convdoctor.rules.fixes import quoted
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule


def _without_query(url: str) -> str:
    """Remove a URL's query, because errors cut or escape it, and it may hold a credential."""
    return url.partition("?")[0]


def suspect_dead(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if clue.history is False:  # a timeout
        return
    linked = [part for kind in MEDIA for part in conversation.parts(kind) if part.url and part.url[:5] != "data:"]
    said = re.sub(r"\\+[nrt]|[\s\\]", "", clue.text[:20_000])
    exact = _quoted_in(said, {part.url for part in linked})
    addresses = _quoted_in(said, {_without_query(part.url) for part in linked})
    named = [part for part in linked if (part.url in exact if exact else _without_query(part.url) in addresses)]
    named = named or at_position(conversation, clue, linked)
    if not named and re.search(r"(downloading|download|fetch|fetching|from|url):?['\"]?https?://", said):
        return
    candidates = named or linked
    if not exact and (count := len({part.url for part in candidates})) > 1:
        problem = f"the provider cannot fetch one of {count} links, and does not say which"
        yield Hit(candidates[0], f"{problem}; `convdoctor repair --replay` finds it")
        return
    for part in candidates:
        problem = f"the provider cannot fetch {quoted(_without_query(part.url), 80)}"
        yield Hit(part, problem, [as_note(part, "could no longer be downloaded")])


def _quoted_in(error: str, links: set[str]) -> set[str]:
    """Find the links that the error quotes. Longer ones are matched first, so that a prefix of one does not count."""
    found = set()
    for link in sorted(links, key=len, reverse=True):
        if link in error:
            found.add(link)
            error = error.replace(link, " ")
    return found


DEAD = Rule(
    "dead-media-url",
    "The provider cannot fetch an image or a file that the history links to.",
    "The provider fetches each link again for every request, and signed links expire. This is reported for OpenAI, "
    "Gemini and compatible servers. convdoctor needs the provider's error to detect it. A timeout is not treated as "
    "a fault in the history.",
    "The link that the error names is replaced with a text note that keeps the address. If the error could be about "
    "any of several links, none is changed. Use `convdoctor repair --replay` to find the right one.",
    verdicts=NEVER,
    errors=(
        r"(error|timeout|timed out) (while|when) (downloading|fetching)",
        r"(cannot|could not|unable to|failed to) (download|fetch|retrieve)\S{0,30}(url|image|file|media|content|http)",
        r"invalid_image_url",
        r"download\S{0,30}(image|media|multimodal)\S{0,20}(timed out|failed)",
        r"permission to access the file\S{0,60}may not exist",
    ),
    suspect=suspect_dead,
)
