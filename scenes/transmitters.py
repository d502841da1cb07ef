"""Where a scene's transmitters stand, and which way they face."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage

from radioloom.arrays import BoolArray, FloatArray
from radioloom.errors import InputError
from radioloom.scenes.raster import clear_cells
from radioloom.scenes.scene import Scene
from radioloom.scenes.settings import TransmitterSettings
from radioloom.seeds import rng_for

_MAX_FRUITLESS_DRAWS = 200_000
_MAX_STREET_CELLS = 1024


@dataclass(frozen=True)
class Transmitters:
    position_m: FloatArray
    """[tx, 3]: east, north and up from the tile centre."""
    yaw_deg: FloatArray
    """[tx]: boresight, counter-clockwise from east."""


def place_transmitters(scene: Scene, settings: TransmitterSettings, seed: int) -> Transmitters:
    """The scene's own sites, or else `settings.count` seeded places. A higher count keeps the first ones."""
    if scene.sites:
        xy_m = np.array([(site.x_m, site.y_m) for site in scene.sites], float)
    else:
        xy_m = _draw(scene, settings, rng_for(seed, "transmitters", scene.name))
    roof_m = roof_heights_m(scene, xy_m)
    height_m = np.where(roof_m > 0, roof_m + settings.above_roof_m, settings.height_m)
    yaw_deg = rng_for(seed, "yaw", scene.name).uniform(0, 360, len(xy_m))
    if settings.yaw_deg is not None:
        yaw_deg[:] = settings.yaw_deg
    for index, site in enumerate(scene.sites):
        if site.height_m is not None:
            height_m[index] = site.height_m
        if site.yaw_deg is not None:
            yaw_deg[index] = site.yaw_deg
    return Transmitters(np.column_stack([xy_m, height_m]), yaw_deg)


def roof_heights_m(scene: Scene, xy_m: FloatArray) -> FloatArray:
    """The height of the roof over each point, and 0 outdoors."""
    point, prism = _index(scene).query(shapely.points(xy_m), "intersects")
    roof_m = np.zeros(len(xy_m))
    np.maximum.at(roof_m, point, [scene.prisms[index].height_m for index in prism])
    return roof_m


def _index(scene: Scene) -> shapely.STRtree:
    return shapely.STRtree([prism.outline for prism in scene.prisms])


def _draw(scene: Scene, settings: TransmitterSettings, rng: np.random.Generator) -> FloatArray:
    """The first suitable points of one uniform sequence over the tile."""
    on_roofs = settings.placement == "roofs"
    suits = (_roof_test if on_roofs else _mast_test)(scene, settings)
    found, fruitless = np.empty((0, 2)), 0
    while len(found) < settings.count:
        if fruitless > _MAX_FRUITLESS_DRAWS:
            raise InputError(
                f"Scene {scene.name} has no {'roof' if on_roofs else 'street'} with "
                f"{settings.clearance_m:g} m of room. "
                "Change transmitters.placement, clearance_m or courtyards."
            )
        xy_m = scene.size_m * rng.uniform(-0.5, 0.5, (3 * (settings.count - len(found)) + fruitless + 32, 2))
        suitable = xy_m[suits(xy_m)]
        fruitless = 0 if len(suitable) else fruitless + len(xy_m)
        found = np.concatenate([found, suitable])
    return found[: settings.count]


def _roof_test(scene: Scene, settings: TransmitterSettings) -> Callable[[FloatArray], BoolArray]:
    index = _index(scene)

    def suits(xy_m: FloatArray) -> BoolArray:
        points = shapely.points(xy_m)
        point, prism = index.query(points, "within")
        room_m = np.zeros(len(points))
        room_m[point] = shapely.distance(points[point], shapely.boundary(index.geometries[prism]))
        return room_m >= settings.clearance_m

    return suits


def _mast_test(scene: Scene, settings: TransmitterSettings) -> Callable[[FloatArray], BoolArray]:
    index = _index(scene)
    cells = min(math.ceil(2 * scene.ground_half_m), _MAX_STREET_CELLS)
    cell_size_m = 2 * scene.ground_half_m / cells
    allowed = np.ones((cells, cells), bool) if settings.courtyards else _streets(scene, cells, cell_size_m)

    def suits(xy_m: FloatArray) -> BoolArray:
        column, row = (xy_m.T / cell_size_m + cells / 2).astype(int).clip(0, cells - 1)
        suitable: BoolArray = allowed[row, column]
        left = np.flatnonzero(suitable)
        near_wall, _ = index.query(shapely.points(xy_m[left]), "dwithin", settings.clearance_m)
        suitable[left[near_wall]] = False
        return suitable

    return suits


def _streets(scene: Scene, cells: int, cell_size_m: float) -> BoolArray:
    """The cells from which one can walk to the edge of the ground."""
    region, _ = ndimage.label(np.pad(clear_cells(scene, cells, cell_size_m), 1, constant_values=True))
    return np.asarray(region[1:-1, 1:-1] == region[0, 0])
