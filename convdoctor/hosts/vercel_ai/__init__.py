"""The Vercel AI SDK's `UIMessage` and `ModelMessage`, in files or tables. Mirrors ai 7.1.21 and 6.0.347."""

from __future__ import annotations

from typing import Self, cast

from convdoctor.hostkit.host import Host, Sample
from convdoctor.hosts.vercel_ai.files import ChatFile
from convdoctor.hosts.vercel_ai.sending import AiSdkHost
from convdoctor.hosts.vercel_ai.tables import ChatTables
from convdoctor.options import Options
from convdoctor.stores.database import Database


class VercelAi(Host):
    """It hands a file to `ChatFile`, and a database to `ChatTables`."""

    name = AiSdkHost.name

    @classmethod
    def for_file(cls, sample: Sample, options: Options) -> Self | None:
        return cast("Self | None", ChatFile.for_file(sample, options))

    @classmethod
    def for_database(cls, database: Database, options: Options) -> Self | None:
        return cast("Self | None", ChatTables.for_database(database, options))
