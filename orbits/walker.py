"""Walker constellations, and the sweep of one over many inclinations."""

from datetime import datetime

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.constants import EQUATORIAL_RADIUS_KM
from radioloom.orbits.kepler import J2, KeplerFleet, secular_rates
from radioloom.orbits.settings import Walker

# The plastic number's inverse powers step evenly through a square, as the golden ratio does along a line.
_STAGGER = (0.7548776662466927, 0.5698402909980532)


def radius_km(walker: Walker) -> float:
    if walker.altitude_km is None:
        raise ValueError("the constellation has no altitude: see SpectrumSettings.placed")
    return EQUATORIAL_RADIUS_KM + walker.altitude_km


def node_spread_rad(walker: Walker) -> float:
    """A delta pattern spreads its nodes around the whole equator, a star pattern over half of it."""
    return 2 * np.pi if walker.pattern == "delta" else np.pi


def _layout(walker: Walker) -> tuple[FloatArray, FloatArray]:
    """Each satellite's node and argument of latitude, plane by plane."""
    plane, slot = np.divmod(np.arange(walker.satellites), walker.satellites // walker.planes)
    node = np.radians(walker.raan_deg) + node_spread_rad(walker) * plane / walker.planes
    return node, 2 * np.pi * (slot * walker.planes + plane * walker.phasing) / walker.satellites


def walker_fleet(walker: Walker, epoch: datetime) -> KeplerFleet:
    """Satellites numbered from 1. At `epoch` the first is at its ascending node on the equator of date."""
    count, per_plane = walker.satellites, walker.satellites // walker.planes
    node, latitude_argument = _layout(walker)
    return KeplerFleet(
        range(1, count + 1),
        [f"P{index // per_plane + 1}-S{index % per_plane + 1}" for index in range(count)],
        np.full(count, np.datetime64(epoch, "us")),
        np.full(count, radius_km(walker)),
        np.zeros(count),
        np.full(count, np.radians(walker.inclination_deg)),
        node,
        np.zeros(count),
        latitude_argument,
        np.full(count, J2[walker.propagator]),
        in_icrf=False,
    )


class Sweep:
    """Copies of a constellation at inclinations from 0 up to 90 degrees.

    Copies that shared one node and phase would crowd onto the same few tracks, so each is shifted by a
    low-discrepancy share of the gap between planes and of the gap between neighbours.
    """

    def __init__(self, walker: Walker, constellations: int) -> None:
        copy = np.arange(constellations)
        self.inclination_rad = copy * (np.pi / 2 / constellations)
        self.node_shift_rad = copy * _STAGGER[0] % 1 * node_spread_rad(walker) / walker.planes
        self.phase_shift_rad = copy * _STAGGER[1] % 1 * 2 * np.pi * walker.planes / walker.satellites
        self._radius_km = radius_km(walker)
        self._rates = secular_rates(self._radius_km, 0.0, self.inclination_rad, J2[walker.propagator])
        self._node, self._phase = (np.float32(angles % (2 * np.pi)) for angles in _layout(walker))

    def fixed_positions_km(self, elapsed_s: float, sidereal_angle_rad: float) -> FloatArray:
        """(satellite, xyz), copy by copy, in single precision: good to 10 m and several times faster."""

        def column(values: FloatArray) -> FloatArray:
            return values.astype(np.float32)[:, None]

        turned = self.node_shift_rad + self._rates.node * elapsed_s - sidereal_angle_rad
        flown = self.phase_shift_rad + (self._rates.mean_anomaly + self._rates.perigee) * elapsed_s
        node, phase = self._node + column(turned % (2 * np.pi)), self._phase + column(flown % (2 * np.pi))
        along, across = self._radius_km * np.cos(phase), self._radius_km * np.sin(phase)
        level, up = (
            across * column(np.cos(self.inclination_rad)),
            across * column(np.sin(self.inclination_rad)),
        )
        cos, sin = np.cos(node), np.sin(node)
        return np.stack([along * cos - level * sin, along * sin + level * cos, up]).reshape(3, -1).T
