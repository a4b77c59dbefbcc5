"""Parsing the timestamps that hosts store."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

from convdoctor.model.messages import Moment

_EPOCH_AS_TEXT = r"1\d{9}(\d{3})?(\.\d+)?"
_JULIAN_DAY_OF_1970 = 2_440_587.5
_CLOCK_DIFFERENCE = timedelta(minutes=5)
"""How far the clock of the machine that stored a time may be ahead of ours."""


def moment(stored: Moment, zone: tzinfo = UTC) -> datetime | None:
    """Read a Unix time in any unit, a Julian day or ISO 8601. A time without a zone is taken to be in `zone`."""
    try:
        if isinstance(stored, str) and re.fullmatch(_EPOCH_AS_TEXT, stored):
            stored = float(stored)
        if isinstance(stored, float) and 2_440_000 < stored < 2_500_000:
            stored = (stored - _JULIAN_DAY_OF_1970) * 86400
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
    latest = max((reading for reading in readings if reading <= now), default=min(readings, default=None))
    is_only_a_date = isinstance(stored, str) and re.fullmatch(r"\d{4}-?\d\d-?\d\d", stored)
    return min(latest + timedelta(days=1), now) if latest and is_only_a_date else latest
