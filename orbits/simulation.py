"""A scenario's frames: the exact field, what the observers measure, and the fusion of the sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.orbits.earth import (
    geodetic_from_fixed,
    sidereal_angle_rad,
)
from radioloom.orbits.emitters import Payloads, draw_variation, tilted
from radioloom.orbits.field import Beams, LinkModel, Reading, Receivers
from radioloom.orbits.fleet import Fleet
from radioloom.orbits.fusion import fuse_cubic, fuse_on_sphere
from radioloom.orbits.settings import Scenario, SpectrumSettings, Walker
from radioloom.orbits.times import Times, after
from radioloom.orbits.walker import Sweep
from radioloom.seeds import rng_for

Frame = dict[str, FloatArray]
"""One instant's values, by the names that the store gives them. `sample_*` is what was fused."""


@dataclass(frozen=True)
class Simulation:
    """Everything that decides the frames. It can be sent to workers."""

    scenario: Scenario
    settings: SpectrumSettings
    start: datetime
    emitters: Fleet
    payloads: Payloads
    observers: Fleet
    walker: Walker
    """What the sweep repeats."""
    seed: int
    loss_knots_db: FloatArray | None = None
    """For a map on the ground: each cell's ITU-R losses."""

    def times(self, frames: range) -> Times:
        return after(self.start, np.array(frames) * self.scenario.step_s)

    def frames(self, frames: range) -> Iterator[Frame]:
        """Each frame is the same whichever others are asked for with it."""
        settings, times = self.settings, self.times(frames)
        names = settings.grid_names()
        model, cells = (
            LinkModel(self.payloads.antennas, settings),
            Receivers.of_map(settings).with_losses(self.loss_knots_db),
        )
        fused_names = [name for name in names if name.startswith("fused_")]
        sweep = Sweep(self.walker, settings.fusion.constellations) if settings.uses_sweep() else None
        emitters_km, observers_km = (
            fleet.fixed(times).position_km for fleet in (self.emitters, self.observers)
        )
        angles_rad = sidereal_angle_rad(times)
        for row, number in enumerate(frames):
            beams, frame = self._emit(number, emitters_km[row])
            exact = model.read(cells, beams, with_eirp="eirp_dbw" in names)
            frame["power_dbw"] = exact.power_dbw
            if exact.eirp_dbw is not None:
                frame["eirp_dbw"] = exact.eirp_dbw
            samples = self._measure(model, beams, observers_km[row], ("observers", number), with_eirp=True)
            for key, values in samples.items():
                frame[f"observed_{key}" if key.endswith("dbw") else f"observer_{key}"] = values
            if sweep:
                swept_km = sweep.fixed_positions_km(number * self.scenario.step_s, angles_rad[row])
                with_eirp = "fused_eirp_dbw" in names
                samples = self._measure(model, beams, swept_km, ("sweep", number), with_eirp=with_eirp)
            if fused_names:
                frame |= {f"sample_{key}": values for key, values in samples.items()}
                frame |= zip(fused_names, self._fuse(samples, fused_names, times[row]), strict=True)
            if "fused_power_dbw" in names:
                error_db = frame["fused_power_dbw"] - frame["power_dbw"]
                frame["fusion_rmse_db"] = np.sqrt(
                    np.einsum("ij,ij->i", error_db, error_db).sum() / error_db.size
                )
            yield frame

    def _emit(self, number: int, position_km: FloatArray) -> tuple[Beams, Frame]:
        payloads = self.payloads
        boresight, power_dbw = payloads.boresights(position_km), payloads.power_dbw
        active = np.isfinite(position_km[:, 0])
        if self.scenario.episodes:
            drawn = draw_variation(self.scenario.episodes, len(self.emitters), number, self.seed)
            boresight = tilted(boresight, drawn.tilt_rad, drawn.tilt_bearing_rad)
            position_km = np.where(drawn.present[:, None], position_km, np.nan)
            power_dbw, active = power_dbw + drawn.power_change_db, active & drawn.active
        power_w = payloads.in_band_w(power_dbw) * active
        absent = np.isnan(position_km[:, 0])
        frame = {
            f"emitter_{key}": values for key, values in geodetic_from_fixed(position_km)._asdict().items()
        }
        frame["emitter_power_dbw"] = np.where(absent, np.nan, power_dbw)
        frame["emitter_active"] = active.astype(np.float32)
        frame["emitter_boresight"] = np.where(absent[:, None], np.nan, boresight)
        return Beams(position_km, boresight, power_w), frame

    def _measure(
        self,
        model: LinkModel,
        beams: Beams,
        position_km: FloatArray,
        who: tuple[str, int],
        *,
        with_eirp: bool,
    ) -> Frame:
        reading = model.read(Receivers.at(position_km), beams, with_eirp=with_eirp)
        samples: Frame = geodetic_from_fixed(position_km)._asdict()
        samples["power_dbw"] = self._with_noise(reading, rng_for(self.seed, "noise", *who))
        if reading.eirp_dbw is not None:
            samples["eirp_dbw"] = reading.eirp_dbw
        return samples

    def _with_noise(self, reading: Reading, rng: np.random.Generator) -> FloatArray:
        """A radiometer averages B x t exponential samples: a gamma law with deviation 1 / sqrt(B t)."""
        looks = self.settings.bandwidth_hz * self.settings.receiver.integration_s
        ratio = (rng.standard_gamma(looks, reading.power_dbw.size) / looks).astype(np.float32)
        measured_dbw: FloatArray = reading.power_dbw + 10 * np.log10(ratio)
        return measured_dbw

    def _fuse(self, samples: Frame, names: Sequence[str], time: np.datetime64) -> list[FloatArray]:
        if not (flying := np.isfinite(samples["lat_deg"])).all():
            samples = {key: values[flying] for key, values in samples.items()}
        if not flying.any():
            raise InputError(f"Every observer has decayed by {time}, so there is nothing to fuse.")
        fuse = fuse_on_sphere if self.settings.fusion.method == "sphere" else fuse_cubic
        values = [samples[name.removeprefix("fused_")] for name in names]
        return fuse(
            samples["lat_deg"], samples["lon_deg"], values, (self.settings.rows, self.settings.columns)
        )
