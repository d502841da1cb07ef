import json
import re
from dataclasses import astuple

import numpy as np
import pytest

from radioloom.scenes.folder import list_scenes, read_scene
from radioloom.scenes.settings import City, TransmitterSettings
from radioloom.scenes.transmitters import place_transmitters

SMALL = ("--set", "scenes.cells=50")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_sample_gives_the_same_bytes_in_one_step_or_two_and_with_workers(radioloom, samples, tmp_path):
    params = tmp_path / "params.yaml"
    city = {"source": str(samples / "helsinki.osm.pbf")}
    params.write_text(json.dumps({"cities": {"helsinki": city}, "scenes": {"cell_size_m": 1}}))
    options = ("--params", params, "--city", "helsinki")
    assert "15 scene(s) of 256 m" in radioloom("scenes", *options, "-o", tmp_path / "one").stdout
    radioloom("footprints", *options, "-o", tmp_path / "a.parquet")
    radioloom("footprints", *options, "-o", tmp_path / "b.parquet", "--set", "seed=5")
    assert (tmp_path / "a.parquet").read_bytes() == (tmp_path / "b.parquet").read_bytes()
    radioloom("scenes", tmp_path / "a.parquet", *options, "-o", tmp_path / "two", "--workers", 2)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    summary = json.loads((tmp_path / "one" / "summary.json").read_text())
    assert sum(summary["height_shares"].values()) == pytest.approx(1, abs=1e-3)
    assert min(summary["height_shares"].values()) > 0 and "OpenStreetMap" in summary["attribution"]


def test_one_tile_is_centred_on_the_point(radioloom, samples, tmp_path):
    radioloom(
        "scenes", samples / "helsinki.osm.pbf", "-o", tmp_path, "--center", "60.17, 24.944", "--tiles", 1
    )
    (scene,) = map(read_scene, list_scenes(tmp_path))
    assert (scene.name, scene.center_lat_deg, scene.center_lon_deg) == (
        "helsinki_60.170000N_24.944000E",
        60.17,
        24.944,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--center", "24.944,60.17"), "look swapped"),
        (("--center", "139.7,35.7"), "swapped"),
        (("--center", "60.3,24.944"), "is outside"),
        (("--center", "60.165,24.944"), "past the edge"),
        (("--center", "60,17,24,944"), "decimal points"),
        (("--bbox", "24.93,60.16,24.96,60.18"), "look swapped"),
        (("--tiles", 500), "has room for"),
        (("--set", "scenes.cell_size_m=10"), "too small for a tile of 2560 m"),
        (("--set", "beam_maps.frequency_hz=28e9", "--set", "scenes.ground_material=wet_ground"), "10 GHz"),
        (("--size-m", 600), "sizes a download"),
        (("--city", "oslo"), "no entry 'oslo'"),
    ],
    ids=str,
)
def test_bad_requests_name_their_cause_and_leave_nothing(radioloom, samples, tmp_path, options, cause):
    result = radioloom("scenes", samples / "helsinki.osm.pbf", "-o", tmp_path / "out", *options, check=False)
    assert result.returncode and cause in result.stderr and not any(tmp_path.iterdir())


def test_bad_files_name_their_cause_and_keep_the_last_output(radioloom, samples, town, tmp_path):
    out = tmp_path / "out"
    radioloom("scenes", samples / "helsinki.osm.pbf", "-o", out, "--tiles", 1)
    before = contents(out)
    town.draw((0, 0, 50, 50), {"landuse": "grass"})
    (tmp_path / "cut.osm.pbf").write_bytes((samples / "helsinki.osm.pbf").read_bytes()[:-500])
    for path, cause in [
        (tmp_path / "cut.osm.pbf", "truncated"),
        (town.osm(), "no buildings"),
        (town.geojson(), "no buildings"),
        (town.save("none.geojson", {"type": "FeatureCollection", "features": []}), "no buildings"),
        (town.save("empty.osm", ""), "is empty"),
        (town.save("page.osm", "<html>Not found</html>"), "not OpenStreetMap data"),
        (town.save("map.dwg", "?"), "not a known kind"),
        (tmp_path / "missing.osm", "not a file"),
    ]:
        assert cause in radioloom("scenes", path, "-o", out, check=False).stderr
    assert contents(out) == before and not list(tmp_path.glob(".*"))


def test_only_our_own_outputs_are_replaced(radioloom, town, tmp_path):
    source, out = town.blocks().osm(), tmp_path / "out"
    for tiles in (2, 1):
        radioloom("scenes", source, "-o", out, "--tiles", tiles, *SMALL)
    (folder,) = list_scenes(out)
    (folder / "notes.txt").write_text("mine")
    assert "something other" in radioloom("scenes", source, "-o", out, *SMALL, check=False).stderr
    theirs = town.save("theirs.parquet", "mine")
    assert "something other" in radioloom("footprints", source, "-o", theirs, check=False).stderr
    assert (folder / "notes.txt").read_text() == theirs.read_text() == "mine"


