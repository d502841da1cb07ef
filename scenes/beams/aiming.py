"""Which elevations are worth a ray.

Half of a uniform sphere's rays go to the sky, and the rest thin out with the cube of range. Aimed rays
cross the receivers' plane at evenly spread ranges instead.
"""

import numpy as np

from radioloom.arrays import FloatArray

_BANDS = 4096
_SPHERE_SHARE = 0.3


def aimed_sines(mast_m: float, plane_m: float, tile_m: float, whole_sphere: bool) -> FloatArray:
    """Rising sines of elevation that cut the sphere into bands which deserve equally many rays.

    The bands leave out nothing that can reach the plane: with `whole_sphere` false, that is all rays but
    those that rise from a mast above it.
    """
    upward = whole_sphere or plane_m > mast_m
    steep = np.geomspace(1e-7, 1, 8 * _BANDS)
    sines = np.concatenate([-steep[::-1], [0.0], steep if upward else []])
    # Straight to the plane, and to its image in the ground.
    aimed = sum(_share_below(sines, rise_m, tile_m) for rise_m in (plane_m - mast_m, -plane_m - mast_m)) / 2
    uniform_share = _SPHERE_SHARE if whole_sphere else 0.01
    below = (1 - uniform_share) * aimed + uniform_share * (sines + 1) / (sines[-1] + 1)
    edges: FloatArray = np.interp(np.linspace(0, 1, _BANDS + 1), below, sines)
    return edges


def _share_below(sines: FloatArray, rise_m: float, tile_m: float) -> FloatArray:
    """The share of rays under each elevation, if their ranges are even over a tile and thin out beyond."""
    toward = np.maximum(sines * np.sign(rise_m), 0)
    nearer: FloatArray = np.arctan2(abs(rise_m) * np.sqrt(1 - toward**2), toward * tile_m / 2) / (np.pi / 2)
    return nearer if rise_m < 0 else 1 - nearer
