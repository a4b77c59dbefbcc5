"""Narrowing a query to the conversations that were updated since a given time."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime, timedelta

from convdoctor.model.times import moment
from convdoctor.stores.conditions import Range
from convdoctor.stores.database import Database


def updated_since(
    database: Database, table: str, id_column: str, time_column: str, since: datetime | None
) -> Collection[str] | None:
    """Return the ids of the rows from `since` on, and perhaps some older ones. None if the query cannot tell."""
    row = since and next(database.rows(table, columns=[time_column], limit=1), None)
    if not since or not row or not (time := moment(stored := row[time_column])):
        return None
    low: int | str
    if isinstance(stored, int | float):
        low = int(since.timestamp()) * max(round(stored / max(time.timestamp(), 1)), 1)  # in the column's own unit
    else:  # a whole day earlier, since the column may hold local time, and text is compared as text
        low = (since - timedelta(days=1)).date().isoformat()
    return {str(id) for (id,) in database.distinct(table, [id_column], {time_column: Range(low)})}
