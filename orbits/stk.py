"""STK's ephemeris (.e) format."""

from datetime import datetime

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.orbits.earth import States
from radioloom.orbits.times import MONTHS

OPENING = "stk.v.11.0\n\n# WrittenBy    radioloom\n"


def ephemeris_text(name: str, epoch: datetime, seconds: FloatArray, states: States, frame: str) -> str:
    """One satellite's states of (time, xyz), in metres and seconds. `frame` is STK's name for their axes."""
    rows = np.column_stack([seconds, states.position_km * 1e3, states.velocity_km_s * 1e3])
    points = ("%.6f %.4f %.4f %.4f %.7f %.7f %.7f\n" * len(rows)) % tuple(rows.ravel().tolist())
    return (
        f"{OPENING}# Satellite    {' '.join(name.split())}\n\n"
        "BEGIN Ephemeris\n\n"
        f"NumberOfEphemerisPoints {len(rows)}\n"
        f"ScenarioEpoch {epoch.day} {MONTHS[epoch.month - 1]} {epoch:%Y %H:%M:%S.%f}\n"
        "InterpolationMethod Lagrange\n"
        f"InterpolationSamplesM1 {min(5, len(rows) - 1)}\n"
        "CentralBody Earth\n"
        f"CoordinateSystem {frame}\n\n"
        f"EphemerisTimePosVel\n\n{points}\n"
        "END Ephemeris\n"
    )
