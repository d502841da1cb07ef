"""UTC instants: as users write them, and as arrays of microseconds."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from radioloom.arrays import FloatArray, IntArray

Times = NDArray[np.datetime64]

DAY_S = 86400.0
SECOND = np.timedelta64(1_000_000, "us")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)(.*)")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?!\d)(.*)")
_DAY_OF_YEAR = re.compile(r"(\d{4})-(\d{3})(?!\d)(.*)")
_NAMED_MONTH = re.compile(rf"(\d\d?)[- ]({'|'.join(MONTHS).upper()})[A-Z]*[- ](\d{{4}})(?!\d)(.*)")


def parse_time(text: str) -> datetime:
    """ISO 8601 (also with a day of the year) or STK's `22 May 2025 04:00:00`. No zone means UTC.

    >>> parse_time("2007-064T10:34:41.4Z").isoformat()
    '2007-03-05T10:34:41.400000'
    """
    plain = re.sub(r" ?(UTCG?|GMT)$", "", " ".join(text.upper().split()))
    try:
        if match := _YEAR_FIRST.fullmatch(plain) or _COMPACT.fullmatch(plain):
            day = datetime(int(match[1]), int(match[2]), int(match[3]))
        elif match := _DAY_OF_YEAR.fullmatch(plain):
            day = datetime(int(match[1]), 1, 1) + timedelta(int(match[2]) - 1)
            if day.year != int(match[1]):
                raise ValueError
        elif match := _NAMED_MONTH.fullmatch(plain):
            day = datetime(int(match[3]), MONTHS.index(match[2].title()) + 1, int(match[1]))
        else:
            raise ValueError
        clock = re.sub(r"^(\d):", r"0\1:", match.groups()[-1].lstrip("T "))
        # Python would read 04.30 as 0.3 seconds past four.
        if re.match(r"\d\d(:?\d\d)?[.,]", clock):
            raise ValueError
        return as_utc(datetime.fromisoformat(f"{day.date()}T{clock or '00:00'}"))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as 2025-05-22T04:00:00 (year first, UTC)") from None


def as_utc(moment: datetime) -> datetime:
    """The same instant in UTC without a zone. The machine's own zone plays no part."""
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    if not 1957 <= moment.year <= 2200:
        raise ValueError("the year must be from 1957 to 2200")
    return moment


def after(start: datetime, seconds: FloatArray | IntArray) -> Times:
    """Instants some seconds after `start`. Like SGP4, this counts no leap seconds."""
    times: Times = np.datetime64(start, "us") + np.rint(seconds * 1e6).astype("timedelta64[us]")
    return times


def unix_days(times: Times) -> tuple[IntArray, FloatArray]:
    """Whole days since 1970, and seconds into the day."""
    days, microseconds = np.divmod(times.astype("datetime64[us]").astype(np.int64), 86_400_000_000)
    return days, microseconds / 1e6
