"""The link formula, with each emitter's power and pointing fitted to one instant's measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from radioloom.arrays import FloatArray
from radioloom.orbits.antennas import Antenna, amplitude_table
from radioloom.orbits.earth import east_and_north, unit
from radioloom.orbits.field import Beams, LinkModel, Receivers, noise_power_dbw
from radioloom.orbits.settings import SpectrumSettings

# Before any measurement, a power is its nominal value give or take this many times that value.
_POWER_SPREAD = 1.5
# Single precision in the link kernel, relative to a reading.
_ROUNDING = 2e-4
_GOOD_MISFIT = 1.5
_MAX_POINTED_EMITTERS = 64
_MAX_SEARCHED_SAMPLES = 400
_MAX_DIRECTIONS = 10_000
# Directions lie this far apart in pi D sin(angle) / wavelength, in which a side lobe is pi wide.
_DIRECTION_STEP = 0.4
_ATTEMPTS, _ROUNDS = 3, 8
_PROBE_W = 1e12


class Fit(NamedTuple):
    beams: Beams
    misfit: float
    """The root mean square of the residuals, in standard deviations of a measurement."""


@dataclass(frozen=True)
class _Link:
    """One emitter, as the observers see it."""

    table: FloatArray
    toward: FloatArray
    """(observer, xyz): unit vectors from the emitter."""
    path: FloatArray
    """Signal over noise at the nominal power and a gain of 1. Zero where the emitter is hidden."""
    boresight: FloatArray

    @cached_property
    def _sideways(self) -> FloatArray:
        return np.stack(east_and_north(-self.boresight))

    def aimed(self, tilts_rad: FloatArray) -> FloatArray:
        """The boresights for tilts of (direction, 2), toward east and north."""
        angle = np.hypot(tilts_rad[:, :1], tilts_rad[:, 1:]) + 1e-12
        turned: FloatArray = (
            np.cos(angle) * self.boresight + np.sin(angle) / angle * tilts_rad @ self._sideways
        )
        return turned

    def signal(self, tilts_rad: FloatArray) -> FloatArray:
        """(direction, observer): signal over noise at the nominal power."""
        seen = np.flatnonzero(self.path)
        half_chords = np.maximum(0.5 - 0.5 * self.aimed(tilts_rad) @ self.toward[seen].T, 0) ** 0.5
        place = half_chords * (len(self.table) - 1)
        row = place.astype(np.intp)
        amplitude = self.table[:, 0].take(row) + self.table[:, 1].take(row) * (place - row)
        signal = np.zeros((len(tilts_rad), len(self.path)))
        signal[:, seen] = amplitude**2 * self.path[seen]
        return signal


def fit_beams(
    nominal: Beams,
    antennas: Sequence[Antenna],
    settings: SpectrumSettings,
    observers_km: FloatArray,
    power_dbw: FloatArray,
    max_tilt_deg: float,
) -> Fit:
    """Powers alone if they explain the readings, or else powers and tilts up to `max_tilt_deg`."""
    links = _links(nominal, antennas, settings, observers_km)
    over_noise = 10 ** ((power_dbw.astype(float) - noise_power_dbw(settings)) / 10)
    relative_noise = (settings.bandwidth_hz * settings.receiver.integration_s) ** -0.5
    signal, deviation = over_noise - 1, over_noise * np.hypot(relative_noise, _ROUNDING)

    # Each emitter's share of its nominal power, and its tilt toward east and north.
    best: FloatArray = np.zeros((len(links), 3))
    design = np.stack([link.signal(best[:1, 1:])[0] for link in links], axis=1) / deviation[:, None]
    left, values, right = np.linalg.svd(design, full_matrices=False)
    surprise = left.T @ (signal / deviation - design.sum(axis=1))
    best[:, 0] = np.maximum(1 + right.T @ (surprise * values / (values**2 + _POWER_SPREAD**-2)), 0)
    residuals = design @ best[:, 0] - signal / deviation

    can_point = max_tilt_deg > 0 and len(links) <= min(_MAX_POINTED_EMITTERS, len(signal) // 3)
    if can_point and _rms(residuals) > _GOOD_MISFIT:
        step_rad = _DIRECTION_STEP / max(antenna.circumference_wavelengths for antenna in antennas)
        search = _Search(links, signal, deviation, np.radians(max_tilt_deg), step_rad)
        for _ in range(_ATTEMPTS):
            found, left_over = _refine(links, search.run(), signal, deviation, search, step_rad)
            if np.log1p(left_over**2).sum() < np.log1p(residuals**2).sum():
                best, residuals = found, left_over
            if _rms(residuals) < _GOOD_MISFIT:
                break
            search.restart_from(found, left_over * deviation)
    boresight = np.concatenate([link.aimed(own[None, 1:]) for link, own in zip(links, best, strict=True)])
    return Fit(Beams(nominal.position_km, boresight, nominal.power_w * best[:, 0]), _rms(residuals))


def _rms(values: FloatArray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _links(
    nominal: Beams, antennas: Sequence[Antenna], settings: SpectrumSettings, observers_km: FloatArray
) -> list[_Link]:
    """The link model gives each path, from one isotropic emitter at a time that is far above the noise."""
    isotropic = {
        one: LinkModel([replace(one, points=((0.0, 0.0), (180.0, 0.0)))], settings) for one in set(antennas)
    }
    receivers, noise_dbw, links = Receivers.at(observers_km), np.float32(noise_power_dbw(settings)), []
    for antenna, position_km, boresight, power_w in zip(antennas, *nominal, strict=True):
        probe = Beams(position_km[None], boresight[None], np.array([_PROBE_W]))
        above_db = (isotropic[antenna].read(receivers, probe).power_dbw - noise_dbw).astype(float)
        path = (10 ** (above_db / 10) - 1) * power_w / _PROBE_W
        links.append(_Link(amplitude_table(antenna), unit(observers_km - position_km), path, boresight))
    return links


class _Search:
    """Side lobes make the misfit oscillate with the tilt, so every direction on a grid is tried.

    The emitters take turns. Each weighs its directions against what the others leave unexplained, and counts
    their remaining doubt as noise. So the clearest emitters settle first, and uncover the next.
    """

    def __init__(
        self, links: list[_Link], signal: FloatArray, deviation: FloatArray, max_rad: float, step_rad: float
    ) -> None:
        steps = int(min(max_rad / step_rad + 1, (_MAX_DIRECTIONS / np.pi) ** 0.5))
        grid = np.mgrid[-steps : steps + 1, -steps : steps + 1].reshape(2, -1).T
        self.tilts_rad = grid[np.hypot(*grid.T) <= steps] * (max_rad / steps)
        self.links, self.used = links, slice(None, None, -(-len(signal) // _MAX_SEARCHED_SAMPLES))
        self.signal, self.noise = signal[self.used], deviation[self.used] ** 2
        self.means, self.doubts = np.zeros((2, len(links), len(self.signal)))
        self.patterns = []
        for index, link in enumerate(links):
            seen = np.flatnonzero(link.path[self.used])
            part = replace(link, toward=link.toward[self.used][seen], path=link.path[self.used][seen])
            pattern = part.signal(self.tilts_rad).astype(np.float32)
            self.patterns.append((seen, pattern, pattern**2))
            self.means[index, seen] = pattern.mean(axis=0)
            self.doubts[index, seen] = (1 + _POWER_SPREAD**2) * (pattern**2).mean(axis=0)
        self.first_doubts = self.doubts.copy()
        self.found = np.zeros((len(links), 3))

    def restart_from(self, found: FloatArray, left_over: FloatArray) -> None:
        """Share out what a fit left unexplained, as doubt about the emitters that could have caused it."""
        for index, (link, own) in enumerate(zip(self.links, found, strict=True)):
            self.means[index] = own[0] * link.signal(own[None, 1:])[0, self.used]
        shares = self.first_doubts / (self.first_doubts.sum(axis=0) + self.noise)
        self.doubts = shares * left_over[self.used] ** 2 + 0.1 * self.means**2

    def run(self) -> FloatArray:
        for _ in range(_ROUNDS):
            for index in range(len(self.links)):
                self._update(index)
        return self.found

    def _update(self, index: int) -> None:
        seen, pattern, squared = self.patterns[index]
        own_mean, own_doubt = self.means[index, seen], self.doubts[index, seen]
        rest = (self.signal - self.means.sum(axis=0))[seen] + own_mean
        others = np.maximum(self.doubts.sum(axis=0)[seen] - own_doubt, 0)
        # The grid's directions are a little off the true one.
        variance = self.noise[seen] + others + 0.02 * rest**2
        variance += 0.3 * np.maximum((rest - own_mean) ** 2 - variance - own_doubt, 0)
        precision = (squared @ (1 / variance).astype(np.float32)).astype(float) + _POWER_SPREAD**-2
        pull = (pattern @ (rest / variance).astype(np.float32)).astype(float) + _POWER_SPREAD**-2
        share = np.maximum(pull / precision, 0)
        score = share * pull - 0.5 * share**2 * precision - 0.5 * np.log(precision)
        likely = np.flatnonzero(score > score.max() - 12)
        weight = np.exp(score[likely] - score.max())
        weight /= weight.sum()
        mean = (weight * share[likely]).astype(np.float32) @ pattern[likely]
        square = (weight * (share**2 + 1 / precision)[likely]).astype(np.float32) @ squared[likely]
        self.means[index, seen] = 0.7 * mean + 0.3 * own_mean
        self.doubts[index, seen] = 0.7 * np.maximum(square - mean**2, 0) + 0.3 * own_doubt
        self.found[index] = share[score.argmax()], *self.tilts_rad[score.argmax()]


def _refine(
    links: list[_Link],
    start: FloatArray,
    signal: FloatArray,
    deviation: FloatArray,
    search: _Search,
    step_rad: float,
) -> tuple[FloatArray, FloatArray]:
    """Robust least squares on all emitters together. Returns them, and the residuals in deviations."""
    nudge_rad = step_rad / 100
    nudges = np.array([[0, 0], [nudge_rad, 0], [0, nudge_rad]])

    @lru_cache(maxsize=1)
    def signals(values: bytes) -> FloatArray:
        pairs = zip(links, np.frombuffer(values).reshape(-1, 3), strict=True)
        return np.stack([link.signal(own[1:] + nudges) for link, own in pairs])

    def residuals(values: FloatArray, scale: FloatArray) -> FloatArray:
        left: FloatArray = (values[::3] @ signals(values.tobytes())[:, 0] - signal) / scale
        return left

    def slopes(values: FloatArray, scale: FloatArray) -> FloatArray:
        parts = signals(values.tobytes()).copy()
        parts[:, 1:] = (parts[:, 1:] - parts[:, :1]) * values[::3, None, None] / nudge_rad
        return np.asarray(parts.reshape(values.size, -1).T / scale[:, None])

    limit_rad = search.tilts_rad.max() + step_rad
    low, high = np.tile([[0, -limit_rad, -limit_rad], [np.inf, limit_rad, limit_rad]], len(links))
    values = start.ravel()
    for slack in (0.1, 0.003):
        values = least_squares(
            residuals,
            values,
            slopes,
            (low, high),
            x_scale=np.tile([0.3, step_rad, step_rad], len(links)),
            loss="soft_l1",
            max_nfev=12,
            ftol=1e-3,
            args=(np.hypot(deviation, slack * signal),),
        ).x
    return values.reshape(-1, 3), residuals(values, deviation)
