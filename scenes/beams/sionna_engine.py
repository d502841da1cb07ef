"""The sionna engine: Sionna RT's map solver, with aimed rays and all beams in one solve.

This is the only module that touches Sionna's internals. Call `require_sionna` before importing it.
"""

import itertools
import os
import threading
from typing import Any
from unittest.mock import patch

import drjit as dr
import mitsuba as mi
import numpy as np
import sionna.rt as rt
from sionna.rt.radio_map_solvers import radio_map_solver

from radioloom.arrays import ComplexArray, FloatArray
from radioloom.errors import RadioloomError
from radioloom.scenes.beams.aiming import aimed_sines
from radioloom.scenes.beams.sionna_scene import SionnaScene
from radioloom.seeds import derive_seed

_ATTEMPTS = 4
_BEAMS_PER_SOLVE = 64
# Sionna's lattice and its sums are in single precision, and its sampler holds state for every ray.
_RAYS_PER_SOLVE = 5_000_000
_GOLDEN_TURN = 2654435769  # 2^32 / the golden ratio
_PATCHING = threading.Lock()


class SionnaEngine:
    """Traces transmitters in one scene. Not safe to share between threads."""

    def __init__(self, scene: SionnaScene, *, prisms_only: bool, seed: int) -> None:
        settings = scene.settings
        self._scene, self._seed = scene, seed
        # Local and Dask workers limit threads by this variable, which Dr.Jit ignores.
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            dr.set_thread_count(int(threads))
        self._skyward_rays_return = (
            not prisms_only or settings.scattering_coefficient > 0 or settings.diffraction
        )

    def trace(self, position_m: FloatArray, yaw_deg: float) -> FloatArray:
        """Linear path gain [y, x, beam]."""
        scene = self._scene
        arguments = scene.place(position_m, yaw_deg)
        size_m = scene.grid.size_m
        sines = aimed_sines(float(position_m[2]), arguments["center"][2], size_m, self._skyward_rays_return)
        solves = -(-scene.settings.rays // _RAYS_PER_SOLVE)
        gain = np.zeros((scene.grid.cells, scene.grid.cells, scene.antenna.beams), np.float32)
        for solve, first in itertools.product(range(solves), range(0, scene.antenna.beams, _BEAMS_PER_SOLVE)):
            beams = slice(first, first + _BEAMS_PER_SOLVE)
            # Sionna's diffraction now and then gives NaN, or more power than was sent.
            for attempt in range(_ATTEMPTS):
                seed = derive_seed(self._seed, scene.grid.name, str(position_m.tolist()), solve, attempt)
                solver = _AllBeamsSolver(scene.antenna.port_weights[beams], sines, seed % 2**31)
                part = solver.solve(arguments, scene.settings.rays // solves)
                if (part <= scene.antenna.peak_gain[beams]).all():
                    break
            else:
                raise RadioloomError(
                    f"{scene.grid.name}: Sionna gave NaN or a gain above 1 for the mast at {position_m} m, "
                    f"with {_ATTEMPTS} different seeds."
                )
            gain[..., beams] += part / solves
        return gain


class _AllBeamsMap(rt.PlanarRadioMap):  # type: ignore[misc]
    """A beam only weights a ray by its launch direction, so each hit is added to every beam's map."""

    def __init__(self, *geometry: Any) -> None:
        super().__init__(*geometry)
        self.beam_maps: dict[int, Any] = {}

    def add_paths(self, e_fields: Any, array_w: Any, *arguments: Any, **keywords: Any) -> None:
        solid_angle_ratio, beams = array_w
        if "solid_angle" in keywords:  # Diffracted rays are not launched by us, and have none.
            keywords["solid_angle"] = keywords["solid_angle"] * solid_angle_ratio
        for beam, factors in enumerate(beams):
            empty = dr.zeros(mi.TensorXf, self.path_gain.shape)
            self._pathgain_map = self.beam_maps.setdefault(beam, empty)
            super().add_paths(e_fields, [_as_matrix(factor) for factor in factors], *arguments, **keywords)


def _as_matrix(factor: Any) -> Any:
    """Multiplies a field, which Sionna keeps as two real parts and then two imaginary ones."""
    re, im = factor.real, factor.imag
    return mi.Matrix4f(re, 0, -im, 0, 0, re, 0, -im, im, 0, re, 0, 0, im, 0, re)


class _AllBeamsSolver(rt.RadioMapSolver):  # type: ignore[misc]
    """Replaces three steps of the stock solver: launching rays, weighting them, and adding them up."""

    def __init__(self, port_weights: ComplexArray, sines: FloatArray, seed: int) -> None:
        super().__init__()
        self._port_weights, self._seed = port_weights, seed
        self._sines = mi.Float(sines.astype(np.float32))
        self._solid_angle_ratio: Any = None

    def solve(self, arguments: dict[str, Any], rays: int) -> FloatArray:
        bands = dr.width(self._sines) - 1
        # The solver finds these two by name in its module.
        with (
            _PATCHING,
            patch.multiple(
                radio_map_solver, spawn_ray_from_sources=self._launch, PlanarRadioMap=_AllBeamsMap
            ),
        ):
            result = self(**arguments, samples_per_tx=-(-rays // bands) * bands, seed=self._seed)
        dr.eval(result.beam_maps)
        return np.stack([np.array(gain)[0] for gain in result.beam_maps.values()], axis=-1)

    def _launch(self, _lattice: Any, rays: int, origin: Any) -> Any:
        """A randomly shifted Fibonacci lattice, with equally many rays between each two of `sines`."""
        index, bands = dr.arange(mi.UInt, rays), dr.width(self._sines) - 1
        turn_shift, band_shift = np.random.default_rng(self._seed).random(2)
        turn = index * _GOLDEN_TURN + dr.opaque(mi.UInt, int(turn_shift * 2**32))
        sin_azimuth, cos_azimuth = dr.sincos(mi.Float(turn) * (2 * np.pi / 2**32))
        per_band = rays // bands
        low, high = (dr.gather(mi.Float, self._sines, index // per_band + side) for side in (0, 1))
        sin = dr.lerp(low, high, (mi.Float(index % per_band) + dr.opaque(mi.Float, band_shift)) / per_band)
        cos = dr.safe_sqrt(1 - sin * sin)
        self._solid_angle_ratio = (high - low) * (bands / 2)
        ray = mi.Ray3f(o=dr.repeat(origin, rays), d=mi.Vector3f(cos * cos_azimuth, cos * sin_azimuth, sin))
        ray.time = dr.zeros(mi.Float, rays)
        return ray

    def _synthetic_array_weighting(self, scene: Any, direction: Any, offsets_m: Any, _precoder: Any) -> Any:
        """Each launched ray's solid angle over a stock ray's, and the array factors as [beam][port]."""
        beams, ports, elements = self._port_weights.shape
        table = mi.Float(self._port_weights.astype(np.complex64).ravel().view(np.float32))

        def add_element(element: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            sin, cos = dr.sincos(
                scene.wavenumber * dr.dot(dr.gather(mi.Point3f, offsets_m, element), direction)
            )
            weights = (dr.gather(mi.Complex2f, table, row * elements + element) for row in range(len(sums)))
            shift = mi.Complex2f(cos, sin)
            return element + 1, [total + shift * weight for total, weight in zip(sums, weights, strict=True)]

        sums = [dr.zeros(mi.Complex2f, dr.width(direction)) for _ in range(beams * ports)]
        _, sums = dr.while_loop((mi.UInt(0), sums), lambda element, _: element < elements, add_element)
        return self._solid_angle_ratio, [sums[beam * ports : (beam + 1) * ports] for beam in range(beams)]
