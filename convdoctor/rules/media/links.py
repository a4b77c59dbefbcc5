"""Media behind a link that the provider can no longer fetch. convdoctor never follows one itself."""

from __future__ import annotations

import re
from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.messages import MEDIA
from convdoctor.rules.fixes import quoted
from convdoctor.rules.media.attachments import as_note, at_position
from convdoctor.rules.rule import NEVER, Clue, Hit, Rule


def _address(url: str) -> str:
    """Without the query, which errors cut or escape, and which may hold a credential."""
    return url.partition("?")[0]


def suspect_dead(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    linked = [part for kind in MEDIA for part in conversation.parts(kind) if part.url and part.url[:5] != "data:"]
    said = re.sub(r"\\+[nrt]|[\s\\]", "", clue.text[:20_000])
    named = [part for part in linked if part.url in said] or [part for part in linked if _address(part.url) in said]
    named = named or at_position(conversation, clue, linked)
    if not named and re.search(r"(downloading|download|fetch|fetching|from|url):?['\"]?https?://", said):
        return
    for part in named or linked:
        link = quoted(_address(part.url), 80)
        problem = f"cannot fetch {link}" if named or len(linked) == 1 else f"cannot fetch a link, which may be {link}"
        advice = " (retry once before repairing: a timeout can pass)" if re.search("(?i)timed?out", said) else ""
        yield Hit(part, f"the provider {problem}{advice}", [as_note(part, "could no longer be downloaded")])


DEAD = Rule(
    "dead-media-url",
    "The provider cannot fetch an image or a file that the history links to.",
    "Links are fetched anew for every request, and signed ones expire (public reports for OpenAI, Gemini and "
    "compatible servers). Only the error shows it. A timeout can pass, so retry first.",
    "The link that the error names becomes a text note; if it names none, every link does. The addresses are in the "
    "quarantine.",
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
