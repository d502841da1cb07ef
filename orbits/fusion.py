"""Turns scattered samples into a global grid."""

from collections.abc import Sequence

import numpy as np
from numpy import float32 as f32

from radioloom.arrays import FloatArray
from radioloom.jit import inline_kernel, kernel
from radioloom.orbits.earth import cell_centres_deg

_ROWS_PER_ROOT_SAMPLE = 1.5
_BLUR_CELLS = 1.0
_PASSES = 4
_PRIOR_WEIGHT = 0.01
_RELAXATION = 1.0
_COARSEST_ROWS = 4


def fuse_on_sphere(
    lat_deg: FloatArray, lon_deg: FloatArray, samples: Sequence[FloatArray], shape: tuple[int, int]
) -> list[FloatArray]:
    """One grid per array of samples, by successive corrections (Barnes's method) on the sphere.

    A lattice whose cells are about half the samples' spacing takes the Gaussian-weighted mean of the
    samples around each cell, then several times the same mean of what it still misses at the samples. The
    weights have one width in kilometres at every latitude, and reach across the date line and the poles.
    Gaps fill from ever coarser lattices. The result is clipped to the range of the samples.
    """
    rows = 8 * max(round(_ROWS_PER_ROOT_SAMPLE * np.sqrt(lat_deg.size) / 8), 1)
    y = ((lat_deg + 90) * (rows / 180) - 0.5).astype(f32)
    x = ((lon_deg + 180) * (rows / 180) - 0.5).astype(f32)
    weight = _blur(_splat(y, x, np.ones_like(y), rows), _BLUR_CELLS)
    per_weight = 1 / (weight + _PRIOR_WEIGHT)
    grids = []
    for values in samples:
        # Around the median, single precision loses nothing and a constant stays exactly constant.
        low, high = f32(values.min()), f32(values.max())
        values = values.astype(f32) - low
        lattice = _weighted_mean(_blur(_splat(y, x, values, rows), _BLUR_CELLS), weight)
        for _ in range(_PASSES):
            missed = (values - _sample(lattice, y, x)) * f32(_RELAXATION)
            correction = _blur(_splat(y, x, missed, rows), _BLUR_CELLS)
            correction *= per_weight
            lattice += correction
        grid = _resample(lattice, *shape)
        grid += low
        grids.append(np.clip(grid, low, high, out=grid))
    return grids


def _weighted_mean(total: FloatArray, weight: FloatArray) -> FloatArray:
    """total / weight, which where the weight fades gives way to the same mean on a coarser lattice."""
    rows, columns = total.shape
    if rows <= _COARSEST_ROWS:
        prior = np.full_like(total, total.sum() / weight.sum())
    else:
        half = (rows + 1) // 2
        coarse = (_blur(_resample(fine, half, 2 * half), _BLUR_CELLS) * 4 for fine in (total, weight))
        prior = _resample(_weighted_mean(*coarse), rows, columns)
    return (total + _PRIOR_WEIGHT * prior) / (weight + _PRIOR_WEIGHT)


@inline_kernel
def _around(y: f32, x: f32, rows: int) -> tuple[np.uint64, np.uint64, np.uint64, f32, f32]:
    """The row and the two columns around a point in a lattice of rows x 2 rows, and its shares between them."""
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

    margin_deg = min(1500 / np.sqrt(lat_deg.size), 180)
    opposite = lon_deg % 360 - 180
    lat = np.tile(np.concatenate([lat_deg, 180 - lat_deg, -180 - lat_deg]), 3)
    lon = (np.concatenate([lon_deg, opposite, opposite]) + np.array([[0], [360], [-360]])).ravel()
    near = np.flatnonzero((np.abs(lat) <= 90 + margin_deg) & (np.abs(lon) <= 180 + margin_deg))
    points, values = np.column_stack([lat[near], lon[near]]), np.column_stack(samples)[near % lat_deg.size]
    cells = np.stack(np.meshgrid(*cell_centres_deg(*shape), indexing="ij"), -1)
    grids = CloughTocher2DInterpolator(points, values)(cells)
    if (outside := np.isnan(grids[..., 0])).any():
        grids[outside] = NearestNDInterpolator(points, values)(cells[outside])
    return list(np.ascontiguousarray(np.moveaxis(grids, -1, 0), f32))
