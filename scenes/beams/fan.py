"""The fan engine: specular paths among prisms, traced in plan view."""

import functools
import math

import numpy as np

from radioloom.arrays import FloatArray, IntArray
from radioloom.constants import SPEED_OF_LIGHT_M_S
from radioloom.errors import InputError
from radioloom.scenes.beams.antenna import Antenna
from radioloom.scenes.beams.fan_kernel import BORDER, Launch, Radio, trace_fans
from radioloom.scenes.beams.gains import receiver_plane_m
from radioloom.scenes.beams.lanes import WIDTH
from radioloom.scenes.beams.settings import BeamMapSettings
from radioloom.scenes.beams.walls import bin_walls
from radioloom.scenes.materials import MATERIALS, check_frequency
from radioloom.scenes.scene import Scene

_INCIDENCE_STEPS = 2048
_ROOF_SKIN_M = 0.003
_MAX_RAY_WIDTH_M = 2.0
_MIN_RAYS = 512
_MAX_PATTERN_BYTES = 1.4e9
_PATTERN_STEPS = ((32, 128e6), (16, _MAX_PATTERN_BYTES), (8, _MAX_PATTERN_BYTES))
"""Steps to a lobe, finest first, and the largest table that each may make."""


class FanEngine:
    """Traces transmitters in one scene. Not safe to share between threads."""

    def __init__(self, scene: Scene, settings: BeamMapSettings, antenna: Antenna) -> None:
        self._scene, self._settings, self._antenna = scene, settings, antenna
        self._materials = (scene.ground_material, *sorted({prism.material for prism in scene.prisms}))
        check_frequency(self._materials, settings.frequency_hz)
        self._walls = bin_walls(scene, self._materials)
        self._reflection = np.stack(
            [_reflection_table(name, settings.frequency_hz) for name in self._materials]
        )
        side, beams = scene.cells + 2 * BORDER, _padded(antenna.beams)
        self._grid = np.empty((side, side, beams), np.float32)
        depths = settings.max_depth + 1
        self._scratch = np.empty(2 * beams, np.float32), np.empty((4 * depths, 10)), np.empty((depths, 4))

    def trace(self, position_m: FloatArray, yaw_deg: float) -> FloatArray:
        """Linear path gain [y, x, beam], valid until the next call."""
        scene, settings, cell_m = self._scene, self._settings, self._scene.cell_size_m
        x, y, mast = (float(value) / cell_m for value in position_m)
        if not (np.abs([x, y]).max() < self._walls.half_size and mast > 0 and math.isfinite(yaw_deg)):
            raise InputError(
                f"{scene.name}: the transmitter at {position_m} m is not above the scene's ground."
            )
        receiver = receiver_plane_m(settings, float(position_m[2])) / cell_m
        rays, knots, strides = _sampling(mast, receiver, scene.cells, self._walls.half_size, settings)
        scale = (SPEED_OF_LIGHT_M_S / settings.frequency_hz / (4 * np.pi * cell_m)) ** 2
        launch = Launch(x, y, mast, math.radians(yaw_deg), receiver, rays, knots, strides, scale)
        self._grid.fill(0)
        trace_fans(self._grid, *self._scratch, self._walls, self._radio(upward=receiver > mast), launch)
        return self._grid[BORDER:-BORDER, BORDER:-BORDER, : self._antenna.beams]

    def _radio(self, upward: bool) -> Radio:
        pattern, tangent_step = _pattern_table(self._antenna, upward)
        slants, tilt = np.radians(self._antenna.slants_deg), math.radians(self._antenna.array.downtilt_deg)
        return Radio(
            pattern,
            tangent_step,
            np.column_stack([np.cos(slants), np.sin(slants)]),
            math.sin(tilt),
            math.cos(tilt),
            self._reflection,
            self._settings.max_depth,
            _ROOF_SKIN_M / self._scene.cell_size_m,
            _MAX_RAY_WIDTH_M / self._scene.cell_size_m,
        )


