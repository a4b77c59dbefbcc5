"""What messages and their blocks hold."""

from convdoctor.rules.content import blocks, cache_markers, chat_content, empty, error_results, fields, surrogates

RULES = (
    empty.MESSAGE,
    empty.TEXT_BLOCK,
    chat_content.EMPTY_ARRAY,
    chat_content.NULL,
    error_results.EMPTY,
    error_results.MEDIA_INSIDE,
    blocks.FOREIGN,
    blocks.UNSUPPORTED,
    surrogates.RULE,
    fields.RULE,
    cache_markers.RULE,
)
