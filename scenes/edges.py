"""The edges of many outlines as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from radioloom.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Edges:
    """Each edge runs from `start` to `start[following]`, with the inside of its outline on the left."""

    start: FloatArray
    following: IntArray
    outline: IntArray

    @property
    def end(self) -> FloatArray:
        return self.start[self.following]


def outline_edges(outlines: Sequence[shapely.Polygon]) -> Edges:
    oriented = shapely.orient_polygons(np.array(outlines, dtype=object))
    rings, outline = shapely.get_rings(oriented, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    # This drops each ring's closing point, and points that are given twice.
    starts = (ring[:-1] == ring[1:]) & (points[:-1] != points[1:]).any(axis=1)
    points, ring = points[:-1][starts], ring[:-1][starts]
    following = np.arange(1, len(ring) + 1)
    following[np.diff(ring, append=-1) != 0] = np.flatnonzero(np.diff(ring, prepend=-1))
    return Edges(points, following, outline[ring])
