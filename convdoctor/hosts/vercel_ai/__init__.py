"""The Vercel AI SDK's `UIMessage` and `ModelMessage`, wherever they are kept. Mirrors ai 7.1.21 and 6.0.347.

Every file and database is shown to this module, so it only looks for a first sign. The rest is imported after that.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Self, cast

from convdoctor.hostkit.host import Host, Sample

if TYPE_CHECKING:
    from convdoctor.options import Options
    from convdoctor.stores.database import Database

_SIGN = rb'"toolCallId"|"parts"\s*:\s*\[\s*\{'
MESSAGE_COLUMNS = ("parts", "content", "message", "messages", "data")


class VercelAi(Host):
    name = "vercel-ai"

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        if options.host != cls.name and not re.search(_SIGN, sample.head):
            return None
        from convdoctor.hosts.vercel_ai.files import ChatFile

        return cast("Self | None", ChatFile.for_file(sample, options))

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        if not any(table.has(column) for table in database.tables.values() for column in MESSAGE_COLUMNS):
            return None
        from convdoctor.hosts.vercel_ai.tables import ChatTables

        return cast("Self | None", ChatTables.for_database(database, options))
