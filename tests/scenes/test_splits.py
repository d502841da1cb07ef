from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radioloom.errors import InputError
from radioloom.scenes.settings import TileSplitSettings
from radioloom.scenes.splits import Tile, split_tiles

# On the equator a tile of 1,100 m is a little under 0.01 degrees wide.
SIZE_M = 1100


def row(name, count, lon_deg=0.0, lat_deg=0.0):
    return [Tile(f"{name}{i}", lat_deg, (lon_deg + 0.01 * i + 180) % 360 - 180, SIZE_M) for i in range(count)]


def split(cities, seed=0, **settings):
    return split_tiles(cities, TileSplitSettings(**settings), seed)


@pytest.mark.parametrize(("count", "sizes"), [(100, [80, 10, 10]), (10, [8, 1, 1]), (3, [1, 1, 1])])
def test_eight_to_one_to_one(count, sizes):
    held = Counter(split({"a": row("a", count)})["a"].values())
    assert [held["train"], held["val"], held["test"]] == sizes


def test_the_seed_matters_and_the_order_does_not():
    a, b = row("a", 30), row("b", 30, 50)
    assert split({"a": a, "b": b}) == split({"b": b, "a": a[::-1]}) != split({"a": a, "b": b}, seed=1)


def test_by_city():
    cities = {name: row(name, 4, 10 * index) for index, name in enumerate("abcdefghij")}
    kinds = [set(tiles.values()) for tiles in split(cities, by="city").values()]
    assert kinds == [{"train"}, {"val"}, {"test"}] + [{"train"}] * 7


def test_a_named_city_is_the_whole_of_its_split():
    result = split({"a": row("a", 18), "b": row("b", 4, 50)}, test_cities=["b"])
    assert Counter(result["a"].values()) == {"train": 16, "val": 2} and set(result["b"].values()) == {"test"}
    with pytest.raises(InputError, match="names the city 'c'"):
        split({"a": row("a", 18)}, test_cities=["c"])


@given(
    st.sampled_from(["tile", "city"]), st.integers(-12, 12), st.sampled_from([0, 0.004]), st.integers(0, 99)
)
def test_a_city_on_top_of_another_moves_nothing_and_shares_no_ground(by, shift, lat_deg, seed):
    cities = {"a": row("a", 4), "b": row("b", 4, 90), "c": row("c", 12, 179.95)}
    before = split(cities, seed, by=by)
    cities["new"] = row("new", 12, 179.95 + shift * 0.005, lat_deg)
    after = split(cities, seed, by=by)
    assert {city: after[city] for city in before} == before
    kept = [
        (tile, after[city][tile.name]) for city in cities for tile in cities[city] if tile.name in after[city]
    ]
    for (one, its), (other, theirs) in combinations(kept, 2):
        assert its == theirs or abs((one.center_lon_deg - other.center_lon_deg + 180) % 360 - 180) > 0.0099


@pytest.mark.parametrize(
    ("cities", "by"), [({"a": row("a", 2)}, "tile"), ({"a": row("a", 50)}, "city"), ({}, "tile")]
)
def test_an_empty_split_is_an_error(cities, by):
    with pytest.raises(InputError, match="No tile is left for"):
        split(cities, by=by)
