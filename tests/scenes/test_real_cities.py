"""Every reference extract, against GDAL's reading and rasterising of it, and against Mitsuba's ray casts."""

import csv
import json
import re
from functools import cache

import geopandas
import numpy as np
import pandas
import pyogrio
import pytest
import shapely
from pyproj import Proj
from rasterio.enums import MergeAlg
from rasterio.features import rasterize
from rasterio.transform import Affine

from radioloom.scenes.build import plan_scenes
from radioloom.scenes.folder import write_scene
from radioloom.scenes.raster import height_raster
from radioloom.scenes.settings import City, SceneSettings, TransmitterSettings
from radioloom.scenes.sources.files import read_footprints
from radioloom.scenes.transmitters import place_transmitters

FILES = """
barcelona.overpass.json beijing.osm.pbf berlin.osm.pbf berlin_unsorted.osm copenhagen.osm.pbf djibouti.geojson
heidelberg.osm.pbf helsinki.osm.pbf kathmandu.geojson lima.osm london.osm.pbf marrakech.osm.gz monaco.osm.pbf
monrovia.osm.pbf munich.osm.pbf new_york_lower_east_side.osm.pbf new_york_midtown.osm.gz
new_york_queens.osm.pbf oakland.osm porto.osm.pbf tokyo.osm vancouver.osm.pbf
""".split()  # noqa: SIM905
UNDER_512_M = {"kathmandu.geojson", "new_york_midtown.osm.gz", "oakland.osm"}
NOT_PLAIN = {"building:part", "min_height", "building:min_level", "layer", "location"}
# GDAL loses a building whose relation lacks a member, or has a name while the outer way has the building tag.
BEYOND_GDAL = {
    "berlin.osm.pbf": [(52.51898, 13.3926)],
    "copenhagen.osm.pbf": [(55.68131, 12.57518)],
    "monaco.osm.pbf": [(43.74143, 7.4231)],
}
NOT_SOLID = {"roof", "canopy", "carport", "bridge", "no"}


@cache
def densest_scene(path):
    settings = SceneSettings(cell_size_m=1 if path.name in UNDER_512_M else 2)
    return plan_scenes(read_footprints(path), "city", City(source=path, tiles=1), settings)[0].build()


def independent_footprints(path, scene):
    """(outline in the tile's metres, tags) from GDAL, or from osmnx for the format that GDAL lacks."""
    lat, lon = scene.center_lat_deg, scene.center_lon_deg
    if path.suffix == ".json":
        from osmnx.features import _create_gdf

        table = _create_gdf([json.loads(path.read_bytes())], shapely.Polygon(), {"building": True})
    else:
        name = f"/vsigzip/{path}" if path.suffix == ".gz" else path
        layers, options = [None], {}
        if ".osm" in path.suffixes:
            layers, options = ["multipolygons", "lines"], {"USE_CUSTOM_INDEXING": "NO"}
        box = (lon - 0.008, lat - 0.004, lon + 0.008, lat + 0.004)
        table = pandas.concat(
            [pyogrio.read_dataframe(name, layer, bbox=box, on_invalid="fix", **options) for layer in layers]
        )
    table = geopandas.GeoDataFrame(table).to_crs(f"+proj=aeqd +lat_0={lat} +lon_0={lon} +datum=WGS84")
    for row in table.to_dict("records"):
        nested = row.get("tags") or {}
        tags = {key: value for key, value in row.items() if isinstance(value, str)}
        tags |= dict(re.findall(r'"([^"]*)"=>"([^"]*)"', tags.get("other_tags", "")))
        tags |= json.loads(nested) if isinstance(nested, str) else nested
        shape = row["geometry"]
        if shape is None:
            continue
        if shape.geom_type == "LineString" and len(shape.coords) > 3 and shape.is_closed:
            shape = shapely.Polygon(shape.coords)
        if shape.area and tags.keys() & {"building", "building:part"}:
            yield shape, tags


def test_every_file_is_listed(shared_data):
    with (shared_data / "osm" / "SOURCES.tsv").open() as file:
        assert sorted(row["file"] for row in csv.DictReader(file, delimiter="\t")) == FILES


