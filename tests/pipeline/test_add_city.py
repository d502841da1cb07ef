import re

import pytest

from radioloom.errors import InputError
from radioloom.pipeline.params import load_params
from radioloom.scenes.gazetteer import find_place

PARAMS = """\
# Ours.
seed: 3
cities:
  helsinki:  # the first
    source: "a.osm"
    tiles: 4  # enough

# How tiles look.
scenes:
  cell_size_m: 1.0
"""


@pytest.fixture
def params(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(PARAMS)
    return tmp_path / "params.yaml"


def test_only_the_new_lines_change(radioloom, params):
    assert "Lyon, FR" in radioloom("add", "city", "Lyon", "--tiles", 5).stdout
    lat_deg, lon_deg = load_params(params).cities["lyon"].center
    assert (lat_deg, lon_deg) == pytest.approx((45.75, 4.85), abs=0.02)
    added = f"  lyon:\n    center: [{lat_deg}, {lon_deg}]\n    tiles: 5\n"
    assert params.read_text() == PARAMS.replace("# enough\n", "# enough\n" + added)


@pytest.mark.parametrize(
    "text",
    [
        PARAMS,
        "",
        "# Only a comment",
        "cities:\n",
        "cities: {}\n",
        "cities: null\nseed: 1\n",
        "cities:\n    a:\n        center:\n        - 1\n        - 2\n",
        "seed: 1",
        "cities:\n  a: {center: [1, 2]}\n\n# Next\nseed: 1\n",
    ],
)
def test_several_cities_into_any_file(radioloom, params, text):
    params.write_text(text)
    before = load_params(params)
    radioloom("add", "city", "São Paulo")
    radioloom("add", "city", "No", "--bbox", "1,2,1.01,2.01")
    radioloom("add", "city", "My campus", "--source", "params.yaml", "--as", "2024")
    after = load_params(params)
    assert list(after.cities) == [*before.cities, "sao_paulo", "no", "2024"]
    assert after.model_copy(update={"cities": before.cities}) == before
    assert re.findall("#.*", params.read_text()) == re.findall("#.*", text)
    assert after.cities["no"].bbox.east == 2.01


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Springfield"], '"Springfield, MO, US"'),
        (["Toronto, Ontario"], '"Toronto, CA"'),
        (["Helsinky Centre"], "No city"),
        (["Barcellonaa"], "Did you mean Barcelona"),
        (["Helsinki"], "already has"),
        (["x", "--source", "missing.osm"], "not a file"),
        (["x", "--center", "139,35"], "swapped"),
        (["Lyon", "--as", "a b"], "a name starts with"),
    ],
)
def test_a_refusal_leaves_the_file_alone(radioloom, params, arguments, cause):
    assert cause in radioloom("add", "city", *arguments, check=False).stderr
    assert params.read_text() == PARAMS


@pytest.mark.parametrize(
    ("query", "lat_deg"),
    [
        ("paris, france", 48.85),
        ("Portland, Oregon", 45.52),
        ("München", 48.14),
        ("ZURICH", 47.37),
        ("New York", 40.71),
        ("Washington, D.C.", 38.9),
        ("Amsterdam, Netherlands", 52.37),
        ("Amsterdam, the Netherlands", 52.37),
    ],
)
def test_names(query, lat_deg):
    assert find_place(query).center[0] == pytest.approx(lat_deg, abs=0.03)


@pytest.mark.parametrize("name", ["Springfield", "Valencia", "Frankfurt", "London, Ontario"])
def test_every_listed_choice_resolves(name):
    with pytest.raises(InputError) as refusal:
        find_place(name)
    choices = re.findall(r'^  "(.*)"', str(refusal.value), re.MULTILINE)
    assert len({find_place(choice).center for choice in choices}) == len(choices) > 1
