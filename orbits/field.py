"""The power that many receivers get from many emitters: one kernel for maps and for observers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from radioloom.arrays import FloatArray
from radioloom.constants import BOLTZMANN_J_K, EQUATORIAL_RADIUS_KM, SPEED_OF_LIGHT_M_S
from radioloom.orbits.antennas import Antenna, amplitude_table, receive_gain_dbi
from radioloom.orbits.earth import cell_centres_deg, fixed_from_geodetic, unit
from radioloom.orbits.field_kernel import BEAMS, BLOCK, Rules, sum_links
from radioloom.orbits.settings import SpectrumSettings

EIRP_FLOOR_DBW = -50.0
"""Stands for the EIRP where no emitter is in view."""

_TILE = (8, BLOCK // 8)
# On the ground the elevation mask decides, and this smaller sphere only saves work on the far side.
_UNDERGROUND_KM = 6300.0


def noise_power_dbw(settings: SpectrumSettings) -> float:
    """kTB."""
    return float(10 * np.log10(BOLTZMANN_J_K * settings.receiver.noise_temperature_k * settings.bandwidth_hz))


class Beams(NamedTuple):
    """The emitters at one instant, in Earth-fixed axes."""

    position_km: FloatArray
    boresight: FloatArray
    power_w: FloatArray
    """Into the antenna and inside the receiver's band. 0 for an emitter that is silent or absent."""


