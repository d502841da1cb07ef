"""The power that many receivers get from many emitters: one kernel for maps and for observers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from radioloom.arrays import FloatArray, IntArray
from radioloom.jit import inline_kernel, kernel
from radioloom.orbits.antennas import LIGHT_SPEED_M_S, Antenna, amplitude_table, receive_gain_dbi
from radioloom.orbits.earth import ECCENTRICITY_SQUARED, EQUATORIAL_RADIUS_KM
from radioloom.orbits.settings import SpectrumSettings

BOLTZMANN_J_K = 1.380649e-23
EIRP_FLOOR_DBW = -50.0
"""Stands for the EIRP where no emitter is in view."""

_BLOCK = 128
_EACH, _STRONGEST, _ZENITH = range(3)
_BEAMS = {"each": _EACH, "strongest": _STRONGEST, "zenith": _ZENITH}
# On the ground the elevation mask decides, and this smaller sphere only saves work on the far side.
_UNDERGROUND_KM = 6300.0

# Rows of the kernel's scratch array. With fixed offsets into one array, the compiler can see that its loops
# do not overlap, and vectorises them without checks.
_X, _Y, _Z, _UX, _UY, _UZ, _SEEN, _SPREAD, _SHARE, _POWER, _EIRP = range(0, 11 * _BLOCK, _BLOCK)
_EAST, _NORTH, _UP, _STEER_EAST, _STEER_NORTH, _BEST, _SCRATCH_SIZE = range(11 * _BLOCK, 18 * _BLOCK, _BLOCK)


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
    on_ground: bool = False
    loss_knots_db: FloatArray | None = None
    """(receiver, knot), as `atmosphere.loss_knots_db` makes them."""

    @classmethod
    def at(
        cls, position_km: FloatArray, *, on_ground: bool = False, loss_knots_db: FloatArray | None = None
    ) -> "Receivers":
        """From Earth-fixed positions of any shape, with xyz last."""
        return cls(np.ascontiguousarray(position_km.reshape(-1, 3).T, f32), on_ground, loss_knots_db)


class Reading(NamedTuple):
    power_dbw: FloatArray
    """Noise floor included."""
    eirp_dbw: FloatArray | None
    """The sum, over the emitters in view, of their EIRP toward the receiver."""


class _Rules(NamedTuple):
    blocking_radius_km: f32
    min_range_km: f32
    on_ground: bool
    sin_min_elevation: f32
    scan_loss_exponent: f32
    beam: int
    elements_per_side: f32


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
        wavelength_km = LIGHT_SPEED_M_S / 1e3 / np.array([antenna.frequency_hz for antenna in antennas])
        self._noise_dbw = noise_power_dbw(settings)
        gain_over_noise = 10 ** ((receive_gain_dbi(settings.receiver) - self._noise_dbw) / 10)
        self._path = (wavelength_km / (4 * np.pi)) ** 2 * gain_over_noise

    def read(self, receivers: Receivers, beams: Beams, *, with_eirp: bool = False) -> Reading:
        settings, on = self._settings, np.flatnonzero(beams.power_w > 0)
        emitters = np.column_stack(
            [beams.position_km[on], beams.boresight[on], beams.power_w[on], self._path[on]]
        )
        blocking_km = EQUATORIAL_RADIUS_KM + settings.grazing_altitude_km
        rules = _Rules(
            f32(_UNDERGROUND_KM if receivers.on_ground else blocking_km),
            f32(settings.min_range_km),
            receivers.on_ground,
            f32(np.sin(np.radians(settings.ground.min_elevation_deg))),
            f32(settings.receiver.scan_loss_exponent),
            _BEAMS[settings.receiver.beam],
            f32(settings.receiver.elements_per_side),
        )
        count = receivers.position_km.shape[1]
        losses = np.empty((0, 0), f32) if receivers.loss_knots_db is None else receivers.loss_knots_db
        power, eirp = np.empty(count, f32), np.empty(count if with_eirp else 0, f32)
        _sum_links(
            receivers.position_km,
            emitters.astype(f32),
            self._spans[on],
            self._table,
            rules,
            losses,
            power,
            eirp,
        )
        np.log10(power, out=power)
        power *= 10
        power += self._noise_dbw
        return Reading(
            power, 10 * np.log10(np.maximum(eirp, 10 ** (EIRP_FLOOR_DBW / 10))) if with_eirp else None
        )


@kernel
def _sum_links(
    receivers_km: FloatArray,
    emitters: FloatArray,
    spans: IntArray,
    table: NDArray[np.uint64],
    rules: _Rules,
    loss_knots_db: FloatArray,
    over_noise: FloatArray,
    eirp_w: FloatArray,
) -> None:
    """Fill `over_noise` with (signal + noise) / noise, and `eirp_w` unless it is empty.

    Receivers go in blocks that stay in the first-level cache while every emitter passes over them. The
    table lookup has a loop to itself, so that the arithmetic before and after it is vectorised.
    """
    work = np.zeros(_SCRATCH_SIZE, np.float32)
    rows, entries = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint64)
    looked_up = entries.view(np.float32)
    plain = not rules.on_ground and rules.scan_loss_exponent == 0 and rules.beam == _EACH
    for first in range(0, over_noise.size, _BLOCK):
        start, count = np.uint64(first), np.uint64(min(_BLOCK, over_noise.size - first))
        for axis in range(3):
            for j in range(count):
                work[np.uint64(axis * _BLOCK) + j] = receivers_km[axis, start + j]
        work[_BEST : _BEST + _BLOCK] = 0
        # To steer at the strongest emitter takes a first round that finds it.
        for finding in range(rules.beam == _STRONGEST, -1, -1):
            for i in range(_BLOCK):
                work[_POWER + i] = work[_EIRP + i] = f32(0) * work[_X + i]  # NaN for a lost observer.
            for e in range(len(emitters)):
                if not _geometry(work, rows, emitters, e, spans[e, 0], spans[e, 1], rules):
                    continue
                if not plain:
                    _receive(work, rules, finding == 0, loss_knots_db, first)
                for i in range(_BLOCK):
                    entries[i] = table[rows[i]]
                power_w, path = emitters[e, 6], emitters[e, 7]
                for i in range(_BLOCK):
                    amplitude = looked_up[2 * i] + looked_up[2 * i + 1] * work[_SHARE + i]
                    toward_w = amplitude * amplitude * power_w * work[_SEEN + i]
                    work[_SHARE + i] = received = toward_w * (work[_SPREAD + i] * path)
                    work[_POWER + i] += received
                    work[_EIRP + i] += toward_w
                if finding:
                    for i in range(_BLOCK):
                        if work[_SHARE + i] > work[_BEST + i]:
                            work[_BEST + i] = work[_SHARE + i]
                            work[_STEER_EAST + i], work[_STEER_NORTH + i] = work[_EAST + i], work[_NORTH + i]
        for j in range(count):
            over_noise[start + j] = f32(1) + work[np.uint64(_POWER) + j]
        for j in range(count if eirp_w.size else np.uint64(0)):
            eirp_w[start + j] = work[np.uint64(_EIRP) + j]


@inline_kernel
def _geometry(
    work: FloatArray, rows: IntArray, emitters: FloatArray, e: int, offset: int, size: int, rules: _Rules
) -> bool:
    """Direction, visibility, 1 / range^2 and place in the pattern table. Returns whether any is in view."""
    ex, ey, ez = emitters[e, 0], emitters[e, 1], emitters[e, 2]
    bx, by, bz = emitters[e, 3], emitters[e, 4], emitters[e, 5]
    last = f32(size - 1)
    blocking2, max_spread = rules.blocking_radius_km**2, f32(1) / rules.min_range_km**2
    in_view = f32(0)
    for i in range(_BLOCK):
        x, y, z = work[_X + i], work[_Y + i], work[_Z + i]
        dx, dy, dz = x - ex, y - ey, z - ez
        inverse = f32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + f32(1e-12))
        ux, uy, uz = dx * inverse, dy * inverse, dz * inverse
        # The line passes closest to the Earth's centre this far before it reaches the receiver.
        back = x * ux + y * uy + z * uz
        blocked = (back > 0) & (back * inverse < 1) & (x * x + y * y + z * z - back * back < blocking2)
        seen = f32(0) if blocked else f32(1)
        place = np.sqrt((ux - bx) ** 2 + (uy - by) ** 2 + (uz - bz) ** 2) * (f32(0.5) * last)
        place = place if place < last else last
        row = np.int32(place)
        rows[i] = np.uint32(row) + np.uint32(offset)
        spread = inverse * inverse
        work[_UX + i], work[_UY + i], work[_UZ + i] = ux, uy, uz
        work[_SEEN + i], work[_SHARE + i] = seen, place - f32(row)
        work[_SPREAD + i] = spread if spread < max_spread else max_spread
        in_view += seen
    return bool(in_view > 0)


@kernel
def _receive(work: FloatArray, rules: _Rules, steered: bool, loss_knots_db: FloatArray, first: int) -> None:
    """Apply what depends on the direction of arrival: elevation mask, array pattern, scan and ITU losses."""
    stretch = f32(1 / (1 - ECCENTRICITY_SQUARED)) if rules.on_ground else f32(1)
    lowest = rules.sin_min_elevation if rules.on_ground else f32(-2)
    for i in range(_BLOCK):
        x, y, z = work[_X + i] + f32(1e-6), work[_Y + i], work[_Z + i] * stretch
        ux, uy, uz = work[_UX + i], work[_UY + i], work[_UZ + i]
        level, outward = x * x + y * y, x * ux + y * uy
        per_level, per_length = f32(1) / np.sqrt(level), f32(1) / np.sqrt(level + z * z)
        work[_EAST + i] = (y * ux - x * uy) * per_level
        work[_NORTH + i] = (z * outward - level * uz) * per_level * per_length
        work[_UP + i] = up = -(outward + z * uz) * per_length
        work[_SEEN + i] = f32(0) if up < lowest else work[_SEEN + i]
    if steered and rules.beam != _EACH:
        side = rules.elements_per_side
        for i in range(_BLOCK):
            along_east = _line_factor(work[_EAST + i] - work[_STEER_EAST + i], side)
            along_north = _line_factor(work[_NORTH + i] - work[_STEER_NORTH + i], side)
            work[_SPREAD + i] *= (along_east * along_north) ** 2
    if rules.scan_loss_exponent:
        for i in range(_BLOCK):
            lit = work[_UP + i] > 0 and work[_SEEN + i] > 0
            work[_SPREAD + i] *= work[_UP + i] ** rules.scan_loss_exponent if lit else f32(0)
    knots = loss_knots_db.shape[1]
    root_lowest = np.sqrt(rules.sin_min_elevation)
    per_root = f32(knots - 1) / (f32(1) - root_lowest)
    for i in range(min(_BLOCK, len(loss_knots_db) - first)):
        if work[_SEEN + i] > 0:
            place = (np.sqrt(work[_UP + i]) - root_lowest) * per_root
            knot = max(min(int(place), knots - 2), 0)
            low, high = loss_knots_db[first + i, knot], loss_knots_db[first + i, knot + 1]
            loss_db = (low + (high - low) * (place - f32(knot))) / work[_UP + i]
            work[_SPREAD + i] *= np.exp(f32(-np.log(10) / 10) * loss_db)


@inline_kernel
def _line_factor(offset: f32, elements: f32) -> f32:
    """The amplitude of a half-wavelength line array, `offset` in direction cosine off its beam."""
    half = f32(0.5) * offset
    half = abs(half - np.rint(half)) + f32(1e-9)
    return _abs_sin_pi(elements * half) / (elements * _abs_sin_pi(half))


@inline_kernel
def _abs_sin_pi(turns: f32) -> f32:
    """|sin(pi x)| to 4e-6 by its series, which unlike the library's sine is vectorised."""
    x = f32(np.pi) * abs(turns - np.rint(turns))
    x2 = x * x
    return f32(
        x * (f32(1) + x2 * (f32(-1 / 6) + x2 * (f32(1 / 120) + x2 * (f32(-1 / 5040) + x2 * f32(1 / 362880)))))
    )
