"""Turns scattered samples into a global grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from radioloom.arrays import FloatArray
from radioloom.jit import inline_kernel, kernel
from radioloom.orbits.earth import cell_centres_deg

_COARSEST_ROWS = 4
_CORRECTIONS = 2


class _Scale(NamedTuple):
    rows_per_root_sample: float
    blur_cells: float
    damping: float
    """Extra weight on "no correction", as a share of the mean weight. It keeps lone samples from ringing."""
    step: float
    """How much of a correction is applied. Anything under 2 converges."""


# Cells of about 1 and 0.35 times the samples' spacing. Chosen for the least error over GEO, GNSS and
# Iridium emitters, every antenna pattern, and sweeps of 48 and 208 satellites.
_SCALES = (_Scale(0.85, 0.8, 0.5, 1.3), _Scale(2.5, 0.92, 1.0, 1.8))


class _Lattice:
    """Rows x 2 rows of cells over the globe, and where the samples lie among them."""

    def __init__(self, lat_deg: FloatArray, lon_deg: FloatArray, scale: _Scale) -> None:
        self.scale = scale
        self.rows = rows = 8 * max(round(scale.rows_per_root_sample * np.sqrt(lat_deg.size) / 8), 1)
        self.y = ((lat_deg + 90) * (rows / 180) - 0.5).astype(f32)
        self.x = ((lon_deg + 180) * (rows / 180) - 0.5).astype(f32)
        self.weight = self.spread(np.ones_like(self.y))
        self.damping = scale.damping * lat_deg.size / self.weight.size

    def spread(self, values: FloatArray) -> FloatArray:
        return _blur(_splat(self.y, self.x, values, self.rows), self.scale.blur_cells)

    def mean(self, total: FloatArray, weight: FloatArray) -> FloatArray:
        """total / weight, which where the weight fades gives way to the same mean on a coarser lattice."""
        rows, columns = total.shape
        if rows <= _COARSEST_ROWS:
            prior = np.full_like(total, total.sum() / weight.sum())
        else:
            half, blur_cells = (rows + 1) // 2, self.scale.blur_cells
            coarse = (_blur(_resample(fine, half, 2 * half), blur_cells) * 4 for fine in (total, weight))
            prior = _resample(self.mean(*coarse), rows, columns)
        mean: FloatArray = (total + self.damping * prior) / (weight + self.damping)
        return mean

    def correct(self, estimate: FloatArray, values: FloatArray) -> FloatArray:
        """The estimate on this lattice, moved toward the samples."""
        estimate = _resample(estimate, *self.weight.shape)
        gain = self.scale.step / (self.weight + self.damping)
        for _ in range(_CORRECTIONS):
            correction = self.spread(values - _sample(estimate, self.y, self.x))
            correction *= gain
            estimate += correction
        return estimate


def fuse_on_sphere(
    lat_deg: FloatArray, lon_deg: FloatArray, samples: Sequence[FloatArray], shape: tuple[int, int]
) -> list[FloatArray]:
    """One grid per array of samples, by successive corrections (Barnes's method) on the sphere.

    The first estimate is the Gaussian-weighted mean of the samples around each cell, with gaps filled from
    ever coarser lattices. The same mean of what it misses at the samples is then added to it, at two
    scales. The weights have one width in kilometres at every latitude, and reach across the date line and
    the poles. The result is clipped to the range of the samples.
    """
    coarse, fine = (_Lattice(lat_deg, lon_deg, scale) for scale in _SCALES)
    grids = []
    for values in samples:
        low, high = f32(values.min()), f32(values.max())
        # Counted from the lowest sample, single precision loses nothing and a constant stays exact.
        excess = values.astype(f32) - low
        estimate = coarse.mean(coarse.spread(excess), coarse.weight)
        estimate = fine.correct(coarse.correct(estimate, excess), excess)
        estimate += low
        grid = _resample(estimate, *shape)
        grids.append(np.clip(grid, low, high, out=grid))
    return grids


@inline_kernel
def _around(y: f32, x: f32, rows: int) -> tuple[np.uint64, np.uint64, np.uint64, f32, f32]:
    """The row below a point, the columns west and east of it, and how far north and east it lies."""
    y = min(max(y, f32(0)), f32(rows - 1))
    row, west = min(int(y), rows - 2), int(x + f32(1)) - 1
    columns = 2 * rows
    east = west + 1 if west + 1 < columns else 0
    return (
        np.uint64(row),
        np.uint64(west if west >= 0 else columns - 1),
        np.uint64(east),
        y - f32(row),
        x - f32(west),
    )


@kernel
def _splat(y: FloatArray, x: FloatArray, values: FloatArray, rows: int) -> FloatArray:
    lattice = np.zeros((rows, 2 * rows), np.float32)
    for i in range(values.size):
        row, west, east, north, along = _around(y[i], x[i], rows)
        upper = values[i] * north
        lower = values[i] - upper
        lattice[row, west] += lower - lower * along
        lattice[row, east] += lower * along
        lattice[row + np.uint64(1), west] += upper - upper * along
        lattice[row + np.uint64(1), east] += upper * along
    return lattice


@kernel
def _sample(lattice: FloatArray, y: FloatArray, x: FloatArray) -> FloatArray:
    values = np.empty(y.size, np.float32)
    for i in range(y.size):
        row, west, east, north, along = _around(y[i], x[i], len(lattice))
        above = row + np.uint64(1)
        lower = lattice[row, west] + (lattice[row, east] - lattice[row, west]) * along
        upper = lattice[above, west] + (lattice[above, east] - lattice[above, west]) * along
        values[i] = lower + (upper - lower) * north
    return values


@kernel
def _blur(lattice: FloatArray, width_cells: float) -> FloatArray:
    """A Gaussian down each meridian and over the pole, then along each parallel."""
    rows, columns = lattice.shape
    half = columns // 2
    out = np.zeros((rows, columns), np.float32)
    line = np.empty(3 * columns, np.float32)
    reach = min(int(2.5 * width_cells + 0.5), rows)
    for row in range(rows):
        middle = line[columns : 2 * columns]
        middle[:] = 0
        for step in range(-reach, reach + 1):
            share = f32(np.exp(-0.5 * (step / width_cells) ** 2) / (2 * np.pi * width_cells**2))
            other = row + step
            if 0 <= other < rows:
                for j in range(columns):
                    middle[j] += share * lattice[other, j]
            else:
                other = -1 - other if other < 0 else 2 * rows - 1 - other
                for j in range(columns):
                    middle[j] += share * lattice[other, (j + half) % columns]
        before, behind = line[:columns], line[2 * columns :]
        for j in range(columns):
            before[j] = middle[j]
        for j in range(columns):
            behind[j] = middle[j]
        # Columns narrow toward the poles. Splatting and sampling add a variance of 1/3 cell by themselves.
        width = np.sqrt((width_cells**2 + 1 / 3) / np.sin(np.pi * (row + 0.5) / rows) ** 2 - 1 / 3)
        span = min(int(2.5 * width + 0.5), half - 1)
        target = out[row]
        for step in range(-span, span + 1):
            share = f32(np.exp(-0.5 * (step / width) ** 2))
            start = np.uint64(columns + step)
            for k in range(np.uint64(columns)):
                target[k] += share * line[start + k]
    return out


@kernel
def _resample(lattice: FloatArray, rows: int, columns: int) -> FloatArray:
    """Bilinear, between cell centres."""
    old_rows, old_columns = lattice.shape
    wide = np.empty((old_rows, columns), np.float32)
    west, east = np.empty(columns, np.uint32), np.empty(columns, np.uint32)
    along = np.empty(columns, np.float32)
    for j in range(columns):
        _, west[j], east[j], _, along[j] = _around(
            f32(0), f32((j + 0.5) * old_columns / columns - 0.5), old_rows
        )
    for row in range(old_rows):
        for j in range(columns):
            wide[row, j] = lattice[row, west[j]] + (lattice[row, east[j]] - lattice[row, west[j]]) * along[j]
    out = np.empty((rows, columns), np.float32)
    for row in range(rows):
        below, _, _, north, _ = _around(f32((row + 0.5) * old_rows / rows - 0.5), f32(0), old_rows)
        for j in range(columns):
            out[row, j] = wide[below, j] + (wide[below + np.uint64(1), j] - wide[below, j]) * north
    return out


def fuse_cubic(
    lat_deg: FloatArray, lon_deg: FloatArray, samples: Sequence[FloatArray], shape: tuple[int, int]
) -> list[FloatArray]:
    """The paper's method: SciPy's cubic interpolation in the plane of longitude and latitude.

    Samples are repeated beyond the date line and the poles, which closes the seam and the holes. It can
    still overshoot.
    """
    from scipy.interpolate import CloughTocher2DInterpolator, NearestNDInterpolator
    from threadpoolctl import threadpool_limits

    margin_deg = min(1500 / np.sqrt(lat_deg.size), 180)
    opposite = lon_deg % 360 - 180
    lat = np.tile(np.concatenate([lat_deg, 180 - lat_deg, -180 - lat_deg]), 3)
    lon = (np.concatenate([lon_deg, opposite, opposite]) + np.array([[0], [360], [-360]])).ravel()
    near = np.flatnonzero((np.abs(lat) <= 90 + margin_deg) & (np.abs(lon) <= 180 + margin_deg))
    points, values = np.column_stack([lat[near], lon[near]]), np.column_stack(samples)[near % lat_deg.size]
    cells = np.stack(np.meshgrid(*cell_centres_deg(*shape), indexing="ij"), -1)
    # SciPy calls LAPACK once a triangle. On a busy machine its threads make that ten times slower.
    with threadpool_limits(1):
        grids = CloughTocher2DInterpolator(points, values)(cells)
    if (outside := np.isnan(grids[..., 0])).any():
        grids[outside] = NearestNDInterpolator(points, values)(cells[outside])
    return list(np.ascontiguousarray(np.moveaxis(grids, -1, 0), f32))
