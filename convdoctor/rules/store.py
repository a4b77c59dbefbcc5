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
        "A line, row or S-expression cannot be decoded.",
        "Some hosts refuse to load the conversation. Others silently skip the record, which can leave a tool call "
        "without its result, or a result without its call.",
        "The record is moved to the quarantine. convdoctor never guesses its content.",
        r"(session|conversation|history|transcript|rollout) (file |data )?(is )?corrupt",
    ),
    _rule(
        "torn",
        "torn-record",
        "The file ends in the middle of a record.",
        "A crash or a full disk interrupted the last write. If the host appends to the incomplete record, the next "
        "record is lost too. While the host is running, this may only be a write in progress.",
        "The incomplete record is moved to the quarantine.",
    ),
    _rule(
        "unclosed",
        "unclosed-record",
        "A record has no closing bracket, so the records after it are read as part of it.",
        "The host treats the rest of the file as one incomplete record, and permanently deletes it at its next write.",
        "The bracket is restored if there is only one place where it can go. Otherwise the repair is declined.",
    ),
    _rule(
        "joined",
        "joined-records",
        "Several records share one line.",
        "A line break was lost. Most hosts then cannot read either record, and also lose the records that "
        "link to them.",
        "Each complete record is put on its own line. An incomplete one is moved to the quarantine.",
    ),
    _rule(
        "encoding",
        "invalid-encoding",
        "A record holds bytes or escapes that the host cannot decode.",
        "The record has NUL bytes from a crash, invalid UTF-8, half a surrogate pair or a byte order mark. The host "
        "skips the record or refuses the file.",
        "Stray bytes are removed, and invalid characters are replaced with U+FFFD.",
    ),
    _rule(
        "malformed",
        "malformed-record",
        "A record parses, but does not have the structure that the host expects.",
        "The host either fails when it reads the record, or drops it.",
        "The value is converted to the expected structure if that loses nothing. Otherwise it is moved to the "
        "quarantine.",
        r"got unexpected (message )?type:",
        r"messages (do not match the|must be an?) (model|core|ui)message",
    ),
    _rule(
        "header",
        "invalid-header",
        "The file's header is missing, unreadable or does not match the file.",
        "The host cannot open the conversation without a valid header.",
        "The header is corrected if the right value is certain. Otherwise, restore the file from a backup.",
    ),
    _rule(
        "sequence",
        "broken-sequence",
        "Sequence numbers skip, repeat or are missing.",
        "Some hosts number their records, and refuse a file in which the numbers are not consecutive. "
        "Deleting a record "
        "by hand is one cause.",
        "A gap is filled with placeholder records (tombstones), and a missing number is added.",
    ),
    _rule(
        "dangling",
        "dangling-parent",
        "A record links to a parent record that does not exist.",
        "The host follows links back from the newest record and stops at the gap, so everything earlier "
        "silently disappears from the request.",
        "The record is linked to the last record before the gap.",
    ),
    _rule(
        "cycle",
        "parent-cycle",
        "The records' parent links form a cycle.",
        "A host that follows the links never reaches the start, and may hang.",
        "The cycle is broken at its earliest record.",
    ),
    _rule(
        "missing",
        "missing-file",
        "A record refers to a file that does not exist.",
        "An attached image is missing, or the conversation that this one was forked from. The host cannot load the "
        "conversation without it.",
        "Restore the file. If the reference to it can be removed on its own, the repair removes it.",
    ),
)
