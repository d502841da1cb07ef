"""What each emitter sends and where it points, frame by frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from radioloom.arrays import BoolArray, FloatArray
from radioloom.errors import InputError
from radioloom.orbits.antennas import Antenna
from radioloom.orbits.earth import east_and_north, fixed_from_geodetic, ground_normal, unit
from radioloom.orbits.settings import Episodes, Scenario, SpectrumSettings, Transmitter
from radioloom.seeds import rng_for


@dataclass(frozen=True)
class Payloads:
    """Each emitter's transmitter, with one entry per emitter in every array."""

    antennas: Sequence[Antenna]
    power_dbw: FloatArray
    feeder_loss_db: FloatArray
    bandwidth_hz: FloatArray
    band_share: FloatArray
    """The share of the emitter's flat spectrum that lies in the receiver's band."""
    data_rate_bps: FloatArray
    aim_deg: FloatArray
    """(emitter, 2): latitude and longitude, or NaN for the Earth's centre."""

    @classmethod
    def of(cls, numbers: Sequence[int], scenario: Scenario, settings: SpectrumSettings) -> "Payloads":
        if unknown := sorted(set(scenario.transmitters) - set(numbers)):
            raise InputError(f"transmitters lists {unknown[0]}, which is not among the emitters.")
        common = settings.transmitter.changed_by(scenario.transmitter)
        each = [common.changed_by(scenario.transmitters.get(number)) for number in numbers]

        @cache
        def antenna(one: Transmitter) -> Antenna:
            return Antenna.of(one, one.frequency_hz or settings.frequency_hz)

        antennas = [antenna(one) for one in each]
        offset_hz = np.array([one.frequency_hz for one in antennas]) - settings.frequency_hz
        width_hz = np.array([one.bandwidth_hz or settings.bandwidth_hz for one in each], float)
        edge_hz = settings.bandwidth_hz / 2
        low_hz, high_hz = (np.clip(offset_hz + side * width_hz / 2, -edge_hz, edge_hz) for side in (-1, 1))
        if not (high_hz > low_hz).any():
            raise InputError(
                f"No emitter is inside the band at {settings.frequency_hz / 1e9:g} GHz; the first sends at "
                f"{antennas[0].frequency_hz / 1e9:g} GHz. Set spectrum.frequency_hz to match."
            )
        return cls(
            antennas,
            np.array([one.power_dbw for one in each], float),
            np.array([one.feeder_loss_db for one in each], float),
            width_hz,
            (high_hz - low_hz) / width_hz,
            np.array([one.data_rate_bps or width for one, width in zip(each, width_hz, strict=True)], float),
            np.array([one.aim or (np.nan, np.nan) for one in each], float),
        )

    def in_band_w(self, power_dbw: FloatArray) -> FloatArray:
        """What each transmit power puts into the antenna, inside the receiver's band."""
        return 10 ** ((power_dbw - self.feeder_loss_db) / 10) * self.band_share

    def boresights(self, position_km: FloatArray, members: int | slice = slice(None)) -> FloatArray:
        """Unit vectors for (..., emitter, xyz). A dish whose ground point has set looks straight down."""
        aim_km = fixed_from_geodetic(self.aim_deg[members, 0], self.aim_deg[members, 1], 0.0)
        risen = np.vecdot(position_km - aim_km, ground_normal(aim_km)) > 0
        return unit(np.where(risen[..., None], aim_km, 0.0) - position_km)


class Variation(NamedTuple):
    """How a frame departs from the configured emitters, with one entry per emitter."""

    present: BoolArray
    active: BoolArray
    power_change_db: FloatArray
    tilt_rad: FloatArray
    tilt_bearing_rad: FloatArray


def draw_variation(episodes: Episodes, emitters: int, frame: int, seed: int) -> Variation:
    """Depends on the seed and the frame's number alone, never on the frames around it."""
    episode, within = divmod(frame, episodes.frames)
    rng = rng_for(seed, "episode", episode)
    count = rng.integers(min(episodes.min_emitters, emitters), min(episodes.max_emitters, emitters) + 1)
    drawn = rng.choice(emitters, count, replace=False)
    present, active = np.zeros((2, emitters), bool)
    change_db, tilt, bearing = np.zeros((3, emitters))
    present[drawn] = True
    change_db[drawn] = rng.uniform(-episodes.power_spread_db, episodes.power_spread_db, count)
    tilt[drawn] = np.arccos(rng.uniform(np.cos(np.radians(episodes.max_tilt_deg)), 1, count))
    bearing[drawn] = rng.uniform(0, 2 * np.pi, count)
    burst = within // (episodes.burst_frames or episodes.frames)
    active[drawn] = rng_for(seed, "activity", episode, burst).random(count) < episodes.activity
    return Variation(present, active, change_db, tilt, bearing)


def tilted(boresight: FloatArray, tilt_rad: FloatArray, bearing_rad: FloatArray) -> FloatArray:
    """Turn each boresight by its tilt, toward a bearing that runs from north through east."""
    east, north = east_and_north(-boresight)
    sideways = np.sin(bearing_rad)[:, None] * east + np.cos(bearing_rad)[:, None] * north
    turned: FloatArray = np.cos(tilt_rad)[:, None] * boresight + np.sin(tilt_rad)[:, None] * sideways
    return turned
