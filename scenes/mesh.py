"""Prisms and ground as triangles."""

from collections.abc import Sequence

import numpy as np
import shapely
from trimesh import Trimesh

from radioloom.arrays import IntArray
from radioloom.scenes.edges import Edges, outline_edges
from radioloom.scenes.scene import Prism


def prism_mesh(prisms: Sequence[Prism]) -> Trimesh:
    """One closed, outward-facing shell per prism: floor, walls and roof."""
    outlines = [prism.outline for prism in prisms]
    edges = outline_edges(outlines)
    count = len(edges.start)
    vertices = np.zeros((2 * count, 3))
    vertices[:, :2] = np.tile(edges.start, (2, 1))
    vertices[count:, 2] = np.array([prism.height_m for prism in prisms])[edges.outline]
    here, cap = _cap(outlines, edges)
    there = here[edges.following]
    faces = [
        cap[:, ::-1],
        np.stack([here, there, there + count], axis=1),
        np.stack([here, there + count, here + count], axis=1),
        cap + count,
    ]
    return Trimesh(vertices, np.concatenate(faces), process=False)


def ground_mesh(half_m: float) -> Trimesh:
    corners = half_m * np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    return Trimesh(corners, [[0, 1, 2], [0, 2, 3]], process=False)


def _cap(outlines: Sequence[shapely.Polygon], edges: Edges) -> tuple[IntArray, IntArray]:
    """Each edge's first vertex, and counter-clockwise roof triangles, as indices of `edges.start`.

    Unlike ear cutting, a constrained Delaunay triangulation keeps collinear corners, so the cap meets
    every wall edge to edge. Where a courtyard touches the outer wall, both use one vertex.
    """
    triangles = shapely.constrained_delaunay_triangles(outlines)
    points, outline = shapely.get_coordinates(triangles, return_index=True)
    keys = np.column_stack([np.concatenate([edges.start, points]), np.concatenate([edges.outline, outline])])
    # The sort is stable, so each run of equal points begins with a corner of the outline.
    order = np.lexsort(keys.T)
    begins = (np.diff(keys[order], axis=0, prepend=np.nan) != 0).any(axis=1)
    corner = np.empty_like(order)
    corner[order] = order[begins][np.cumsum(begins) - 1]
    faces = corner[len(edges.start) :].reshape(-1, 4)[:, :3]
    a, b, c = edges.start[faces.T]
    # One outline's triangles all turn the same way. The sum tells which, even where one of them is flat.
    turn = (b - a)[:, 0] * (c - a)[:, 1] - (b - a)[:, 1] * (c - a)[:, 0]
    clockwise = (np.bincount(outline[::4], turn) < 0)[outline[::4]]
    return corner[: len(edges.start)], np.where(clockwise[:, None], faces[:, ::-1], faces)
