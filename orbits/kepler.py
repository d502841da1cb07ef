"""Keplerian orbits under two-body motion or J2's secular drift, as STK's TwoBody and J2Perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.constants import EQUATORIAL_RADIUS_KM
from radioloom.orbits.earth import States, teme_from_icrf
from radioloom.orbits.fleet import Fleet
from radioloom.orbits.settings import KeplerianOrbit, Propagator
from radioloom.orbits.times import SECOND, Times

GM_KM3_S2 = 398600.4415
J2: dict[Propagator, float] = {"two_body": 0.0, "j2": 1.0826261738522e-3}
"""EGM2008's GM and J2, which reproduce STK's reports."""


class Rates(NamedTuple):
    """Radians a second."""

    mean_anomaly: FloatArray
    perigee: FloatArray
    node: FloatArray


def secular_rates(
    semi_major_axis_km: FloatArray | float,
    eccentricity: FloatArray | float,
    inclination_rad: FloatArray,
    j2: FloatArray | float,
) -> Rates:
    """First order in J2, with the perturbed mean motion in the drift of node and perigee."""
    squeeze = 1 - np.square(eccentricity)
    bulge = 1.5 * j2 * (EQUATORIAL_RADIUS_KM / (semi_major_axis_km * squeeze)) ** 2
    sin2 = np.sin(inclination_rad) ** 2
    motion = np.sqrt(GM_KM3_S2 / semi_major_axis_km**3) * (1 + bulge * np.sqrt(squeeze) * (1 - 1.5 * sin2))
    return Rates(motion, bulge * motion * (2 - 2.5 * sin2), -bulge * motion * np.cos(inclination_rad))


def _eccentric_anomaly(mean_anomaly: FloatArray, eccentricity: FloatArray) -> FloatArray:
    """Newton's method from pi, which converges for every ellipse. A fixed count keeps it repeatable."""
    if not eccentricity.any():
        return mean_anomaly
    target = mean_anomaly % (2 * np.pi)
    anomaly = np.full_like(target, np.pi)
    for _ in range(8 if eccentricity.max() < 0.5 else 24):
        anomaly -= (anomaly - eccentricity * np.sin(anomaly) - target) / (1 - eccentricity * np.cos(anomaly))
    return anomaly


@dataclass(frozen=True)
class KeplerFleet(Fleet):
    """One entry per satellite in each array. Angles are radians."""

    numbers: Sequence[int]
    names: Sequence[str]
    epoch: Times
    semi_major_axis_km: FloatArray
    eccentricity: FloatArray
    inclination: FloatArray
    node: FloatArray
    perigee: FloatArray
    mean_anomaly: FloatArray
    j2: FloatArray
    in_icrf: bool
    """Whether the elements refer to the ICRF, or else to the equator of date (TEME)."""

    @classmethod
    def from_orbits(cls, orbits: Sequence[KeplerianOrbit]) -> "KeplerFleet":
        def column(key: str) -> FloatArray:
            return np.array([getattr(orbit, key) or 0.0 for orbit in orbits])

        e, half_true = column("eccentricity"), np.radians(column("true_anomaly_deg")) / 2
        eccentric = 2 * np.arctan2(np.sqrt(1 - e) * np.sin(half_true), np.sqrt(1 + e) * np.cos(half_true))
        numbers = [place if orbit.number is None else orbit.number for place, orbit in enumerate(orbits, 1)]
        return cls(
            numbers,
            [orbit.name or str(number) for orbit, number in zip(orbits, numbers, strict=True)],
            np.array([orbit.epoch for orbit in orbits], "datetime64[us]"),
            column("semi_major_axis_km"),
            e,
            np.radians(column("inclination_deg")),
            np.radians(column("raan_deg")),
            np.radians(column("argument_of_perigee_deg")),
            # At most one of the two anomalies was given.
            np.radians(column("mean_anomaly_deg")) + eccentric - e * np.sin(eccentric),
            np.array([J2[orbit.propagator] for orbit in orbits]),
            in_icrf=True,
        )

    def part(self, members: slice) -> "KeplerFleet":
        names = [field.name for field in fields(self) if field.name != "in_icrf"]
        columns: dict[str, Any] = {name: getattr(self, name)[members] for name in names}
        return replace(self, **columns)

    def inertial(self, times: Times) -> States:
        """In the elements' own frame. As in STK, the velocity is that of the ellipse of the moment."""
        a, e = self.semi_major_axis_km, self.eccentricity
        elapsed_s = (times[:, None] - self.epoch) / SECOND
        rates = secular_rates(a, e, self.inclination, self.j2)
        anomaly = _eccentric_anomaly(self.mean_anomaly + rates.mean_anomaly * elapsed_s, e)
        cos, sin, minor = np.cos(anomaly), np.sin(anomaly), np.sqrt(1 - e * e)
        speed = np.sqrt(GM_KM3_S2 / a) / (1 - e * cos)
        to_perigee = np.exp(1j * (self.perigee + rates.perigee * elapsed_s))
        to_node = np.exp(1j * (self.node + rates.node * elapsed_s))

        def oriented(along_perigee: FloatArray, across: FloatArray) -> FloatArray:
            in_plane = (along_perigee + 1j * across) * to_perigee
            equatorial = (in_plane.real + 1j * in_plane.imag * np.cos(self.inclination)) * to_node
            return np.stack([equatorial.real, equatorial.imag, in_plane.imag * np.sin(self.inclination)], -1)

        return States(oriented(a * (cos - e), a * minor * sin), oriented(-speed * sin, speed * minor * cos))

    def teme(self, times: Times) -> States:
        return teme_from_icrf(self.inertial(times), times) if self.in_icrf else self.inertial(times)
