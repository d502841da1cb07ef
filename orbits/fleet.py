"""Groups of satellites, and SGP4 for those that come as element sets."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
from sgp4.api import SatrecArray

from radioloom.errors import InputError
from radioloom.orbits.earth import UNIX_EPOCH_JD, States, fixed_from_geodetic, fixed_from_teme, ground_normal
from radioloom.orbits.element_set import ElementSet
from radioloom.orbits.settings import Station
from radioloom.orbits.times import DAY_S, Times, unix_days

# An orbit whose mean perigee is under 100 km may touch the ground between two probes.
_RISKY_PERIGEE_RADII = 1 + 100 / 6378.135
_DECAY_STEP_MIN = 0.25
_BATCH_STATES = 500_000


class Fleet(ABC):
    """Satellites that can say where they are during one run."""

    numbers: Sequence[int]
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.numbers)

    @abstractmethod
    def teme(self, times: Times) -> States: ...

    @abstractmethod
    def part(self, members: slice) -> "Fleet": ...

    def fixed(self, times: Times) -> States:
        return fixed_from_teme(self.teme(times), times)

    def decays(self) -> dict[int, datetime]:
        """When each satellite that is gone by the end of the run was lost."""
        return {}


class GroundStation:
    """Stands still in Earth-fixed axes, and can take a fleet's place as the receiving end."""

    numbers = (0,)

    def __init__(self, place: Station) -> None:
        self.place = place
        self.names = ("station",)
        self.position_km = fixed_from_geodetic(place.lat_deg, place.lon_deg, (place.height_m or 0) / 1e3)
        self.up = ground_normal(fixed_from_geodetic(place.lat_deg, place.lon_deg, 0.0))

    def __len__(self) -> int:
        return 1

    def part(self, members: slice) -> "GroundStation":
        return self

    def fixed(self, times: Times) -> States:
        return States(np.tile(self.position_km, (times.size, 1, 1)), np.zeros((times.size, 1, 3)))


