"""The physics that a model may be given. It comes from a store's small tables, never from its maps."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import xarray as xr

from radioloom.arrays import BoolArray, FloatArray
from radioloom.constants import SPEED_OF_LIGHT_M_S
from radioloom.models.loader import open_task
from radioloom.models.task import Physics, Task, TaskSettings
from radioloom.orbits.earth import fixed_from_geodetic
from radioloom.orbits.emitters import Payloads
from radioloom.orbits.field import Beams, LinkModel, Receivers
from radioloom.orbits.settings import Scenario, SpectrumSettings
from radioloom.pipeline.beam_store import stored_antenna
from radioloom.scenes.beams.derived import line_of_sight
from radioloom.scenes.beams.gains import path_gain_db

_PLACE = ("lat_deg", "lon_deg", "altitude_km")


def task_with_physics(settings: TaskSettings, stores: Mapping[str, xr.Dataset]) -> Task:
    """A store whose patterns came from files gets no physics, since it holds only their names."""
    physics: dict[str, Physics] = {}
    for name, store in stores.items():
        if settings.data == "beam_maps":
            physics[name] = LineOfSight(store)
        elif "table" not in np.asarray(store.get("emitter_pattern", [])).tolist():
            physics[name] = FittedFormula(store, settings.max_tilt_deg)
    return open_task(settings, stores, physics)


class LineOfSight:
    """Gives 1 where the mast sees a cell, followed by each beam's gain in free space, in dB."""

    def __init__(self, store: xr.Dataset) -> None:
        self._heights_m = store["building_height_m"]
        self._masts = store[["tx_position_m", "tx_yaw_deg", "x", "y"]].compute()
        self._antenna = stored_antenna(store)

    def __call__(self, position: tuple[int, ...]) -> FloatArray:
        scene, tx = position
        mast = self._masts.isel(scene=scene, tx=tx).assign(building_height_m=self._heights_m.variable[scene])
        east_m, north_m, mast_m = mast["tx_position_m"].values.tolist()
        visible = _in_sight(mast.compute(), max(abs(east_m), abs(north_m)))
        yaw, tilt = np.radians([float(mast["tx_yaw_deg"]), self._antenna.array.downtilt_deg])
        offsets_m = np.empty((*visible.shape, 3), np.float32)
        offsets_m[..., 0], offsets_m[..., 1] = mast["x"].values - east_m, mast["y"].values[:, None] - north_m
        offsets_m[..., 2] = mast.attrs["rx_height_m"] - mast_m
        ahead = np.array([np.cos(yaw) * np.cos(tilt), np.sin(yaw) * np.cos(tilt), -np.sin(tilt)])
        along = np.array([-np.sin(yaw), np.cos(yaw), 0])
        axes = np.stack([ahead, along, np.cross(ahead, along)], axis=1).astype(np.float32)
        local_m = offsets_m.reshape(-1, 3) @ axes
        range_m = np.sqrt(np.einsum("ij,ij->i", local_m, local_m) + np.float32(1e-6))[:, None]
        field = self._antenna.amplitudes(local_m / range_m)
        frequency_hz = mast.attrs["frequency_hz"]
        spreading = (SPEED_OF_LIGHT_M_S / frequency_hz / (4 * np.pi) / range_m) ** 2
        gain = ((field.real**2 + field.imag**2).sum(axis=1) * spreading).reshape(*visible.shape, -1)
        gain_db = path_gain_db(gain, np.zeros_like(visible), self._antenna, frequency_hz)
        return np.concatenate([visible[None], gain_db], dtype=np.float32)


def _in_sight(mast: xr.Dataset, reach_m: float) -> BoolArray:
    """A mast may stand beyond the map. The store holds no buildings there, so that ground counts as open."""
    cell_size_m, cells = mast.attrs["cell_size_m"], mast.sizes["x"]
    beyond = math.ceil(reach_m / cell_size_m - cells / 2)
    if beyond <= 0:
        return line_of_sight(mast).values
    axis_m = (np.arange(-beyond, cells + beyond) - (cells - 1) / 2) * cell_size_m
    wider = mast.pad(x=beyond, y=beyond, constant_values=0, keep_attrs=True).assign_coords(x=axis_m, y=axis_m)
    return line_of_sight(wider).values[beyond:-beyond, beyond:-beyond]


class FittedFormula:
    """Gives the fit's misfit in every cell, followed by its map in dBW.

    It knows where the emitters are, their antennas and nominal settings, and what the observers read. It is
    not told an episode's powers, tilts or activity.
    """

    def __init__(self, store: xr.Dataset, max_tilt_deg: float) -> None:
        places = [f"{who}_{name}" for who in ("emitter", "observer") for name in _PLACE]
        self._tables = {name: store[name].values.astype(float) for name in (*places, "observed_power_dbw")}
        parameters = store.attrs["parameters"]
        self._settings, self._max_tilt_deg = SpectrumSettings(**parameters["spectrum"]), max_tilt_deg
        own = {key: value for key, value in parameters["scenario"].items() if key.startswith("transmitter")}
        self._payloads = Payloads.of(store["emitter"].values.tolist(), Scenario(**own), self._settings)

    @cached_property
    def _losses_db(self) -> FloatArray | None:
        if self._settings.altitude_km > 0 or not self._settings.ground.itu_losses:
            return None
        from radioloom.orbits.atmosphere import loss_knots_db

        return loss_knots_db(self._settings)

    def __call__(self, position: tuple[int, ...]) -> FloatArray:
        map_dbw, _, misfit = self.fit(position)
        return np.stack([np.full_like(map_dbw, misfit), map_dbw])

    def fit(self, position: tuple[int, ...]) -> tuple[FloatArray, FloatArray, float]:
        """The map and what it gives at the observers that have a reading, in dBW, and the misfit."""
        from radioloom.orbits.link_fit import fit_beams

        settings, payloads = self._settings, self._payloads
        emitters_km, observers_km = (
            fixed_from_geodetic(*(self._tables[f"{who}_{name}"][position] for name in _PLACE))
            for who in ("emitter", "observer")
        )
        power_dbw = self._tables["observed_power_dbw"][position]
        power_w = payloads.in_band_w(payloads.power_dbw)
        present = np.isfinite(emitters_km[:, 0]) & (power_w > 0)
        heard = np.isfinite(power_dbw + observers_km[:, 0])
        beams = Beams(emitters_km[present], payloads.boresights(emitters_km)[present], power_w[present])
        antennas, misfit = [payloads.antennas[index] for index in np.flatnonzero(present).tolist()], 0.0
        if antennas and heard.any():
            readings = observers_km[heard], power_dbw[heard]
            beams, misfit = fit_beams(beams, antennas, settings, *readings, self._max_tilt_deg)
        cells = Receivers.of_map(settings).with_losses(self._losses_db)
        model, observers = (
            LinkModel(antennas or payloads.antennas, settings),
            Receivers.at(observers_km[heard]),
        )
        return model.read(cells, beams).power_dbw, model.read(observers, beams).power_dbw, misfit
