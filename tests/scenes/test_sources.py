"""One town in every format must give one scene."""

import bz2
import gzip
import json
import re
import zipfile
from pathlib import Path

import geopandas
import osmium
import pytest
import shapely

from radioloom.errors import InputError
from radioloom.scenes.footprints import write_footprints
from radioloom.scenes.settings import City
from radioloom.scenes.sources.files import read_footprints

YARD = shapely.box(-40, -40, -10, -10).difference(shapely.box(-30, -30, -20, -20))


def furnish(town):
    town.building(YARD, "21 m", building__material="brick")
    town.building((0, 0, 30, 20), building__levels=5)
    town.part((0, 0, 8, 8), 40)
    town.building((0, -30, 10, -20))
    town.building((-30, 20, -20, 30), 9, location="underground")
    town.draw((20, -40, 40, -20), {"leisure": "park"})
    return town


@pytest.fixture
def town(town):
    return furnish(town)


def assert_same(town, path):
    expected, got = town.scene(town.osm("clean.osm")).prisms, town.scene(path).prisms
    assert len(expected) == 4
    assert [(p.height_m, p.material, p.outline.normalize()) for p in got] == [
        (p.height_m, p.material, p.outline.normalize()) for p in expected
    ]


def frame(town):
    return geopandas.GeoDataFrame.from_features(town.features, crs=4326)


def pbf(town):
    with osmium.SimpleWriter(town.folder / "town.osm.pbf") as writer:
        osmium.apply(town.osm(), writer)
    return town.folder / "town.osm.pbf"


def compressed(town, suffix, compress):
    (town.folder / f"town.osm{suffix}").write_bytes(compress(town.osm().read_bytes()))
    return town.folder / f"town.osm{suffix}"


def overpass_geom(town):
    by_id = {element["id"]: element for element in town.elements}

    def geometry(way):
        return [{"lat": by_id[node]["lat"], "lon": by_id[node]["lon"]} for node in by_id[way]["nodes"]]

    elements = [
        way | {"geometry": geometry(way["id"])} for way in town.elements if "nodes" in way and way["tags"]
    ]
    for relation in (element for element in town.elements if "members" in element):
        members = [member | {"geometry": geometry(member["ref"])} for member in relation["members"]]
        elements.append(relation | {"members": members})
    return town.save("geom.json", {"elements": elements})


def gis(town, name, crs):
    table = frame(town).to_crs(crs)
    if name.endswith(".shp"):
        table = table.rename(columns=lambda column: column.replace(":", "_")[:10])
    (table.to_parquet if name.endswith("parquet") else table.to_file)(town.folder / name)
    return town.folder / name


