"""Parsing the timestamps that hosts store."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

from convdoctor.model.messages import Moment

_CLOCK_DIFFERENCE = timedelta(minutes=5)
"""How far the clock of the machine that stored a time may be ahead of ours."""


def moment(stored: Moment, zone: tzinfo = UTC) -> datetime | None:
    """Read Unix seconds, milli-, micro- or nanoseconds and ISO 8601. A time without a zone is taken to be in `zone`."""
    try:
        if isinstance(stored, int | float):
            while 1e11 < stored < 1e20:
                stored /= 1000
            return datetime.fromtimestamp(stored, UTC)
        time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
        if not isinstance(time, datetime):
            return None
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None


def latest_reading(stored: Moment, zones: Iterable[tzinfo]) -> datetime | None:
    """Return the latest past time that a stored time may mean, if it has no zone and may be in any of these."""
    readings = [reading for zone in zones if (reading := moment(stored, zone))]
    now = datetime.now(UTC) + _CLOCK_DIFFERENCE
    return max((reading for reading in readings if reading <= now), default=min(readings, default=None))
