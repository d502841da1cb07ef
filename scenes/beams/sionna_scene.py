"""A scene in Sionna RT, through its public interface. Call `require_sionna` before importing this."""

from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np
import sionna.rt as rt

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.scenes.beams.antenna import Antenna
from radioloom.scenes.beams.gains import receiver_plane_m
from radioloom.scenes.beams.settings import BeamMapSettings
from radioloom.scenes.scene import Scene


def load_xml(xml: Path) -> Any:
    try:
        return rt.load_scene(str(xml))
    except (RuntimeError, ValueError, SyntaxError) as error:
        raise InputError(f"Sionna cannot load {xml}: {error}") from None


def top_down_heights_m(xml: Path, cells: int, cell_size_m: float) -> FloatArray:
    """[y, x]: the height of the first surface under each cell centre. 0 where there is none."""
    geometry = load_xml(xml).mi_scene
    axis_m = (np.arange(cells) - (cells - 1) / 2) * cell_size_m
    x, y = (mi.Float(grid.ravel().astype(np.float32)) for grid in np.meshgrid(axis_m, axis_m))
    hit = geometry.ray_intersect(mi.Ray3f(mi.Point3f(x, y, geometry.bbox().max.z + 1), mi.Vector3f(0, 0, -1)))
    return np.where(np.array(hit.is_valid()), np.array(hit.p.z), 0).reshape(cells, cells)


class SionnaScene:
    """The exported files of `scene`, set up for one transmitter at a time."""

    def __init__(self, xml: Path, scene: Scene, settings: BeamMapSettings, antenna: Antenna) -> None:
        self.settings, self.antenna, self.grid = settings, antenna, scene
        self.loaded = load_xml(xml)
        try:
            self.loaded.frequency = settings.frequency_hz
        except ValueError as error:
            raise InputError(f"{xml} at {settings.frequency_hz / 1e9:g} GHz: {error}.") from None
        if settings.scattering_coefficient:
            for material in self.loaded.radio_materials.values():
                material.scattering_coefficient = settings.scattering_coefficient
        array = antenna.array
        self.loaded.tx_array = rt.PlanarArray(
            num_rows=array.rows,
            num_cols=array.columns,
            vertical_spacing=array.vertical_spacing_wavelengths,
            horizontal_spacing=array.horizontal_spacing_wavelengths,
            pattern=array.element,
            polarization=array.polarization,
        )
        self._transmitter = rt.Transmitter("radioloom-tx", position=[0, 0, 1])
        self.loaded.add(self._transmitter)

    def place(self, position_m: FloatArray, yaw_deg: float) -> dict[str, Any]:
        """Move the transmitter, and return the arguments of `RadioMapSolver` that describe its map."""
        settings, cell_m = self.settings, self.grid.cell_size_m
        self._transmitter.position = [float(value) for value in position_m]
        self._transmitter.orientation = np.radians([yaw_deg, self.antenna.array.downtilt_deg, 0]).tolist()
        return {
            "scene": self.loaded,
            "center": [0, 0, receiver_plane_m(settings, float(position_m[2]))],
            "orientation": [0, 0, 0],
            # Sionna rounds the size up to whole cells.
            "size": [(self.grid.cells - 0.5) * cell_m] * 2,
            "cell_size": [cell_m] * 2,
            "max_depth": settings.max_depth,
            "diffuse_reflection": settings.scattering_coefficient > 0,
            "refraction": settings.transmission,
            "diffraction": settings.diffraction,
        }

    def trace_stock(self, position_m: FloatArray, yaw_deg: float, rays: int, seed: int = 42) -> FloatArray:
        """Linear path gain [y, x, beam] from the unmodified solver, one solve a beam: the baseline."""
        arguments, solver = self.place(position_m, yaw_deg), rt.RadioMapSolver()
        maps = []
        for weights in self.antenna.codebook:
            precoder = mi.Float(weights.real.tolist()), mi.Float(weights.imag.tolist())
            maps.append(
                np.array(
                    solver(**arguments, precoding_vec=precoder, samples_per_tx=rays, seed=seed).path_gain
                )[0]
            )
        return np.stack(maps, axis=-1)