def zipped(town, name="town.zip", folder="", without=None):
    with zipfile.ZipFile(town.folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in City(source=gis(town, "town.shp", 3857)).input_files():
            if path.suffix != without:
                archive.write(path, folder + path.name)
                archive.writestr(f"__MACOSX/{folder}._{path.name}", "Finder's notes")
    return town.folder / name


def saved(town):
    write_footprints(read_footprints(town.osm()), town.folder / "own.parquet")
    assert len(geopandas.read_parquet(town.folder / "own.parquet")) == 5
    return town.folder / "own.parquet"


FORMATS = {
    "pbf": pbf,
    "gz": lambda town: compressed(town, ".gz", gzip.compress),
    "bz2": lambda town: compressed(town, ".bz2", bz2.compress),
    "overpass": lambda town: town.save("town.json", {"elements": town.elements}),
    "overpass geom": overpass_geom,
    "geojson": lambda town: town.geojson(),
    "geojson as json": lambda town: town.geojson("TOWN.JSON"),
    "geojson in metres": lambda town: gis(town, "town.geojson", 32633),
    "gpkg": lambda town: gis(town, "town.gpkg", 3035),
    "shp": lambda town: gis(town, "town.shp", 32633),
    "zip": zipped,
    "zip of a folder": lambda town: zipped(town, "TOWN.ZIP", "export/"),
    "parquet": lambda town: gis(town, "town.parquet", 4326),
    "parquet in feet": lambda town: gis(
        town, "town.geoparquet", "+proj=utm +zone=33 +datum=WGS84 +units=us-ft"
    ),
    "own parquet": saved,
}


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_scene_and_refuses_half_a_file(town, write):
    path = write(town)
    assert_same(town, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(InputError, match="truncated"):
        read_footprints(path)


def test_many_batches_and_row_groups(town, monkeypatch):
    town.blocks(30)
    expected = town.scene()
    for module in ("footprints", "sources.osm_file", "sources.gis_file", "sources.gdal_file"):
        monkeypatch.setattr(f"radioloom.scenes.{module}.BATCH_ROWS", 3)
    monkeypatch.setattr("radioloom.scenes.sources.osm_file._SMALL_PBF_BYTES", 0)
    write_footprints(read_footprints(town.osm()), town.folder / "own.parquet")
    assert town.scene(town.folder / "own.parquet") == town.scene(town.geojson()) == expected


def test_unsorted_elements(town):
    town.elements.reverse()
    assert_same(town, town.osm(order=("relation", "way", "node")))


def test_an_editors_negative_ids(town, new_town):
    assert_same(town, furnish(new_town(first_id=-1, id_step=-1)).osm())


def hstore(tags):
    return ",".join(f'"{key}"=>"{value}"' for key, value in tags.items())


PROPERTIES = {
    "nested": lambda tags: {"osm_id": 1, "tags": tags},
    "nested as text": lambda tags: {"tags": json.dumps(tags)},
    "gdal": lambda tags: {"building": tags.get("building"), "other_tags": hstore(tags)},
    "upper case": lambda tags: {key.upper(): value for key, value in tags.items()},
    "underscores": lambda tags: {key.replace(":", "_"): value for key, value in tags.items()},
    "numbers": lambda tags: {key: float(value) if value.isdigit() else value for key, value in tags.items()},
    "nulls": lambda tags: {"building": None, "height": None, "building:levels": ""} | tags,
    "booleans": lambda tags: (
        {"building": False} | {key: value == "yes" or value for key, value in tags.items()}
    ),
}


@pytest.mark.parametrize("rewrite", PROPERTIES.values(), ids=PROPERTIES)
def test_geojson_properties_as_tools_write_them(town, rewrite):
    town.features = [feature | {"properties": rewrite(feature["properties"])} for feature in town.features]
    assert_same(town, town.geojson())


def test_geojson_with_a_byte_order_mark_elevations_repeated_ids_and_other_features(town):
    for feature in town.features:
        shape = shapely.force_3d(shapely.geometry.shape(feature["geometry"]), 170).reverse()
        feature.update(id=1, geometry=shapely.geometry.mapping(shapely.MultiPolygon([shape])))
    road = {"type": "LineString", "coordinates": [town.lon_lat(0, 0), town.lon_lat(9, 9)]}
    for geometry in (None, road, {"type": "Point", "coordinates": town.lon_lat(0, 0)}):
        town.features.append({"type": "Feature", "properties": {"building": "yes"}, "geometry": geometry})
    assert_same(town, town.save("odd.geojson", "\ufeff" + town.geojson().read_text()))


@pytest.mark.parametrize(
    ("old", "new"), [('"Feature"', '"feature "'), ("[[[", '[[["x", '), ('"Polygon"', '"Area"')]
)
def test_a_malformed_feature_is_not_passed_over(town, old, new):
    with pytest.raises(InputError, match="1 malformed feature"):
        read_footprints(town.save("odd.geojson", town.geojson().read_text().replace(old, new, 1)))


def test_a_coordinate_that_is_nan(town):
    text = re.sub(r"\[\[\[[\d.]+", "[[[NaN", town.geojson().read_text(), count=1)
    with pytest.raises(InputError, match="NaN for a coordinate"):
        read_footprints(town.save("odd.geojson", text))


def test_overture_columns(town):
    table = geopandas.GeoDataFrame(
        {
            "height": [21.0, None, 40.0, None, 9.0],
            "num_floors": [None, 5, None, None, None],
            "facade_material": ["brick", None, None, None, None],
            "is_underground": [False, False, False, False, True],
            "has_parts": [False, True, None, False, False],
            "building_id": [None, None, "b", None, None],
            "sources": [[{"dataset": "OpenStreetMap"}]] * 5,
        },
        geometry=frame(town).geometry[:5],
    )
    table.to_parquet(town.folder / "overture.parquet")
    assert_same(town, town.folder / "overture.parquet")
    assert "Overture" in read_footprints(town.folder / "overture.parquet").attribution


def test_polygons_without_tags_are_all_buildings(town):
    town.features = [feature | {"properties": {}} for feature in town.features]
    footprints = read_footprints(town.geojson())
    assert len(footprints.table) == 6 and "OpenStreetMap" not in footprints.attribution


def test_a_geopackage_with_several_layers(town):
    path = town.folder / "town.gpkg"
    frame(town).to_file(path, layer="old")
    frame(town)[:2].to_file(path, layer="new")
    with pytest.raises(InputError, match=r"layers (old, new|new, old)"):
        read_footprints(path)
    assert len(read_footprints(path, "new").table) == 2


def test_a_shapefile_that_lost_a_sidecar(town):
    path = gis(town, "town.shp", 32633)
    assert {file.suffix for file in City(source=path).input_files()} == {
        ".shp",
        ".shx",
        ".dbf",
        ".prj",
        ".cpg",
    }
    path.with_suffix(".prj").unlink()
    with pytest.raises(InputError, match="CRS is missing"):
        read_footprints(path)
    path.with_suffix(".dbf").unlink()
    with pytest.raises(InputError, match=r"lacks the Shapefile's \.dbf"):
        read_footprints(path)


def test_a_saved_partial_reply_is_refused(town):
    remark = "runtime error: Query timed out"
    xml = town.osm().read_text().replace("<osm ", '<osm generator="Overpass API 0.7" ')
    for path in (
        town.save("partial.osm", xml.replace("</osm>", f"<remark>{remark}</remark></osm>")),
        town.save("partial.json", {"elements": town.elements, "remark": remark}),
    ):
        with pytest.raises(InputError, match=r"partial reply.*timed out"):
            read_footprints(path)


def test_ways_without_their_nodes(town):
    town.elements = [element for element in town.elements if element["type"] != "node"]
    for path in (town.osm(), town.save("town.json", {"elements": town.elements})):
        with pytest.raises(InputError, match="lacks the nodes"):
            read_footprints(path)


def test_swapped_coordinates_in_a_file(new_town):
    town = furnish(new_town(center=(35.7, 139.7)))
    table = frame(town)
    table.set_geometry(table.transform(lambda xy: xy[:, ::-1])).to_file(town.folder / "tokyo.geojson")
    with pytest.raises(InputError, match="swapped"):
        read_footprints(town.folder / "tokyo.geojson")


@pytest.mark.parametrize("center", [(60.17, 24.94), (6.32, -10.8), (40.75, -73.99), (-33.92, 18.42)])
def test_swapped_coordinates_that_are_still_on_the_earth(new_town, center):
    town = new_town(center=center)
    for step in range(20):
        town.building(shapely.affinity.rotate(shapely.box(30 * step, 0, 30 * step + 20, 12), 35))
    assert len(read_footprints(town.geojson()).table) == 20
    table = frame(town)
    table.set_geometry(table.transform(lambda xy: xy[:, ::-1])).to_file(town.folder / "swapped.geojson")
    if center == (6.32, -10.8):
        # Near 0,0 a swap hardly shears anything, so there is no telling.
        assert len(read_footprints(town.folder / "swapped.geojson").table) == 20
    else:
        with pytest.raises(InputError, match="swapped"):
            read_footprints(town.folder / "swapped.geojson")


@pytest.mark.parametrize(("name", "suffix"), [("a.shp", ".dbf"), ("a.shp", ".shx"), ("a.gpkg", ".gpkg")])
def test_a_file_that_lost_only_its_end(town, name, suffix):
    path = gis(town, name, 32633)
    path.with_suffix(suffix).write_bytes(path.with_suffix(suffix).read_bytes()[:-8])
    with pytest.raises(InputError, match=f"truncated: the {suffix} file"):
        read_footprints(path)


def test_a_zip_without_the_attributes_or_with_several_shapefiles(town):
    with pytest.raises(InputError, match=r"town\.zip lacks the Shapefile's \.dbf"):
        read_footprints(zipped(town, without=".dbf"))
    with zipfile.ZipFile(path := zipped(town), "a") as archive:
        archive.writestr("roads.shp", "")
    with pytest.raises(InputError, match="layers town, roads"):
        read_footprints(path)
    assert len(read_footprints(path, "town").table) == 5


@pytest.mark.parametrize("kind", ["geojson", "gpkg", "shp", "zip", "parquet", "own parquet", "pbf"])
def test_punctuation_in_a_path(town, kind, monkeypatch):
    path = FORMATS[kind](town)
    monkeypatch.chdir(town.folder)
    (folder := Path("maps:new! a;b #1?")).mkdir()
    for file in City(source=path).source_files():
        file.rename(folder / file.name)
    assert_same(town, folder / path.name)


def with_columns(town, *rows):
    town.features = [
        town.features[index] | {"properties": row} for index, row in zip((0, 1, 3), rows, strict=True)
    ]
    return town.scene(town.geojson())


def test_zero_floors_in_a_table_means_unknown(town):
    scene = with_columns(town, {"FLOORS": 0}, {"FLOORS": -9999}, {"FLOORS": 3})
    assert sorted(prism.height_source for prism in scene.prisms) == ["estimate", "estimate", "levels"]


def test_a_column_of_feet(town):
    scene = with_columns(town, {"Height (ft)": 100}, {"Height (ft)": 50}, {"Height (ft)": 9, "height": 7})
    assert sorted(prism.height_m for prism in scene.prisms) == [7, 15.24, 30.48]


def test_geofabriks_columns_keep_their_credit_and_types(town):
    kinds = ("roof", "church", None)
    scene = with_columns(town, *({"osm_id": "1", "fclass": "building", "type": kind} for kind in kinds))
    assert len(scene.prisms) == 2 and "OpenStreetMap" in scene.attribution
