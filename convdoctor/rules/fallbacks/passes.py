"""The edits that make up each fallback, in the order in which they are made.

A pass is a function that finds one kind of thing to change. The history is read again after each, so a pass can rely
on those before it. Many are the checks of ordinary rules, used here whatever the provider is known to accept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from convdoctor.model.conversation import Conversation
from convdoctor.rules import fallbacks
from convdoctor.rules.calls import arguments
from convdoctor.rules.content import chat_content, empty
from convdoctor.rules.fallbacks import as_text, attachments, calls, content, keys, reasoning, system, turns
from convdoctor.rules.pairing import duplicates, misplaced, orphan
from convdoctor.rules.roles import unknown as unknown_roles
from convdoctor.rules.rule import Hit
from convdoctor.rules.turns import lone_object, text_after_call

Find: TypeAlias = Callable[[Conversation], Iterable[Hit]]

TIDYING: Sequence[Find] = (
    content.blank_blocks,
    empty.find_messages,
    content.blank_results,
    content.lists_of_text,
    content.forms_of_a_variant,
)
"""A step that adds or empties messages ends with these, so that it leaves step 1 nothing more to do."""

PASSES: Mapping[str, Sequence[Find]] = {
    fallbacks.SHAPE.name: (
        keys.legacy_function_turns,
        unknown_roles.find,
        keys.missing_keys,
        lone_object.find,
        content.values_as_text,
        as_text.unknown_blocks,
        keys.text_in_undefined_keys,
        keys.undefined_keys,
        arguments.find_invalid,
        arguments.find_not_object,
        calls.invalid_names,
        content.refusals,
        content.control_characters,
        content.leaked_tokens,
        *TIDYING,
        chat_content.find_empty_array,
        content.null_beside_calls,
    ),
    fallbacks.REASONING.name: (reasoning.blocks, reasoning.keys_and_signatures, reasoning.provider_marks, *TIDYING),
    fallbacks.SYSTEM.name: (system.leading_messages, system.later_messages, *TIDYING),
    fallbacks.CALLS.name: (
        duplicates.find_results,
        orphan.find,
        misplaced.find,
        calls.separated_results,
        calls.missing_results,
        text_after_call.find,
        calls.content_beside_results,
        calls.parallel_calls,
        calls.media_in_results,
        calls.unusual_ids,
        *TIDYING,
    ),
    fallbacks.TURNS.name: (turns.speakers_names, turns.same_side_twice, turns.opening, *TIDYING),
    fallbacks.OLD_TOOLS.name: (as_text.old_exchanges, reasoning.placeholders, turns.same_side_twice, *TIDYING),
    fallbacks.ALL_TEXT.name: (
        as_text.all_exchanges,
        reasoning.placeholders,
        turns.same_side_twice,
        turns.opening,
        *TIDYING,
    ),
    fallbacks.NO_SYSTEM.name: (system.whole_prompt, keys.cache_markers, *TIDYING),
    fallbacks.TEXT_FILES.name: (attachments.text_files, *TIDYING),
    fallbacks.ENDING.name: (turns.ending,),
    fallbacks.TOKENS.name: (content.all_tokens,),
    fallbacks.ATTACHMENTS.name: (attachments.find,),
}