def _padded(beams: int) -> int:
    return -(-beams // WIDTH) * WIDTH


@functools.lru_cache(64)
def _reflection_table(material: str, frequency_hz: float) -> FloatArray:
    cos = (np.arange(_INCIDENCE_STEPS) + 0.5) / _INCIDENCE_STEPS
    te, tm = MATERIALS[material].reflection(frequency_hz, cos)
    return np.column_stack([te, (-tm - te) / (1 - cos**2)]).astype(np.complex64).view(np.float32)


@functools.lru_cache(1)
def _pattern_table(antenna: Antenna, upward: bool) -> tuple[FloatArray, float]:
    """`Radio.pattern` from straight down to the horizon or to straight up, and its tangent step."""
    aperture_wavelengths = max(np.ptp(antenna.positions_wavelengths, axis=0).max(), 3.5)
    shape = (len(antenna.slants_deg), 2, _padded(antenna.beams))
    for steps_per_lobe, limit_bytes in _PATTERN_STEPS:
        step_rad = 1 / (steps_per_lobe * aperture_wavelengths)
        rows, columns = math.ceil(2 * np.pi / step_rad), math.ceil(2 * (1 + upward) / step_rad) + 1
        size_bytes = 4 * rows * columns * math.prod(shape)
        if size_bytes <= limit_bytes:
            break
    else:
        raise InputError(
            f"`fan` would need {size_bytes / 1e9:.1f} GB for the patterns of {antenna.beams} beams of this "
            f"array, over its limit of {_MAX_PATTERN_BYTES / 1e9} GB. Use fewer beams, or `engine: sionna`."
        )
    tangent = np.linspace(-1, int(upward), columns)
    sin, cos = 2 * tangent / (1 + tangent**2), (1 - tangent**2) / (1 + tangent**2)
    tilt = math.radians(antenna.array.downtilt_deg)
    table = np.zeros((rows, columns, *shape), np.float32)
    for row, azimuth in enumerate(2 * np.pi * np.arange(rows) / rows):
        ahead = cos * math.cos(azimuth)
        x, z = ahead * math.cos(tilt) - sin * math.sin(tilt), ahead * math.sin(tilt) + sin * math.cos(tilt)
        field = antenna.amplitudes(np.column_stack([x, cos * math.sin(azimuth), z]))
        table[row, :, :, 0, : antenna.beams], table[row, :, :, 1, : antenna.beams] = field.real, field.imag
    return table, float(tangent[1] - tangent[0])


@functools.lru_cache(16)
def _sampling(
    mast: float, receiver: float, cells: int, half_size: float, settings: BeamMapSettings
) -> tuple[int, FloatArray, IntArray]:
    """`Launch.rays`, `knots` and `strides`.

    Rays crowd together near the mast, so there the share that deposits halves each time the range does.
    It also falls for paths that are longer than the scene is wide, which are costly to follow and seldom
    arrive. The rays that remain carry the others' weight, so neither step adds a bias.
    """
    # A small map of fine cells is still lit from across the whole scene.
    width = max(cells, 128, half_size)
    rays = math.ceil(2 * np.pi * width * settings.rays_per_cell / 64) * 64
    near = width / 4 / 2.0 ** np.arange(np.clip(int(math.log2(rays / _MIN_RAYS)), 0, 6))
    span = max(2 * half_size, width)
    far = span * np.array([1.25, 1.6, 2])
    changes = np.concatenate([near, far])

    array = settings.array
    tall = (array.rows - 1) * array.vertical_spacing_wavelengths
    wide = (array.columns - 1) * array.horizontal_spacing_wavelengths
    # Interpolation errors fall with the square of the step, and those of the rays with their spacing.
    finer = math.sqrt(settings.rays_per_cell / 6)
    knots = [0.0]
    while (s := knots[-1]) < (settings.max_depth + 1) * 1.5 * span:
        step = 0.25 * math.hypot(s, min(abs(mast - receiver), 1))
        for rise in (abs(mast - receiver), mast + receiver):
            # Enough knots for each lobe of the array, and for the ground's reflection coefficient.
            length = math.hypot(s, rise)
            step_rad = 1 / max(32 * tall + 12 * wide * rise / length, 24)
            step = min(step, max(step_rad * length**2 / rise, 0.25))
        knots.append(min([s + step / finer, *changes[changes > s]]))
    ranges = np.array(knots)
    halvings = (ranges[:, None] < near).sum(axis=1) + (ranges[:, None] >= far).sum(axis=1)
    return rays, ranges, 2**halvings
