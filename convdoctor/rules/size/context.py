"""The history fits the model's context. Tokens are estimated, so only a provider's error makes it an error."""

from __future__ import annotations

from collections.abc import Iterator

from convdoctor.model.conversation import Conversation
from convdoctor.rules import ceilings
from convdoctor.rules.ceilings import ceiling, quoted_number
from convdoctor.rules.rule import Clue, Hit, Rule
from convdoctor.rules.size import estimate
from convdoctor.rules.size.shortening import long_outputs
from convdoctor.rules.size.totals import ESTIMATED, FILL, latest_parts, shortening_hit

_SMALL_CONTEXT = 2000


def find_overflow(conversation: Conversation) -> Iterator[Hit]:
    limit = ceiling(ceilings.CONTEXT_TOKENS, conversation.target)
    if not limit or (tokens := estimate.tokens(conversation)) <= limit.value:
        return
    if tokens - estimate.tokens_of(conversation, latest_parts(conversation)) <= limit.value:
        # The estimate errs low, by up to half for logs and JSON.
        saving = (tokens - limit.value // 2) * estimate.CHARACTERS_PER_TOKEN
        message = f"the history is an estimated {tokens:,} tokens, and the model allows at most {limit.value:,}"
        yield shortening_hit(conversation, saving, message)


def suspect_overflow(conversation: Conversation, clue: Clue) -> Iterator[Hit]:
    used = quoted_number(
        clue,
        r"# tokens >",
        r"token count \(?#",
        r"(resulted in|requested|contains|has) (about )?#",
        r"request \(# tokens",
    )
    limit = quoted_number(
        clue, r"> #", r"allowed \(?#", r"(context (length|size|window)|limit) (is |of |:)?(only )?\(?#", r"# maximum"
    )
    characters, tokens = estimate.characters(conversation), estimate.tokens(conversation)
    if tokens < (limit or 0) // 4 + _SMALL_CONTEXT and not long_outputs(conversation):
        return  # far too short to be what the error is about
    if used and limit and used > limit:
        kept, message = FILL * limit / used, f"the provider counts {used:,} tokens and allows {limit:,}"
    else:
        known = ceiling(ceilings.CONTEXT_TOKENS, conversation.target)
        room = limit or (known.value if known else tokens)
        kept = min(0.7, room / 2 / tokens)
        message = f"the provider says that the history, an estimated {tokens:,} tokens, is too long"
    yield shortening_hit(conversation, int(characters * (1 - kept)), message)


CONTEXT = Rule(
    "context-overflow",
    "The history is longer than the model's context window.",
    "According to public reports, one huge tool output can make a conversation so long that even the request to "
    "compact it is rejected. convdoctor estimates four characters for each token, so a scan gives only a warning, "
    "and only if it knows the model's context window.",
    "The middle of each of the largest tool outputs is replaced with a visible marker, until the history fits. The "
    "whole outputs are kept in the quarantine. User and assistant text is never shortened.",
    find_overflow,
    ESTIMATED,
    errors=(
        r"(prompt|input|conversation) (is |was )?too long",
        r"exceed(s|ed)?\S{0,30}context (window|length|size|limit)",
        r"context_? (window|length|size)_? (is |was |has been )?exceeded",
        r"max(imum)? (context|prompt) length",
        r"token count\S{0,30}exceeds",
        r"exceeded (the )?model token limit|input tokens exceed|too many input tokens",
        r"longer than the (models )?(max(imum)? model|context) length",
        r"(total )?length of all messages is too long|too_many_prompt_tokens|reduce the length of the messages",
        r"greater than the context length",
        r"context_? (window|length|size)\S{0,20}(exceed|overflow|is full|too (long|large))",
        r"(prompt|input)(s? (length|tokens?|size))?[\d,():]{0,12} exceeds?\S{0,30}(length|tokens?)",
        r"too many tokens|context (window )?full|\d{3} tokens\S{0,40}(only|over|limit|maximum)\S{0,20}\d{3}",
        r"(chat|history|thread) (is |was )?too long|exceeds?\S{0,20}limit of \d{3,} tokens",
        r"(prompt|input|conversation|chat|history) (does not|doesnt) fit",
        r"inputs tokens \+ max_new_tokens must be",
        r"range of input length should be|model_context_window_exceeded",
    ),
    suspect=suspect_overflow,
    quotes_limit=True,
    cumulative=True,
    removable=False,
)
