from itertools import combinations

import numpy as np
import pytest
import shapely
from pyproj import Transformer

from radioloom.errors import InputError
from radioloom.scenes.build import plan_scenes
from radioloom.scenes.settings import City, SceneSettings
from radioloom.scenes.sources.files import read_footprints

PLACES = {
    "equator": (0, 0),
    "svalbard": (78.22, 15.65),
    "date line": (-16.8, 179.9999),
    "far south": (-89, -60),
}


def plan(path, size_m=100, **city):
    settings = SceneSettings(cells=50, cell_size_m=size_m / 50, margin_m=30)
    return plan_scenes(read_footprints(path), "town", City(source=path, **city), settings)


def moved(shape, scene, onto):
    transformer = Transformer.from_crs(scene.crs, onto, always_xy=True)
    return shapely.transform(shape, transformer.transform, interleaved=False)


@pytest.mark.parametrize("center", PLACES.values(), ids=PLACES)
def test_metres_and_north_are_right_anywhere(new_town, center):
    town = new_town(center=center)
    town.building((-30, 10, 40, 35), 9)
    for path in (town.osm(bounds=False), town.geojson()):
        (prism,) = town.scene(path).prisms
        assert shapely.hausdorff_distance(prism.outline, shapely.box(-30, 10, 40, 35)) < 0.015


@pytest.mark.parametrize("center", PLACES.values(), ids=PLACES)
def test_tiles_fill_the_covered_area_and_never_overlap(new_town, center):
    town = new_town(center=center, half_m=175).blocks()
    scenes = [each.empty for each in plan(town.osm(bounds=False))]
    here = f"+proj=aeqd +lat_0={center[0]} +lon_0={center[1]} +datum=WGS84"
    squares = [moved(shapely.box(-50, -50, 50, 50), scene, here) for scene in scenes]
    assert len({scene.name for scene in scenes}) == 9
    assert all(shapely.box(-175, -175, 175, 175).contains(square) for square in squares)
    assert not any(one.intersects(other) for one, other in combinations(squares, 2))


def test_the_densest_come_first_and_more_tiles_keep_them(new_town):
    town = new_town(half_m=155)
    for x, side_m in ((-100, 40), (0, 20), (100, 70)):
        town.building((x - side_m / 2, -side_m / 2, x + side_m / 2, side_m / 2), side_m)
    path = town.osm()
    assert [each.build().prisms[0].height_m for each in plan(path)] == [70, 40]
    assert plan(path, tiles=1)[0].empty == plan(path)[0].empty
    with pytest.raises(InputError, match=r"room for 2 tile.*not 3"):
        plan(path, tiles=3)


def test_a_tile_that_is_all_roof_is_skipped(new_town):
    town = new_town(half_m=155)
    town.building((-60, -60, 60, 60), 9)
    with pytest.raises(InputError, match="room for 0 tile"):
        plan(town.osm())


def test_a_bbox_limits_the_tiles(new_town):
    town = new_town(half_m=200).blocks()
    (west, south), (east, north) = town.lon_lat(-500, 10), town.lon_lat(-90, 120)
    (only,) = plan(town.osm(), bbox={"south": south, "west": west, "north": north, "east": east})
    assert only.empty.center_lon_deg < east and south < only.empty.center_lat_deg < north


def test_a_building_is_the_same_in_every_tile(new_town):
    town = new_town(half_m=175).blocks()
    seen = {}
    for each in plan(town.osm()) + plan(town.osm(), 70, center=town.center):
        scene = each.build()
        for prism in scene.prisms:
            centre = moved(prism.outline.centroid, scene, "+proj=aeqd +lat_0=48.2 +lon_0=16.4 +datum=WGS84")
            block = tuple(np.round(shapely.get_coordinates(centre)[0] / 50))
            seen.setdefault(block, []).append((prism.height_m, prism.material))
    assert min(map(len, seen.values())) > 1
    assert all(len(set(looks)) == 1 for looks in seen.values())
    assert len({looks[0] for looks in seen.values()}) > 30


def test_the_pole_is_refused(new_town):
    with pytest.raises(InputError, match="too near the pole"):
        plan(new_town(center=(89.99, 10)).blocks().geojson())
