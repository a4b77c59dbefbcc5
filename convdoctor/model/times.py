"""Parsing the timestamps that hosts store."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from convdoctor.model.messages import Moment

_EPOCH_AS_TEXT = r"1\d{9}(\d{3})?(\.\d+)?"
_DATE_AND_TIME_AS_DIGITS = r"20\d{12}"
_AS_GO_PRINTS_IT = r"(\S+ [\d:.]+) ([+-]\d{4}) \S"
_JULIAN_DAY_OF_1970 = 2_440_587.5
_CLOCK_DIFFERENCE = timedelta(minutes=5)
"""How far the clock of the machine that stored a time may be ahead of ours."""


def moment(stored: Moment, zone: tzinfo = UTC) -> datetime | None:
    """Read a stored time. One without a zone is taken to be in `zone`."""
    try:
        stored = _in_usual_form(stored)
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


def is_zoneless(stored: Moment) -> bool:
    """Tell whether a stored time names no time zone, so that it may be UTC or any local time."""
    return moment(stored) != moment(stored, timezone(timedelta(hours=1)))


def _in_usual_form(stored: Moment) -> Moment:
    """Convert the rarer forms of a time to ISO 8601, or to a Unix time in any unit."""
    if isinstance(stored, float) and 2_440_000 < stored < 2_500_000:
        return (stored - _JULIAN_DAY_OF_1970) * 86400
    if isinstance(stored, int) and 20_000_000_000_000 < stored < 21_000_000_000_000:
        stored = str(stored)
    if not isinstance(stored, str) or stored[10:11] == "T":
        return stored
    if re.fullmatch(_EPOCH_AS_TEXT, stored):
        return float(stored)
    if re.fullmatch(_DATE_AND_TIME_AS_DIGITS, stored):
        return f"{stored[:8]}T{stored[8:]}"
    from_go = re.match(_AS_GO_PRINTS_IT, stored)
    return from_go[1] + from_go[2] if from_go else stored


def latest_reading(stored: Moment, zones: Iterable[tzinfo]) -> datetime | None:
    """Return the latest past time that a stored time may mean, if it has no zone and may be in any of these."""
    readings = [reading for zone in zones if (reading := moment(stored, zone))]
    now = datetime.now(UTC) + _CLOCK_DIFFERENCE
    latest = max((reading for reading in readings if reading <= now), default=min(readings, default=None))
    is_only_a_date = isinstance(stored, str) and re.fullmatch(r"\d{4}-?\d\d-?\d\d", stored)
    return min(latest + timedelta(days=1), now) if latest and is_only_a_date else latest