def test_footprints_does_not_pretend_to_cut_a_file(radioloom, town, tmp_path):
    options = (town.blocks().osm(), "-o", tmp_path / "a.parquet", "--bbox", "48.2,16.4,48.3,16.5")
    assert "saved whole" in radioloom("footprints", *options, check=False).stderr


def test_set_reaches_a_city_that_is_named_after_its_file(radioloom, town, tmp_path):
    options = (town.blocks().osm(), "-o", tmp_path / "out", *SMALL)
    params = town.save("params.yaml", {"cities": {"town": {"center": [1, 2], "tiles": 1}}})
    assert "4 scene(s)" in radioloom("scenes", *options, "--params", params).stdout
    assert "2 scene(s)" in radioloom("scenes", *options, "--set", "cities.town.tiles=2").stdout


@pytest.mark.parametrize("where", [(), ("--center", "48.2005,16.4")])
def test_a_map_smaller_than_a_tile_is_told_the_size_that_fits(radioloom, town, tmp_path, where):
    options = ("scenes", town.blocks().osm(), "-o", tmp_path / "out", *where)
    size = re.search(r"scenes\.cell_size_m=[\d.]*\d", radioloom(*options, check=False).stderr)[0]
    assert size == f"scenes.cell_size_m={0.7 if where else 1.15}"
    assert "1 scene(s)" in radioloom(*options, "--set", size).stdout


def test_tiles_and_sites_do_not_change_what_is_downloaded():
    keys = City(center=(1, 2)).area_keys()
    assert (
        keys
        == City(center="1, 2", tiles=3, sites="a.csv").area_keys()
        != City(center=(1, 2), size_m=9).area_keys()
    )
    assert City(source="a.osm", center=(1, 2)).area_keys() == {"source": "a.osm"}


@pytest.fixture
def with_sites(radioloom, new_town, tmp_path):
    town = new_town(half_m=200).blocks()

    def run(rows, header="latitude,longitude,height,bearing", restyle=str):
        lines = [",".join(map(str, (*town.lon_lat(x, y)[::-1], *rest))) for x, y, *rest in rows]
        sites = town.save("sites.csv", restyle("\n".join([header, *lines])))
        result = radioloom(
            "scenes", town.osm(), "-o", tmp_path / "out", "--sites", sites, *SMALL, check=False
        )
        return result.stderr, [] if result.returncode else list(
            map(read_scene, list_scenes(tmp_path / "out"))
        )

    return run


SITES = [(0, 0, 25.5, 0), (25, 25, "", 135), (-2, 50, "", "")]


def test_sites_become_the_transmitters(with_sites):
    message, (scene,) = with_sites([*SITES, (5000, 0, 10, 0)])
    assert "1 site(s) lie outside" in message
    placed = place_transmitters(scene, TransmitterSettings(yaw_deg=7), 0)
    assert placed.position_m[:, :2] - placed.position_m[0, :2] == pytest.approx(
        np.array(SITES)[:, :2].astype(float), abs=0.02
    )
    on_roof = placed.position_m[1, 2] - 3
    assert placed.position_m[[0, 2], 2].tolist() == [25.5, 10] and on_roof in [
        pytest.approx(p.height_m) for p in scene.prisms
    ]
    assert placed.yaw_deg.tolist() == [90, 315, 7]


def test_sites_far_apart_get_a_tile_each(with_sites):
    _, scenes = with_sites([(-100, -100, 10, 0), (100, 100, 10, 0), (100, 103, 10, 0)])
    assert [len(scene.sites) for scene in scenes] == [1, 2]


def test_a_site_near_the_edge_gets_a_tile_inside_the_map(with_sites):
    _, (scene,) = with_sites([(190, -195, 30, 0)], "lat,lon,Antenna height AGL (m),bearing")
    ((x_m, y_m, height_m, _),) = map(astuple, scene.sites)
    assert 40 <= x_m <= 50 and -50 <= y_m <= -45 and height_m == 30


def test_sites_as_a_spreadsheet_saves_them(with_sites):
    def restyle(text):
        return (
            "\ufeffOur sites;;;\r\n\r\n"
            + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
            + "\r\n;;;"
        )

    clean = with_sites(SITES)
    assert clean[1] and with_sites(SITES, "Lat,LNG,Antenna height (m),Azimuth (°)", restyle) == clean


@pytest.mark.parametrize(
    ("rows", "header", "cause"),
    [
        (SITES, "lon,lat,height,bearing", "line 2: latitude and longitude look swapped"),
        ([(25, 25, 1, 0)], "lat,lon,height,bearing", "line 2: the site is 1 m up, inside a building"),
        ([(9000, 0, 10, 0)], "lat,lon,height,bearing", "is outside"),
        ([(0, 0, "high", 0)], "lat,lon,height,bearing", "not a number"),
        (SITES, "lat,lon,altitude,bearing", "may count from sea level"),
        ([], "lat,lon,height,bearing", "no sites"),
    ],
)
def test_bad_sites(with_sites, rows, header, cause):
    message, scenes = with_sites(rows, header)
    assert cause in message and not scenes
