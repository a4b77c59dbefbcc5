"""Kilo Code's command line: a fork of opencode, with a database of its own. Mirrors 7.7.9."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Self

from convdoctor.formats.opencode.host import OpencodeTables
from convdoctor.model.conversation import Conversation
from convdoctor.model.records import Json, dig
from convdoctor.options import Options
from convdoctor.stores.database import Database


class KiloCode(OpencodeTables):
    name = "kilo-code"
    program = "kilo"
    heals_since = "7.7.9"

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        is_named = options.host == cls.name or re.fullmatch(r"kilo(-.+)?\.db", os.path.basename(database.name))
        host = super().for_database(database, options) if is_named or "kilo_board" in database.tables else None
        if host:
            host.tables = list(database.tables)  # Its board's messages are never sent, so no other host reads them.
        return host

    def is_sent(self, part: Json) -> bool:
        is_transient = dig(part, ("metadata", "kilocode.lifecycle")) == "transient"
        return part.get("type") != "text" or not is_transient

    def resume_command(self, conversation: Conversation) -> Sequence[str] | None:
        return ["kilo", "--session", conversation.id]
