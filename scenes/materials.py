"""The ITU-R P.2040 materials that scenes are made of, under Sionna's names."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from radioloom.arrays import ComplexArray, FloatArray
from radioloom.constants import SPEED_OF_LIGHT_M_S
from radioloom.errors import InputError

_VACUUM_PERMITTIVITY_F_M = 8.8541878188e-12

THICKNESS_M = 0.1
"""Every surface reflects as a slab this thick, which is Sionna's default."""


@dataclass(frozen=True)
class Material:
    """Relative permittivity a f^b and conductivity c f^d in S/m, with f in GHz (P.2040, Table 3)."""

    a: float
    b: float
    c: float
    d: float
    min_ghz: float
    max_ghz: float

    def covers(self, frequency_hz: float) -> bool:
        return self.min_ghz <= frequency_hz / 1e9 <= self.max_ghz

    def reflection(self, frequency_hz: float, cos_incidence: FloatArray) -> tuple[ComplexArray, ComplexArray]:
        """The TE and TM reflection coefficients of a single-layer slab in air."""
        ghz = frequency_hz / 1e9
        loss = self.c * ghz**self.d / (2 * np.pi * frequency_hz * _VACUUM_PERMITTIVITY_F_M)
        permittivity = self.a * ghz**self.b - 1j * loss
        root = np.sqrt(permittivity - 1 + cos_incidence**2)
        round_trip = np.exp(-4j * np.pi * THICKNESS_M * frequency_hz / SPEED_OF_LIGHT_M_S * root)
        faces = ((cos - root) / (cos + root) for cos in (cos_incidence, permittivity * cos_incidence))
        te, tm = (face * (1 - round_trip) / (1 - face**2 * round_trip) for face in faces)
        return te, tm


MATERIALS = {
    "brick": Material(3.91, 0, 0.0238, 0.16, 1, 40),
    "concrete": Material(5.24, 0, 0.0462, 0.7822, 1, 100),
    "glass": Material(6.31, 0, 0.0036, 1.3394, 0.1, 100),
    "marble": Material(7.074, 0, 0.0055, 0.9262, 1, 60),
    "metal": Material(1, 0, 1e7, 0, 1, 100),
    "wood": Material(1.99, 0, 0.0047, 1.0718, 0.001, 100),
    "asphalt_concrete": Material(4.83, 0, 0.0108, 1.3969, 1, 40),
    "very_dry_ground": Material(3, 0, 0.00015, 2.52, 1, 10),
    "medium_dry_ground": Material(15, -0.1, 0.035, 1.63, 1, 10),
    "wet_ground": Material(30, -0.4, 0.15, 1.3, 1, 10),
}


def check_frequency(names: Iterable[str], frequency_hz: float) -> None:
    """Refuse a frequency at which one of the named materials is not defined."""
    for name in sorted(set(names)):
        material = MATERIALS[name]
        if not material.covers(frequency_hz):
            raise InputError(
                f"beam_maps.frequency_hz is {frequency_hz / 1e9:g} GHz, but ITU-R P.2040 defines {name} only "
                f"from {material.min_ghz:g} to {material.max_ghz:g} GHz. Build the scenes at this frequency, "
                "from materials that cover it."
            )
