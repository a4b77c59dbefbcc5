"""Every record of the store can be decoded and is linked as its host expects.

Hosts report the damage and its effect; these rules give it a name and a severity.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convdoctor.model.conversation import Conversation, DamageKind, Demand, Effect
from convdoctor.model.findings import Severity
from convdoctor.rules.rule import ALWAYS, Hit, Rule

_SEVERITIES: dict[Effect, Severity] = {"fatal": "error", "lossy": "warning", "harmless": "note"}


def damage_hits(kind: DamageKind | Demand, conversation: Conversation) -> Iterator[Hit]:
    for damage in conversation.damage:
        if damage.kind == kind:
            yield Hit(damage, damage.message, [damage.fix] if damage.fix else [], ALWAYS, _SEVERITIES[damage.effect])


def _rule(kind: DamageKind, name: str, summary: str, explanation: str, cure: str, *errors: str) -> Rule:
    """Define a rule for a kind of damage. `errors` are what hosts say when they cannot load the store."""
    find = partial(damage_hits, kind)
    return Rule(name, summary, explanation, cure, find, errors=errors, removable=False, needs="damage")


RULES = (
    _rule(
        "unreadable",
        "unreadable-record",
        "A line, row or form cannot be decoded.",
        "Some hosts refuse to load the conversation. Others skip the record without a word, "
        "which can leave a call or a result without its partner.",
        "The record moves to the quarantine. Its content is never guessed at.",
        r"(session|conversation|history|transcript|rollout) (file |data )?(is )?corrupt",
    ),
    _rule(
        "torn",
        "torn-record",
        "The file ends inside a record.",
        "A crash or a full disk cut the last write short. A host that appends to the fragment loses the next "
        "record too. While the host is running, this may only be a write in progress.",
        "The fragment moves to the quarantine.",
    ),
    _rule(
        "unclosed",
        "unclosed-record",
        "A record lacks its closing bracket and swallows all that follow.",
        "The host takes the rest of the file for a torn tail, and drops it for good at its next write.",
        "The bracket is put back if there is only one place where it can go. Otherwise the repair declines.",
    ),
    _rule(
        "joined",
        "joined-records",
        "Several records share one line.",
        "A lost line break makes both records unreadable to most hosts, and with them whatever links to them.",
        "Each whole record gets a line of its own. A fragment moves to the quarantine.",
    ),
    _rule(
        "encoding",
        "invalid-encoding",
        "A record holds bytes or escapes that the host cannot decode.",
        "NUL bytes after a crash, bytes that are not UTF-8, half a surrogate pair or a byte order mark make "
        "the host skip the record or refuse the file.",
        "Stray bytes are taken out, and what is no character becomes U+FFFD.",
    ),
    _rule(
        "malformed",
        "malformed-record",
        "A record parses, but is not shaped as the host expects.",
        "The host stops on it or drops it.",
        "The value is put in the expected shape where that loses nothing. Otherwise it moves to the quarantine.",
        r"got unexpected (message )?type:",
        r"messages (do not match the|must be an?) (model|core|ui)message",
    ),
    _rule(
        "header",
        "invalid-header",
        "The file's header is missing, unreadable or at odds with the file.",
        "The host will not open the conversation without it.",
        "It is corrected where the right value is certain. Otherwise restore the file from a backup.",
    ),
    _rule(
        "sequence",
        "broken-sequence",
        "Sequence numbers skip, repeat or are missing.",
        "Hosts that number their records refuse a file in which the numbers do not run on, "
        "as after a record was deleted by hand.",
        "A gap is filled with tombstones, and a missing number is added.",
    ),
    _rule(
        "dangling",
        "dangling-parent",
        "A record links to one that is not there.",
        "The host follows links back from the newest record and stops at the gap, so everything earlier "
        "silently disappears from the request.",
        "The record is linked to the one before the gap.",
    ),
    _rule(
        "cycle",
        "parent-cycle",
        "Records link to each other in a ring.",
        "A host that follows the links never reaches the start, and may hang.",
        "The ring is opened at its earliest record.",
    ),
    _rule(
        "missing",
        "missing-file",
        "A record needs a file that is not there.",
        "An attached image or the conversation that this one was forked from is gone, and the host cannot load it.",
        "Put the file back. Where the reference alone can be dropped, the repair does that.",
    ),
)