@pytest.mark.filterwarnings("ignore:Non closed ring:RuntimeWarning", "ignore:organizePolygons:RuntimeWarning")
@pytest.mark.parametrize("name", FILES)
def test_the_raster_matches_independently_rasterised_footprints(shared_data, name):
    scene = densest_scene(shared_data / "osm" / name)
    raster = height_raster(scene)
    grid = Affine(scene.cell_size_m, 0, -scene.size_m / 2, 0, scene.cell_size_m, -scene.size_m / 2)
    footprints = list(independent_footprints(shared_data / "osm" / name, scene))

    def paint(shapes):
        shapes = list(shapes)
        return (
            rasterize(shapes, raster.shape, transform=grid, merge_alg=MergeAlg.add, dtype="float64")
            if shapes
            else 0 * raster
        )

    def is_plain(tags):
        return (
            not tags.keys() & NOT_PLAIN
            and tags["building"] not in NOT_SOLID
            and tags.get("building:levels") != "0"
        )

    layers = paint((shape, 1) for shape, _ in footprints)
    special = paint((shape, 1) for shape, tags in footprints if not is_plain(tags)) > 0
    assert (layers > 0).mean() > 0.1 and special.mean() < 0.5
    for lat, lon in BEYOND_GDAL.get(name, ()):
        point = shapely.Point(Proj(scene.crs)(lon, lat))
        (prism,) = (prism for prism in scene.prisms if prism.outline.distance(point) < 1)
        special |= paint([(prism.outline, 1)]) > 0
    wrong = ((raster > 0) != (layers > 0)) & ~special
    stated = paint(
        (shape, float(tags["height"]))
        for shape, tags in footprints
        if re.fullmatch(r"[1-9]\d*(\.\d+)?", tags.get("height", ""))
    )
    wrong |= (stated > 0) & (layers == 1) & ~special & (np.abs(raster - stated) > 0.01)
    # A few cells differ by design: welded walls, strips left beside parts, and outer ways tagged twice.
    assert wrong.mean() < 0.0005


@pytest.mark.sionna
@pytest.mark.parametrize("name", FILES)
def test_sionna_loads_and_traces_the_scene_and_its_mesh_matches_the_raster(shared_data, name, tmp_path):
    import mitsuba as mi
    from sionna import rt

    scene = densest_scene(shared_data / "osm" / name)
    write_scene(scene, tmp_path)
    loaded = rt.load_scene(str(tmp_path / "scene.xml"))
    x, y = np.meshgrid(*[(np.arange(scene.cells) + 0.5 - scene.cells / 2) * scene.cell_size_m] * 2)
    down = mi.Ray3f(mi.Point3f(x.ravel(), y.ravel(), 1000), mi.Vector3f(0, 0, -1))
    hit = loaded.mi_scene.ray_intersect(down)
    assert (hit.n.z.numpy() > 0.99).all()
    wrong = np.abs(1000 - hit.t.numpy().reshape(x.shape) - height_raster(scene)) > 1e-3
    # Meshes hold float32, so a centre within a tenth of a millimetre of a wall may fall on either side.
    walls = shapely.multilinestrings(shapely.get_rings([prism.outline for prism in scene.prisms]))
    assert (shapely.distance(walls, shapely.points(x[wrong], y[wrong])) < 1e-4).all()

    loaded.tx_array = loaded.rx_array = rt.PlanarArray(
        num_rows=1, num_cols=1, pattern="iso", polarization="V"
    )
    position_m = place_transmitters(scene, TransmitterSettings(count=1), 0).position_m[0]
    loaded.add(rt.Transmitter("tx", position_m.tolist()))
    plane = {"center": [0, 0, 1.5], "orientation": [0, 0, 0], "size": [scene.size_m] * 2}
    solved = rt.RadioMapSolver()(
        loaded, **plane, cell_size=[scene.cell_size_m] * 2, samples_per_tx=20_000, refraction=False
    )
    gain = solved.path_gain.numpy()[0]
    assert np.isfinite(gain).all() and (gain > 0).sum() > 100
    assert not gain[deep_indoors(scene)].any()


def deep_indoors(scene):
    """No ray may get into these cells: they and their neighbours are under roofs above the receiver."""
    union = shapely.union_all([prism.outline for prism in scene.prisms if prism.height_m > 2])
    x, y = np.meshgrid(*[(np.arange(scene.cells) + 0.5 - scene.cells / 2) * scene.cell_size_m] * 2)
    return shapely.contains_xy(union.buffer(-scene.cell_size_m, quad_segs=2), x, y)
