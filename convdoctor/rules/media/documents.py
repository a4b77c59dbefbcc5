"""Every PDF can be read, and documents stay within the provider's limits on pages, bytes and number."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.model.edits import Fix, Insert, SetKey
from convdoctor.model.messages import Message, Part
from convdoctor.rules import ceilings
from convdoctor.rules.attachments import (
    UNREADABLE,
    as_note,
    at_position,
    batch_size,
    by_message,
    guessing_hit,
    in_whole_batches,
    note_for,
    pdfs,
)
from convdoctor.rules.ceilings import MIB, ceiling, megabytes, quoted_number
from convdoctor.rules.fixes import stored_as_sent
from convdoctor.rules.rule import Clue, Hit, Rule, Verdicts

_ATTACHED = "[Attached:]"


def find_corrupt(conversation: Conversation) -> Iterator[Hit]:
    for part, facts in pdfs(conversation).items():
        if facts.flaw:
            yield Hit(part, f"this PDF {facts.flaw}", [as_note(part, UNREADABLE)])


def suspect_corrupt(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    documents = conversation.parts("document")
    locked = [part for part, facts in pdfs(conversation).items() if facts.encrypted]
    suspects = at_position(conversation, clue, documents) or locked
    if not suspects:
        yield from guessing_hit(
            conversation, documents, "this document looks valid, but the provider cannot read one of the documents"
        )
    for part in suspects:
        state = "is encrypted, and" if part in locked else "looks valid, but"
        yield Hit(
            part, f"this document {state} the provider cannot read one of the documents", [as_note(part, UNREADABLE)]
        )


def _more_pages_than(conversation: Conversation, limit: int, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    """Find the PDFs to remove for a limit on the whole request: one that breaks it alone, and otherwise the oldest."""
    pages = {part: facts.pages for part, facts in pdfs(conversation).items() if facts.pages}
    total, why = sum(pages.values()), "had too many pages"
    fixes = {part: as_note(part, why) for part in pages if pages[part] > limit}
    needed, spare = _oldest_over({part: count for part, count in pages.items() if count <= limit}, limit)
    fixes |= {part: as_note(part, why) for part in needed}
    if spare:
        notes = [note_for(part, why) for part in (*needed, *spare)]
        fixes |= dict.fromkeys(needed, Fix(f"replace the {len(notes)} oldest PDFs with text notes", notes))
    for part, fix in fixes.items():
        among = f" of the request's {total}" if total > pages[part] else ""
        yield Hit(part, f"this PDF has {pages[part]}{among} pages, and the limit is {limit}", [fix], verdicts)


def _oldest_over(pages: dict[Part, int], limit: int) -> tuple[list[Part], list[Part]]:
    """Return the oldest PDFs to remove to meet the limit, and the short ones after them that fill the batch."""
    excess, evicted = sum(pages.values()) - limit, 0
    needed: list[Part] = []
    spare: list[Part] = []
    for part, count in pages.items():
        if evicted >= in_whole_batches(excess, limit) or (evicted >= excess and count > batch_size(limit)):
            break
        (needed if evicted < excess else spare).append(part)
        evicted += count
    return needed, spare


def _too_large(part: Part, limit: int, verdicts: Verdicts | None = None) -> Hit:
    message = f"this document has {megabytes(part.size * 3 // 4)}, and the limit is {megabytes(limit * 3 // 4)}"
    return Hit(part, message, [as_note(part, "was too large")], verdicts)


def _more_documents_than(conversation: Conversation, limit: int, verdicts: Verdicts | None = None) -> Iterator[Hit]:
    documents = conversation.parts("document")
    problem = f"the request has {len(documents)} documents, and the limit is {limit}"
    for part in documents[:-limit]:
        yield Hit(part, problem, [as_note(part, "was one too many for a request")], verdicts)


def find_over_limits(conversation: Conversation) -> Iterator[Hit]:
    documents, target = conversation.parts("document"), conversation.target
    if not documents:
        return
    if limit := ceiling(ceilings.PDF_PAGES, target):
        yield from _more_pages_than(conversation, limit.value, limit.verdicts)
    for part in documents:
        if (limit := ceilings.document_ceiling(target, part.media_type)) and part.size > limit.value:
            yield _too_large(part, limit.value, limit.verdicts)
    if limit := ceiling(ceilings.DOCUMENTS_IN_REQUEST, target):
        yield from _more_documents_than(conversation, limit.value, limit.verdicts)
    if target.is_any("bedrock+dialect:bedrock"):
        for message, held in by_message(conversation, documents).items():
            if held[0] in message.parts and not message.of("text") and not message.of("result"):
                yield Hit(held[0], "this document has no text block beside it", _with_text(conversation, message))


def _with_text(conversation: Conversation, message: Message) -> list[Fix]:
    fixes = [Fix("add a short text", [Insert(message, message.role, [_ATTACHED, *message.parts])])]
    if len(message.slots) == 1 and stored_as_sent(conversation, message):
        blocks = [{"text": _ATTACHED}, *(part.raw for part in message.parts)]
        fixes.append(Fix("add a short text", [SetKey(message, "content", blocks)]))
    return fixes


def suspect_over_limits(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    if not (documents := conversation.parts("document")):
        return
    pages, size = quoted_number(clue, r"# (pdf )?pages", r"page limit of #"), quoted_number(clue, r"(?<!\.)# mi?b")
    hits = list(_more_pages_than(conversation, pages)) if pages else []
    if size:
        limit = size * MIB * 4 // 3
        hits += [_too_large(part, limit) for part in documents if part.size > limit]
    if most := quoted_number(clue, r"# documents"):
        hits += _more_documents_than(conversation, most)
    counted = pdfs(conversation)
    uncounted = [part for part in documents if not (pages and part in counted and counted[part].pages)]
    if hits:
        yield from hits
    elif found := list(find_over_limits(conversation)):
        yield from found
    elif uncounted and not size and not most:
        part = max(at_position(conversation, clue, uncounted) or uncounted, key=lambda document: document.size)
        yield Hit(
            part,
            "the provider says that a document is too long, and this is the largest",
            [as_note(part, "was too long")],
        )


CORRUPT = Rule(
    "corrupt-document",
    "A PDF is empty, truncated or not really a PDF.",
    "A failed download or a text file was attached as a PDF. Such a file can still begin with %PDF-. Anthropic is "
    "reported to reject it. To detect damage inside the file, or password protection, convdoctor needs the "
    "provider's error.",
    "The PDF is replaced with a text note. The original is kept in the quarantine.",
    find_corrupt,
    Verdicts(rejects=("anthropic",), usually=("anthropic", "bedrock")),
    errors=(
        r"pdf\S{0,20}(not valid|invalid|corrupt|password-? protected|cannot be empty)",
        r"(could not|cannot|unable to|failed to) (process|parse|read) (the )?(pdf|document)",
        r"invalid pdf|document has no pages",
        r"file\S{0,30}badly formatted or corrupted",
    ),
    suspect=suspect_corrupt,
    needs="document",
)

LIMITS = Rule(
    "document-limits",
    "The request has too many documents, or they have too many pages or bytes.",
    "Anthropic allows 100 PDF pages in a request, or 600 on models with a long context. Bedrock is reported to allow "
    "five documents of 4.5 MB each in a request, and to require a text block in the same message. According to AWS's "
    "documentation, that size limit does not apply to PDFs for Claude 4 and later, or to PDF and DOCX files for "
    "Nova. If a limit depends on the model and the model is not known, exceeding it is only a warning.",
    "A document that exceeds the limit on its own is replaced with a text note. Otherwise the oldest documents are "
    "replaced. Short PDFs are replaced in batches of a fifth of the page limit, to leave room for the next turns. "
    "The originals are kept in the quarantine.",
    find_over_limits,
    errors=(
        r"\d+ pdf pages",
        r"(pdf|document)\S{0,40}(too many pages|page limit|too (large|long))",
        r"(max(imum)?|more than|at most) (of )?\d+ (documents|pages)",
        r"too many (documents|(pdf )?pages)",
        r"max(imum)? (allowed )?document size|document\S{0,20}exceeds?\S{0,30}\d mb",
        r"text block must be included when using documents",
    ),
    suspect=suspect_over_limits,
    quotes_limit=True,
    cumulative=True,
    needs="document",
)
