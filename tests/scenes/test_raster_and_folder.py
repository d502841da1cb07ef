from dataclasses import replace

import numpy as np
import pytest
import shapely
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from radioloom.errors import InputError
from radioloom.scenes.folder import list_scenes, read_scene, write_scene
from radioloom.scenes.raster import height_raster, wholly_outdoors
from radioloom.scenes.scene import Prism, Scene, Site

YARD = Prism(shapely.box(-6, -6, 6, 6).difference(shapely.box(-2, -2, 2, 2)), 5.0, "brick")


def test_row_zero_is_the_southmost():
    raster = height_raster(Scene("a", (Prism(shapely.box(0, -9, 9, -1), 7, "wood"),), 4, 1.0, 10))
    assert raster.dtype == np.float32
    assert raster.tolist() == [[0, 0, 7, 7], [0] * 4, [0] * 4, [0] * 4]


@given(st.integers(0, 10_000), st.integers(4, 21))
def test_rasters_agree_with_shapely(seed, cells):
    drawn = shapely.make_valid(shapely.Polygon(np.random.default_rng(seed).uniform(-20, 20, (9, 2))))
    outlines = shapely.get_parts(drawn)
    scene = Scene("a", tuple(Prism(outline, 3, "wood") for outline in outlines), cells, 1.5, 30)
    x, y = np.meshgrid(*[(np.arange(cells) + 0.5 - cells / 2) * 1.5] * 2)
    assert np.array_equal(height_raster(scene), 3 * shapely.contains_xy(drawn, x, y))
    assert np.array_equal(
        wholly_outdoors(scene), shapely.disjoint(drawn, shapely.box(x - 0.75, y - 0.75, x + 0.75, y + 0.75))
    )


@pytest.mark.parametrize("prisms", [(), (YARD, Prism(shapely.box(6, 0, 9, 4), 12.5, "glass", "levels"))])
def test_a_scene_is_read_back_as_it_was_written(tmp_path, prisms):
    scene = Scene("one", prisms, 8, 2.0, 20.0, attribution="© <them>", sites=(Site(1, 2), Site(0, 0, 30, 90)))
    write_scene(scene, tmp_path / "one")
    assert list_scenes(tmp_path) == list_scenes(tmp_path / "one") == [tmp_path / "one"]
    assert read_scene(tmp_path / "one") == scene
    assert read_scene((tmp_path / "one").rename(tmp_path / "two")) == replace(scene, name="two")


def test_the_exported_mesh_is_watertight(tmp_path):
    write_scene(Scene("a", (YARD,), 8, 2.0, 20.0), tmp_path)
    mesh = trimesh.load(tmp_path / "meshes" / "brick.ply")
    assert mesh.is_volume and mesh.volume == pytest.approx((144 - 16) * 5)


def test_missing_and_damaged_scenes_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no scenes"):
        list_scenes(tmp_path)
    write_scene(Scene("a", (YARD,), 8, 2.0, 20.0), tmp_path)
    (tmp_path / "prisms.npz").write_bytes((tmp_path / "prisms.npz").read_bytes()[:200])
    with pytest.raises(InputError, match="not a whole radioloom scene"):
        read_scene(tmp_path)