@dataclass(frozen=True)
class Receivers:
    position_km: FloatArray
    """(xyz, receiver) in single precision."""
    shape: tuple[int, ...]
    on_ground: bool = False
    loss_knots_db: FloatArray = field(default_factory=lambda: np.empty((0, 0), f32))
    """(receiver, knot), as `atmosphere.loss_knots_db` makes them."""
    horizons: FloatArray = field(default_factory=lambda: np.empty((0, 7), f32))
    """Per tile of a map: the direction of its middle, and the cosine and sine of the most and of the least
    that it adds to an emitter's horizon."""

    @classmethod
    def at(cls, position_km: FloatArray) -> "Receivers":
        """Satellites at Earth-fixed positions of (receiver, xyz)."""
        return cls(np.ascontiguousarray(position_km.T, f32), position_km.shape[:1])

    @classmethod
    @lru_cache(maxsize=1)
    def of_map(cls, settings: SpectrumSettings) -> "Receivers":
        """The cell centres, tile by tile, so that most blocks are wholly in or out of an emitter's view."""
        shape, on_ground = (settings.rows, settings.columns), settings.altitude_km == 0
        lat_deg, lon_deg = cell_centres_deg(*shape)
        position_km = _tiled(fixed_from_geodetic(lat_deg[:, None], lon_deg, settings.altitude_km))
        radius_km, middle = np.sqrt(np.vecdot(position_km, position_km)), unit(position_km.sum(1))
        width = np.arccos(np.minimum((np.vecdot(position_km, middle[:, None]) / radius_km).min(1), 1)) + 1e-3
        # NaN, for cells inside the blocking sphere or horizons past a right angle, fails both shortcuts.
        with np.errstate(invalid="ignore"):
            dip = np.arccos(_blocking_radius_km(settings, on_ground) / radius_km)
        most, least = dip.max(1) + width, dip.min(1) - width
        most[most > np.pi / 2] = np.nan
        horizons = np.column_stack([middle, np.cos(most), np.sin(most), np.cos(least), np.sin(least)])
        cells_km = np.ascontiguousarray(position_km.reshape(-1, 3).T, f32)
        return cls(cells_km, shape, on_ground, horizons=horizons.astype(f32))

    def with_losses(self, loss_knots_db: FloatArray | None) -> "Receivers":
        """A map's cells under an atmosphere, given as (cell, knot) row by row."""
        if loss_knots_db is None:
            return self
        tiles = _tiled(loss_knots_db.reshape(*self.shape, -1))
        return replace(self, loss_knots_db=tiles.reshape(-1, tiles.shape[-1]))

    def arranged(self, values: FloatArray) -> FloatArray:
        """One value per receiver, in the shape and order that the receivers were given in."""
        if len(self.shape) == 1:
            return values
        (rows, columns), across = self.shape, -(-self.shape[1] // _TILE[1])
        tiles = values.reshape(-1, across, *_TILE).swapaxes(1, 2)
        return tiles.reshape(-1, across * _TILE[1])[:rows, :columns]


def _tiled(grid: FloatArray) -> FloatArray:
    """(row, column, n) as (tile, cell, n). Tiles at the edge are filled up with repeats."""
    grid = np.pad(grid, ((0, -grid.shape[0] % _TILE[0]), (0, -grid.shape[1] % _TILE[1]), (0, 0)), "edge")
    tiles = grid.reshape(-1, _TILE[0], grid.shape[1] // _TILE[1], _TILE[1], grid.shape[2]).swapaxes(1, 2)
    return tiles.reshape(-1, BLOCK, grid.shape[2])


def _blocking_radius_km(settings: SpectrumSettings, on_ground: bool) -> float:
    return _UNDERGROUND_KM if on_ground else EQUATORIAL_RADIUS_KM + settings.grazing_altitude_km


class Reading(NamedTuple):
    power_dbw: FloatArray
    """Noise floor included."""
    eirp_dbw: FloatArray | None
    """The sum, over the emitters in view, of their EIRP toward the receiver."""


class LinkModel:
    """Sums EIRP - free-space loss + receive gain over the emitters in view, for fixed antennas."""

    def __init__(self, antennas: Sequence[Antenna], settings: SpectrumSettings) -> None:
        self._settings = settings
        tables = {antenna: amplitude_table(antenna) for antenna in dict.fromkeys(antennas)}
        sizes = [len(table) for table in tables.values()]
        spans = dict(zip(tables, zip(np.cumsum([0, *sizes]), sizes, strict=False), strict=True))
        # A row's two floats travel as one integer: one load per lookup.
        self._table = np.concatenate(list(tables.values())).view(np.uint64).ravel()
        self._spans = np.array([spans[antenna] for antenna in antennas], np.uint32)
        wavelength_km = SPEED_OF_LIGHT_M_S / 1e3 / np.array([antenna.frequency_hz for antenna in antennas])
        self._noise_dbw = noise_power_dbw(settings)
        gain_over_noise = 10 ** ((receive_gain_dbi(settings.receiver) - self._noise_dbw) / 10)
        self._path = (wavelength_km / (4 * np.pi)) ** 2 * gain_over_noise

    def read(self, receivers: Receivers, beams: Beams, *, with_eirp: bool = False) -> Reading:
        settings, on = self._settings, np.flatnonzero(beams.power_w > 0)
        blocking_km = _blocking_radius_km(settings, receivers.on_ground)
        position_km = beams.position_km[on]
        radius_km = np.linalg.norm(position_km, axis=-1)
        tangent_km = np.sqrt(np.where(radius_km > blocking_km, radius_km**2 - blocking_km**2, np.nan))
        emitters = np.column_stack(
            [position_km, beams.boresight[on], beams.power_w[on], self._path[on], tangent_km]
        )
        rules = Rules(
            f32(blocking_km),
            f32(settings.min_range_km),
            receivers.on_ground,
            f32(np.sin(np.radians(settings.ground.min_elevation_deg))),
            f32(settings.receiver.scan_loss_exponent),
            BEAMS[settings.receiver.beam],
            f32(settings.receiver.elements_per_side),
        )
        count = receivers.position_km.shape[1]
        power, eirp = np.empty(count, f32), np.empty(count if with_eirp else 0, f32)
        listening = receivers.position_km, receivers.horizons, receivers.loss_knots_db
        sum_links(*listening, emitters.astype(f32), self._spans[on], self._table, rules, power, eirp)
        np.log10(power, out=power)
        power *= 10
        power += self._noise_dbw
        eirp_dbw = 10 * np.log10(np.maximum(eirp, 10 ** (EIRP_FLOOR_DBW / 10)))
        return Reading(receivers.arranged(power), receivers.arranged(eirp_dbw) if with_eirp else None)
