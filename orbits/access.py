"""When satellites see each other, or a ground station sees them."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from radioloom.arrays import FloatArray, IntArray
from radioloom.constants import EQUATORIAL_RADIUS_KM
from radioloom.errors import InputError
from radioloom.jit import kernel
from radioloom.orbits.earth import POLAR_RADIUS_KM
from radioloom.orbits.fleet import Fleet, GroundStation, batches
from radioloom.orbits.times import after

MAX_PAIR_MINUTES = 1e9
MAX_WINDOWS = 10_000_000

_STEP_S = 60.0
"""Cubic interpolation between states this far apart is within a metre of a low orbit."""
_HALVINGS = 20
_PEAK_ROUNDS = 16


class Windows(NamedTuple):
    """One entry per window, sorted by first satellite, second satellite and time."""

    first: IntArray
    second: IntArray
    """Indices into the two fleets."""
    start_s: FloatArray
    stop_s: FloatArray


def find_windows(
    first: Fleet,
    second: Fleet | GroundStation,
    start: datetime,
    duration_s: float,
    *,
    grazing_altitude_km: float = 0,
    min_elevation_deg: float = 0,
) -> Windows:
    """Spans of straight-line visibility, cut off at the run's ends. Light time and refraction are left out.

    Between satellites the line must clear the WGS84 ellipsoid by `grazing_altitude_km`. From a station
    it must rise `min_elevation_deg` above the horizon. Windows and gaps shorter than the step are found too.
    """
    if len(first) * len(second) * (duration_s / _STEP_S + 3) > MAX_PAIR_MINUTES:
        raise InputError(
            f"{len(first)} x {len(second)} pairs over {duration_s / 3600:g} hours is more than "
            f"{MAX_PAIR_MINUTES:.0e} pair-minutes. Select fewer satellites or fewer hours."
        )
    # One node beyond each end, so that a peak in the first or last minute has neighbours.
    times = after(start, np.arange(-1, np.ceil(duration_s / _STEP_S) + 2) * _STEP_S)
    if isinstance(second, GroundStation):
        rule = np.array([*second.up, np.sin(np.radians(min_elevation_deg))])
    else:
        rule = np.array([EQUATORIAL_RADIUS_KM, POLAR_RADIUS_KM]) + grazing_altitude_km

    def tracks(fleet: Fleet | GroundStation) -> FloatArray:
        return np.ascontiguousarray(np.concatenate(fleet.fixed(times), -1).swapaxes(0, 1))

    found, room = [], MAX_WINDOWS
    for some in batches(len(first), times.size):
        own = tracks(first.part(some))
        for others in batches(len(second), times.size):
            rows = _windows(own, tracks(second.part(others)), rule, room).reshape(-1, 4)
            if (room := room - len(rows)) < 0:
                raise InputError(
                    f"There are more than {MAX_WINDOWS:,} windows. Select fewer satellites or fewer hours."
                )
            found.append(rows + np.array([some.start, others.start, -1, -1]))
    rows = np.concatenate(found)
    rows[:, 2:] = np.clip(rows[:, 2:] * _STEP_S, 0, duration_s)
    rows = rows[rows[:, 3] > rows[:, 2]]
    rows = rows[np.lexsort(rows.T[2::-1])]
    return Windows(rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 2], rows[:, 3])


@kernel
def _windows(first: FloatArray, second: FloatArray, rule: FloatArray, most: int) -> FloatArray:
    """Flat rows of (first, second, start, stop), in steps, from tracks of (satellite, node, state).

    It gives up once it has more than `most` rows.
    """
    nodes = first.shape[1]
    margins, edges = np.empty(nodes), np.empty(2 * nodes + 2)
    rows = [0.0][:0]
    for i in range(len(first)):
        if len(rows) > 4 * most:
            break
        for j in range(len(second)):
            a, b = first[i], second[j]
            for k in range(nodes):
                margins[k] = _margin(a[k, 0], a[k, 1], a[k, 2], b[k, 0], b[k, 1], b[k, 2], rule)
            edges[0], count = 0.0, int(margins[0] > 0)
            for k in range(1, nodes):
                here = margins[k]
                if (here > 0) != (margins[k - 1] > 0):
                    edges[count] = _crossing(a, b, rule, k - 1.0, float(k), here > 0)
                    count += 1
                elif k + 1 < nodes:
                    # The margin may touch zero between nodes where it turns back close to zero.
                    side = 1.0 if here > 0 else -1.0
                    before, beyond = side * (margins[k - 1] - here), side * (margins[k + 1] - here)
                    if before > 0 and beyond >= 0 and abs(here) < 4 * (before + beyond):
                        turn = _turning_point(a, b, rule, k - 1.0, k + 1.0, side)
                        if side * _margin_at(a, b, rule, turn) < 0:
                            edges[count] = _crossing(a, b, rule, k - 1.0, turn, here <= 0)
                            edges[count + 1] = _crossing(a, b, rule, turn, k + 1.0, here > 0)
                            count += 2
            edges[count] = nodes
            for k in range(0, count, 2):
                for value in (float(i), float(j), edges[k], edges[k + 1]):
                    rows.append(value)
    return np.array(rows)


@kernel
def _crossing(a: FloatArray, b: FloatArray, rule: FloatArray, low: float, high: float, rising: bool) -> float:
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if (_margin_at(a, b, rule, middle) > 0) == rising:
            high = middle
        else:
            low = middle
    return (low + high) / 2


@kernel
def _turning_point(
    a: FloatArray, b: FloatArray, rule: FloatArray, low: float, high: float, side: float
) -> float:
    """Where side x margin is least."""
    for _ in range(_PEAK_ROUNDS):
        middle = (low + high) / 2
        if side * (_margin_at(a, b, rule, middle + 1e-6) - _margin_at(a, b, rule, middle)) > 0:
            high = middle
        else:
            low = middle
    return (low + high) / 2


@kernel
def _margin_at(a: FloatArray, b: FloatArray, rule: FloatArray, steps: float) -> float:
    """By Hermite interpolation between two nodes."""
    k = min(int(steps), len(a) - 2)
    t = steps - k
    rise, out, back = t * t * (3 - 2 * t), _STEP_S * t * (1 - t) ** 2, _STEP_S * t * t * (t - 1)

    def at(track: FloatArray, axis: int) -> float:
        moved = (track[k + 1, axis] - track[k, axis]) * rise
        return float(track[k, axis] + moved + track[k, axis + 3] * out + track[k + 1, axis + 3] * back)

    return _margin(at(a, 0), at(a, 1), at(a, 2), at(b, 0), at(b, 1), at(b, 2), rule)


@kernel
def _margin(ax: float, ay: float, az: float, bx: float, by: float, bz: float, rule: FloatArray) -> float:
    """Positive while in view. `rule` is a station's vertical and lowest sine, or the two blocking radii."""
    dx, dy, dz = ax - bx, ay - by, az - bz
    if rule.size == 4:
        margin = (dx * rule[0] + dy * rule[1] + dz * rule[2]) / np.sqrt(dx * dx + dy * dy + dz * dz) - rule[3]
    else:
        # Stretched along the axis, the ellipsoid is a sphere.
        dz, bz = dz * rule[0] / rule[1], bz * rule[0] / rule[1]
        along = -(bx * dx + by * dy + bz * dz) / (dx * dx + dy * dy + dz * dz + 1e-12)
        along = min(max(along, 0.0), 1.0)
        margin = ((bx + along * dx) ** 2 + (by + along * dy) ** 2 + (bz + along * dz) ** 2) / rule[0] ** 2 - 1
    return float(margin) if margin == margin else -1.0
