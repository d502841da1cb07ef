"""A scene's walls in plan view, binned on a grid so that a ray meets only those near it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radioloom.arrays import FloatArray, IntArray
from radioloom.scenes.edges import outline_edges
from radioloom.scenes.scene import Scene

_WALLS_PER_BIN = 1.5
_MAX_BINS = 512


class Walls(NamedTuple):
    """Lengths are in cells, from the tile centre. Each wall has its building on its left."""

    ends: FloatArray
    """[entry, (x0, y0, x1, y1)]. A wall has one entry for each bin that it touches."""
    faces: FloatArray
    """[entry, (outward normal x, y, height, material index)]"""
    bin_starts: IntArray
    """Bin (i, j) owns the entries from `bin_starts[j * bins + i]` to the next start, tallest first."""
    bin_heights: FloatArray
    """The tallest wall of each bin."""
    bins: int
    half_size: float
    """The bins cover this far from the centre."""


def bin_walls(scene: Scene, materials: Sequence[str]) -> Walls:
    edges = outline_edges([prism.outline for prism in scene.prisms])
    start, end = edges.start / scene.cell_size_m, edges.end / scene.cell_size_m
    along = (end - start) / np.linalg.norm(end - start, axis=1, keepdims=True)
    prisms = np.array([(p.height_m / scene.cell_size_m, materials.index(p.material)) for p in scene.prisms])
    roofs = prisms.reshape(-1, 2)[edges.outline]
    normal = np.column_stack([along[:, 1], -along[:, 0]])

    half_size = max(scene.ground_half_m / scene.cell_size_m, scene.cells / 2) + 1
    bins = int(np.clip(np.sqrt(len(start) / _WALLS_PER_BIN), 1, _MAX_BINS))
    size = 2 * half_size / bins
    padding = 0.01 / scene.cell_size_m
    first, last = (
        np.clip((corner + half_size) // size, 0, bins - 1).astype(int)
        for corner in (np.minimum(start, end) - padding, np.maximum(start, end) + padding)
    )
    # Every bin in each wall's bounding box, less those that its line misses.
    span = last - first + 1
    counts = span.prod(axis=1)
    wall = np.repeat(np.arange(len(start)), counts)
    row, column = np.divmod(np.arange(len(wall)) - (np.cumsum(counts) - counts)[wall], span[wall, 0])
    index = first[wall] + np.column_stack([column, row])
    distance = np.abs((((index + 0.5) * size - half_size - start[wall]) * normal[wall]).sum(axis=1))
    touches = distance <= size / 2 * np.abs(normal[wall]).sum(axis=1) + padding
    flat = index[touches] @ (1, bins)
    order = np.lexsort((-roofs[wall[touches], 0], flat))
    wall = wall[touches][order]
    bin_starts = np.searchsorted(flat[order], np.arange(bins * bins + 1))
    bin_heights = np.zeros(bins * bins)
    np.maximum.at(bin_heights, flat[order], roofs[wall, 0])
    ends, faces = np.hstack([start, end])[wall], np.hstack([normal, roofs])[wall]
    return Walls(ends, faces, bin_starts, bin_heights, bins, half_size)
