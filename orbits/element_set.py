"""One set of SGP4 mean elements, whatever format it came in."""

import math
from datetime import datetime
from typing import Any, NamedTuple

from sgp4.api import WGS72, Satrec

from radioloom.errors import InputError

_SGP4_DAY_ZERO = datetime(1949, 12, 31)
_RANGES = {
    "mean_motion_rev_day": (0.001, 20),
    "eccentricity": (0, 0.9999999),
    "inclination_deg": (0, 180),
    "raan_deg": (-360, 360),
    "argument_of_perigee_deg": (-360, 360),
    "mean_anomaly_deg": (-360, 360),
    "bstar": (-100, 100),
}


class ElementSet(NamedTuple):
    """The derivatives of the mean motion are left out, since SGP4 does not use them."""

    number: int
    name: str
    epoch: datetime
    mean_motion_rev_day: float
    eccentricity: float
    inclination_deg: float
    raan_deg: float
    argument_of_perigee_deg: float
    mean_anomaly_deg: float
    bstar: float

    def checked(self, place: str) -> "ElementSet":
        for key, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, key)) <= high:
                raise InputError(f"{place}: {key} is {value:g}, outside {low:g} to {high:g}.")
        return self

    def satrec(self) -> Any:
        record = Satrec()
        # The number plays no part in the orbit, and sgp4 refuses those above 339999.
        record.sgp4init(
            WGS72,
            "i",
            0,
            (self.epoch - _SGP4_DAY_ZERO).total_seconds() / 86400,
            self.bstar,
            0.0,
            0.0,
            self.eccentricity,
            math.radians(self.argument_of_perigee_deg),
            math.radians(self.inclination_deg),
            math.radians(self.mean_anomaly_deg),
            self.mean_motion_rev_day * math.tau / 1440,
            math.radians(self.raan_deg),
        )
        return record
