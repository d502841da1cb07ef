"""Transmit patterns, which are symmetric about the boresight, and the receive array's."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.special import diric, j1

from radioloom.arrays import FloatArray
from radioloom.constants import SPEED_OF_LIGHT_M_S
from radioloom.errors import InputError
from radioloom.orbits.settings import Receiver, Transmitter
from radioloom.tables import parse_table, read_text

LEAST_AMPLITUDE = 1e-12
"""-240 dBi. It keeps decibels finite, and squares clear of subnormal floats, which are slow."""

_HALF_POWER_X = 1.6163399
"""Where (2 J1(x) / x)^2 is one half."""
_S672_MAIN_LOBE_END = {-20: 2.58, -25: 2.88, -30: 3.16}
_S672_SIDE_LOBE_END = 6.32
_TABLE_STEP_X = 0.04
_TABLE_SIZES = (4096, 1 << 20)
_PATTERN_COLUMNS = {
    "angle_deg": ("angle", "theta", "theta_deg", "off_axis_deg"),
    "gain_dbi": ("gain", "gain_db"),
}


def dish_gain_dbi(dish_m: float, frequency_hz: float, efficiency: float) -> float:
    """Peak gain, efficiency x (pi D / wavelength)^2.

    >>> round(dish_gain_dbi(1, 14.5e9, 0.55), 5)
    41.03757
    """
    return float(10 * np.log10(efficiency * (np.pi * dish_m * frequency_hz / SPEED_OF_LIGHT_M_S) ** 2))


def read_pattern(path: Path) -> tuple[tuple[float, float], ...]:
    """Pairs of (degrees off the boresight, dBi) from a CSV file, by rising angle."""
    points: dict[float, float] = {}
    text = read_text(path)
    for row in parse_table(text, str(path), _PATTERN_COLUMNS, _PATTERN_COLUMNS):
        angle_deg, gain_dbi = row.number("angle_deg"), row.number("gain_dbi")
        if not 0 <= angle_deg <= 180:
            raise InputError(f"{row.place}: angle_deg is {angle_deg:g}, outside 0 (the boresight) to 180.")
        if not -400 <= gain_dbi <= 100:
            raise InputError(f"{row.place}: gain_dbi is {gain_dbi:g}, outside -400 to 100. Is it linear?")
        if points.setdefault(angle_deg, gain_dbi) != gain_dbi:
            raise InputError(f"{row.place}: a second gain for {angle_deg:g} degrees.")
    if 0 not in points or len(points) < 2:
        raise InputError(f"{path} needs a row for 0 degrees and at least one more.")
    if max(points.values()) == 0 and "dbi" not in text.casefold():
        raise InputError(
            f"{path} peaks at 0 dB, so it may be relative to the peak. Give gains in dBi, under gain_dbi."
        )
    return tuple(sorted(points.items()))


@dataclass(frozen=True)
class Antenna:
    """A transmit antenna at its frequency."""

    pattern: str
    dish_m: float
    efficiency: float
    frequency_hz: float
    back_lobe_dbi: float
    s672_side_lobe_db: int
    points: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, transmitter: Transmitter, frequency_hz: float) -> "Antenna":
        file = transmitter.pattern_file
        return cls(
            "table" if file else transmitter.pattern,
            transmitter.dish_m,
            transmitter.efficiency,
            frequency_hz,
            transmitter.back_lobe_dbi,
            transmitter.s672_side_lobe_db,
            read_pattern(file) if file else (),
        )

    @property
    def peak_gain_dbi(self) -> float:
        if self.points:
            return max(gain_dbi for _, gain_dbi in self.points)
        return dish_gain_dbi(self.dish_m, self.frequency_hz, self.efficiency)

    @property
    def circumference_wavelengths(self) -> float:
        return np.pi * self.dish_m * self.frequency_hz / SPEED_OF_LIGHT_M_S

    def amplitude(self, off_axis_rad: FloatArray) -> FloatArray:
        """The square root of the gain. It keeps its sign, so that it is smooth through the nulls."""
        size, peak_dbi = self.circumference_wavelengths, self.peak_gain_dbi
        gain_dbi: FloatArray
        if self.points:
            angles_deg, gains_dbi = np.transpose(self.points)
            gain_dbi = np.interp(np.degrees(off_axis_rad), angles_deg, gains_dbi, right=self.back_lobe_dbi)
        elif self.pattern == "s672":
            # Recommendation ITU-R S.672-4, Annex 1, with the main lobe's parabola continued to the peak.
            ratio = off_axis_rad / np.arcsin(min(_HALF_POWER_X / size, 1))
            level_db = self.s672_side_lobe_db
            far_db = level_db + 20 - 25 * np.log10(np.maximum(ratio, 1))
            side_db = np.where(ratio <= _S672_SIDE_LOBE_END, level_db, far_db)
            relative_db = np.where(ratio <= _S672_MAIN_LOBE_END[level_db], -3 * ratio**2, side_db)
            gain_dbi = np.maximum(peak_dbi + relative_db, min(peak_dbi, 0))
        elif self.pattern == "gaussian":
            beamwidth_rad = np.pi / (size * np.sqrt(self.efficiency))
            main_dbi = peak_dbi - 40 * np.log10(2) * (off_axis_rad / beamwidth_rad) ** 2
            gain_dbi = np.where(off_axis_rad <= np.pi / 2, main_dbi, self.back_lobe_dbi)
        else:
            # The formula is the same in front and behind, where it would put a second main beam.
            x = np.maximum(size * np.sin(off_axis_rad), 1e-9)
            front = 10 ** (peak_dbi / 20) * 2 * j1(x) / x
            return np.where(off_axis_rad <= np.pi / 2, front, 10 ** (self.back_lobe_dbi / 20))
        return 10 ** (gain_dbi / 20)


@lru_cache(maxsize=1024)
def amplitude_table(antenna: Antenna) -> FloatArray:
    """Rows of (amplitude, rise to the next row) at even steps of 2 sin(angle / 2), from 0 to 2.

    That chord between two unit vectors needs no trigonometry, keeps its precision near the boresight,
    and tells front from back.
    """
    if antenna.points:
        step = np.radians(np.diff([angle_deg for angle_deg, _ in antenna.points]).min()) / 128
    else:
        step = _TABLE_STEP_X / antenna.circumference_wavelengths
    # Patterns jump to their back lobe at 90 degrees. That stays sharp if it falls between two rows, and
    # if each row is the line through two points inside it.
    sizes = int(np.clip(2 / step, *_TABLE_SIZES)) + np.arange(200)
    steps = sizes[np.abs((sizes * np.sqrt(0.5) + 0.5) % 1 - 0.5).argmin()]
    inside = np.minimum((np.arange(steps + 1) + np.array([[0.1], [0.9]])) / steps, 1)
    early, late = antenna.amplitude(2 * np.arcsin(inside))
    early, late = (np.where(np.abs(one) < LEAST_AMPLITUDE, LEAST_AMPLITUDE, one) for one in (early, late))
    rise = (late - early) / 0.8
    return np.stack([early - 0.1 * rise, rise], -1).astype(np.float32)


def receive_gain_dbi(receiver: Receiver) -> float:
    """The array's gain along a beam, before scan loss."""
    if receiver.gain_dbi is not None:
        return receiver.gain_dbi
    return float(20 * np.log10(receiver.elements_per_side))


def receive_pattern(receiver: Receiver, east: FloatArray, north: FloatArray, up: FloatArray) -> FloatArray:
    """The share of that gain which one emitter gets, from its direction cosines."""
    share = np.maximum(up, 0) ** receiver.scan_loss_exponent
    if receiver.beam == "zenith":
        side = receiver.elements_per_side
        share = share * (diric(np.pi * east, side) * diric(np.pi * north, side)) ** 2
    return share
