"""A user's tables of measurements and emitters."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.tables import parse_table, read_text

MAX_ROWS = 10_000
# No receiver's noise averages this far under kTB. Such a reading is in other units, or from another receiver.
_UNDER_NOISE_DB = 10

_SPELLINGS = {
    "lat_deg": ("lat", "latitude", "latitude_deg", "observer_lat_deg", "emitter_lat_deg"),
    "lon_deg": ("lon", "lng", "longitude", "longitude_deg", "observer_lon_deg", "emitter_lon_deg"),
    "altitude_km": ("alt_km", "height_km", "observer_altitude_km", "emitter_altitude_km"),
    "power_dbw": ("observed_power_dbw",),
    "eirp_dbw": ("observed_eirp_dbw",),
}
# The lowest orbit, written in metres, is above this altitude.
_PLACE = {"lat_deg": (-90.0, 90.0), "lon_deg": (-180.0, 360.0), "altitude_km": (0.0, 150_000.0)}


def _read(
    file: Path, limits: Mapping[str, tuple[float, float]], defaults: Mapping[str, float]
) -> dict[str, FloatArray]:
    columns = {name: _SPELLINGS[name] for name in limits}
    rows = parse_table(read_text(file), str(file), columns, [name for name in limits if name not in defaults])
    if not 1 <= len(rows) <= MAX_ROWS:
        raise InputError(f"{file} has {len(rows):,} rows under its header. It needs 1 to {MAX_ROWS:,}.")
    table: dict[str, FloatArray] = {name: np.empty(len(rows)) for name in limits}
    for index, row in enumerate(rows):
        for name, (low, high) in limits.items():
            value = row.number(name) if name in row.cells or name not in defaults else defaults[name]
            if not low <= value <= high:
                raise InputError(f"{row.place}: {name} is {value:g}, outside {low:g} to {high:g}.")
            table[name][index] = value
    return table


def read_measurements(
    file: Path, altitude_km: float, noise_dbw: float, *, with_eirp: bool
) -> dict[str, FloatArray]:
    """Rows without an altitude are at `altitude_km`. `eirp_dbw` is read only `with_eirp`, and else is NaN."""
    limits = _PLACE | {"power_dbw": (noise_dbw - _UNDER_NOISE_DB, 0.0)}
    table = _read(
        file, limits | ({"eirp_dbw": (-400, 200)} if with_eirp else {}), {"altitude_km": altitude_km}
    )
    return {"eirp_dbw": np.full_like(table["power_dbw"], np.nan)} | table


def read_emitters(file: Path | None) -> dict[str, FloatArray]:
    """Without a file, one emitter that is nowhere."""
    return _read(file, _PLACE, {}) if file else {name: np.full(1, np.nan) for name in _PLACE}
