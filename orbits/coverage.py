"""Whether a Walker constellation keeps every emitter inside the sensor cones of enough satellites."""

from datetime import datetime

import numpy as np

from radioloom.arrays import FloatArray, IntArray
from radioloom.errors import InputError
from radioloom.jit import kernel
from radioloom.orbits.earth import unit
from radioloom.orbits.fleet import Fleet, batches
from radioloom.orbits.kepler import J2, secular_rates
from radioloom.orbits.settings import Design, Walker
from radioloom.orbits.times import after
from radioloom.orbits.walker import node_spread_rad, radius_km, walker_fleet

MAX_CHECKS = 2e7


def _seconds(design: Design) -> FloatArray:
    return np.append(np.arange(0, design.hours * 3600, design.step_s), design.hours * 3600)


def fewest_in_view(walker: Walker, emitters: Fleet, start: datetime, design: Design) -> int:
    """The full simulation: propagate every satellite, and test every cone on every emitter at every step."""
    observers, times = walker_fleet(walker, start), after(start, _seconds(design))
    fewest = walker.satellites
    for some in batches(times.size, len(emitters) * len(observers)):
        sensors_km = observers.teme(times[some]).position_km
        targets_km = emitters.teme(times[some]).position_km
        sight = unit(targets_km[:, :, None] - sensors_km[:, None])
        inside = np.vecdot(sight, unit(sensors_km)[:, None]) >= np.cos(np.radians(design.cone_half_angle_deg))
        fewest = inside.sum(-1)[np.isfinite(targets_km[..., 0])].min(initial=fewest)
    return int(fewest)


class Coverage:
    """Scores many constellations that differ from `base` in size, planes, phasing and inclination.

    A check is one emitter at one step. The checks are shuffled, so that the first few are a fair sample.
    """

    def __init__(
        self, base: Walker, emitters: Fleet, start: datetime, design: Design, rng: np.random.Generator
    ) -> None:
        if len(emitters) * design.hours * 3600 / design.step_s > MAX_CHECKS:
            raise InputError(
                f"{len(emitters)} emitters over {design.hours:g} hours in steps of {design.step_s:g} s is "
                f"more than {MAX_CHECKS:.0e} checks. Take fewer emitters, fewer hours or longer steps."
            )
        seconds, orbit_km = _seconds(design), radius_km(base)
        position_km = emitters.teme(after(start, seconds)).position_km
        distance_km = np.linalg.norm(position_km, axis=-1)
        if (low := np.flatnonzero((distance_km <= orbit_km).any(0))).size:
            raise InputError(
                f"{emitters.names[low[0]]} ({emitters.numbers[low[0]]}) comes below the observers at "
                f"{base.altitude_km:g} km, whose sensors look up. Lower walker.altitude_km or leave it out."
            )
        step, emitter = np.nonzero(np.isfinite(distance_km))
        if not step.size:
            raise InputError("Every emitter has decayed before the start.")
        cone = np.radians(design.cone_half_angle_deg)
        # A cone holds the emitter when, seen from the Earth's centre, satellite and emitter are this close.
        reach = cone - np.arcsin(orbit_km * np.sin(cone) / distance_km[step, emitter])
        checks = np.column_stack([unit(position_km[step, emitter]), np.cos(reach), seconds[step]])
        self._checks = checks[rng.permutation(len(checks))]
        inclination = np.radians(np.array(design.inclinations_deg, float))
        rates = secular_rates(orbit_km, 0.0, inclination, J2[base.propagator])
        self._orbits = np.column_stack(
            [np.cos(inclination), np.sin(inclination), rates.node, rates.mean_anomaly + rates.perigee]
        )
        self._rules = (float(np.radians(base.raan_deg)), node_spread_rad(base), design.in_view)
        self.checks = len(checks)

    def shortfall(self, candidate: IntArray) -> float:
        """The mean share of the required views that is missing, over all checks. 0 means covered.

        A candidate is (satellites, planes, phasing, index of the inclination).
        """
        missing, _ = _missing_views(candidate[None], self._checks, self._orbits, *self._rules, False)
        return float(missing[0]) / (self.checks * self._rules[2])

    def screen(self, candidates: IntArray) -> tuple[IntArray | None, int]:
        """The first candidate with no gap, and how many checks it took to get there."""
        missing, done = _missing_views(candidates, self._checks, self._orbits, *self._rules, True)
        return next(iter(candidates[missing == 0]), None), done


@kernel
def _missing_views(
    candidates: IntArray,
    checks: FloatArray,
    orbits: FloatArray,
    first_node: float,
    node_spread: float,
    wanted: int,
    stop_at_gap: bool,
) -> tuple[IntArray, int]:
    """The satellites of a plane that see an emitter fill one arc, so they need only be counted."""
    missing, done = np.zeros(len(candidates), np.int64), 0
    for c in range(len(candidates)):
        size, planes, phasing, tilt = candidates[c, 0], candidates[c, 1], candidates[c, 2], candidates[c, 3]
        slots_per_rad = size / planes / (2 * np.pi)
        cos_turn, sin_turn = np.cos(node_spread / planes), np.sin(node_spread / planes)
        for k in range(len(checks)):
            cos_reach, seconds = checks[k, 3], checks[k, 4]
            node = first_node + orbits[tilt, 2] * seconds
            # The emitter's direction, in axes that turn with the node from plane to plane.
            x = checks[k, 0] * np.cos(node) + checks[k, 1] * np.sin(node)
            y = checks[k, 1] * np.cos(node) - checks[k, 0] * np.sin(node)
            seen = 0
            for plane in range(planes):
                across = y * orbits[tilt, 0] + checks[k, 2] * orbits[tilt, 1]
                in_plane = np.sqrt(x * x + across * across)
                if in_plane >= cos_reach:
                    arc = np.arccos(cos_reach / in_plane)
                    ahead = (
                        np.arctan2(across, x) - orbits[tilt, 3] * seconds - 2 * np.pi * plane * phasing / size
                    )
                    seen += (
                        int(np.floor((ahead + arc) * slots_per_rad) - np.ceil((ahead - arc) * slots_per_rad))
                        + 1
                    )
                    if seen >= wanted:
                        break
                x, y = x * cos_turn + y * sin_turn, y * cos_turn - x * sin_turn
            done += 1
            missing[c] += max(wanted - seen, 0)
            if stop_at_gap and missing[c]:
                break
        if stop_at_gap and not missing[c]:
            break
    return missing, done