def batches(count: int, instants: int) -> list[slice]:
    """Slices of a fleet whose states take some tens of megabytes at most."""
    size = max(_BATCH_STATES // instants, 1)
    return [slice(first, first + size) for first in range(0, count, size)]


@dataclass(frozen=True)
class _Leg:
    """An element set, the time from which it is the nearest one, and the span in which SGP4 holds."""

    elements: ElementSet
    since: datetime
    alive: tuple[datetime, datetime]


class Sgp4Fleet(Fleet):
    """At each instant, each satellite follows its element set that is nearest in time."""

    def __init__(self, legs: Sequence[Sequence[_Leg]]) -> None:
        self._legs = legs
        self.numbers = [own[0].elements.number for own in legs]
        self.names = [own[-1].elements.name for own in legs]

    @classmethod
    def for_run(
        cls, sets: Iterable[ElementSet], start: datetime, stop: datetime, max_age_days: float = 30
    ) -> "Sgp4Fleet":
        """Satellites keep the order of their first sets. Of two sets with one epoch, the later one counts."""
        by_number: dict[int, dict[datetime, ElementSet]] = defaultdict(dict)
        for one in sets:
            by_number[one.number][one.epoch] = one
        spans = [_spans([own[epoch] for epoch in sorted(own)], start, stop) for own in by_number.values()]
        _check_ages(spans, max_age_days)
        return cls([[_leg(*span) for span in own] for own in spans])

    def part(self, members: slice) -> "Sgp4Fleet":
        return Sgp4Fleet(self._legs[members])

    def decays(self) -> dict[int, datetime]:
        return {number: since for number, since, until in self.outages() if until == datetime.max}

    def outages(self) -> list[tuple[int, datetime, datetime]]:
        """Number, start and end of each span in which SGP4 fails. A decay ends at `datetime.max`.

        A satellite that has a later set was still in orbit, so its outage ends when that set takes over.
        """
        found: list[tuple[int, datetime, datetime]] = []
        for number, own in zip(self.numbers, self._legs, strict=True):
            for leg, end in zip(own, [*(leg.since for leg in own[1:]), datetime.max], strict=True):
                first, last = leg.alive
                for since, until in ((leg.since, min(first, end)), (last, end)):
                    if since >= until:
                        continue
                    if found and found[-1][0] == number and since <= found[-1][2]:
                        found[-1] = number, found[-1][1], until
                    else:
                        found.append((number, since, until))
        return found

    def teme(self, times: Times) -> States:
        days, seconds = unix_days(times)
        whole, fraction = UNIX_EPOCH_JD + days, seconds / DAY_S
        records = SatrecArray([own[0].elements.satrec() for own in self._legs])
        errors, position, velocity = records.sgp4(whole, fraction)
        gone = errors != 0
        for index, own in enumerate(self._legs):
            if len(own) == 1 and own[0].alive == (datetime.min, datetime.max):
                continue
            switches = np.array([leg.since for leg in own[1:]], "datetime64[us]")
            nearest = np.searchsorted(switches, times, side="right")
            for which in np.unique(nearest):
                leg, used = own[which], nearest == which
                found = leg.elements.satrec().sgp4_array(whole[used], fraction[used])
                gone[index, used], position[index, used], velocity[index, used] = found
                first, last = np.array(leg.alive, "datetime64[us]")
                gone[index] |= used & ((times <= first) | (times >= last))
        position[gone] = velocity[gone] = np.nan
        return States(position.swapaxes(0, 1), velocity.swapaxes(0, 1))


_Span = tuple[ElementSet, datetime, datetime]


def _spans(sets: list[ElementSet], start: datetime, stop: datetime) -> list[_Span]:
    """The part of the run in which each of one satellite's sets is the nearest."""
    switches = [datetime.min, *(a.epoch + (b.epoch - a.epoch) / 2 for a, b in pairwise(sets)), datetime.max]
    return [
        (one, max(since, start), min(until, stop))
        for one, (since, until) in zip(sets, pairwise(switches), strict=True)
        if since <= stop and until > start
    ]


def _check_ages(spans: list[list[_Span]], max_age_days: float) -> None:
    stale = {}
    for own in spans:
        age, one = max((abs(moment - one.epoch), one) for one, *ends in own for moment in ends)
        if age / timedelta(days=1) > max_age_days:
            stale[one] = age / timedelta(days=1)
    if stale:
        worst = max(stale, key=stale.__getitem__)
        raise InputError(
            f"The elements of {len(stale)} satellite(s) are more than {max_age_days:g} days from the run: "
            f"those of {worst.name} ({worst.number}) date from {worst.epoch:%Y-%m-%d}, "
            f"{stale[worst]:.1f} days away. Move the start, use elements from that time (CelesTrak serves "
            "only the latest), leave those satellites out, or raise max_age_days (--max-age-days)."
        )


def _leg(elements: ElementSet, since: datetime, until: datetime) -> _Leg:
    record, epoch, minute = elements.satrec(), elements.epoch, timedelta(minutes=1)
    if record.error:
        return _Leg(elements, since, (datetime.min, min(since, epoch)))
    before = _first_failure_min(record, (since - epoch) / minute) if since < epoch else None
    after = _first_failure_min(record, (until - epoch) / minute) if until > epoch else None
    first = datetime.min if before is None else epoch + before * minute
    return _Leg(elements, since, (first, datetime.max if after is None else epoch + after * minute))


def _first_failure_min(record: Any, reach_min: float) -> float | None:
    """Minutes from the epoch to where SGP4 first fails, looking as far as `reach_min` (negative: backward).

    SGP4's drag polynomial takes a decayed orbit through the Earth and out again with no error code. That
    passage lasts longer than the decay before it, so probes at halving distances cannot step over it.
    """
    sign, probes_min = math.copysign(1, reach_min), [abs(reach_min)]
    while probes_min[-1] > 10:
        probes_min.append(max(probes_min[-1] / 2, probes_min[-1] - 5 * 1440))
    safe_min = 0.0
    for probe_min in reversed(probes_min):
        if record.sgp4_tsince(sign * probe_min)[0] or record.am * (1 - record.em) < _RISKY_PERIGEE_RADII:
            break
        safe_min = probe_min
    else:
        return None
    for day in range(int(safe_min // 1440), int(probes_min[0] // 1440) + 1):
        minutes = day * 1440 + np.arange(0, 1440, _DECAY_STEP_MIN)
        minutes = sign * minutes[minutes <= probes_min[0]]
        whole = np.full(minutes.size, record.jdsatepoch)
        if (errors := record.sgp4_array(whole, record.jdsatepochF + minutes / 1440)[0]).any():
            return float(minutes[np.flatnonzero(errors)[0]])
    return None
