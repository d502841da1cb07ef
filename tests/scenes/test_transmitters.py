from dataclasses import replace

import numpy as np
import pytest
import shapely

from radioloom.errors import InputError
from radioloom.scenes.scene import Prism, Scene
from radioloom.scenes.settings import TransmitterSettings
from radioloom.scenes.transmitters import place_transmitters

BLOCK = shapely.box(-30, -30, 30, 30)
RING = BLOCK.difference(shapely.box(-20, -20, 20, 20))
# Two buildings close the courtyard between them.
HALVES = [RING.intersection(shapely.box(x, -30, x + 30, 30)) for x in (-30, 0)]
SCENE = Scene("a", (Prism(HALVES[0], 12, "brick"), Prism(HALVES[1], 20, "glass")), 50, 2.0, 70)


def place(scene=SCENE, seed=0, **settings):
    return place_transmitters(scene, TransmitterSettings(**{"count": 200} | settings), seed)


def test_masts_stand_in_the_street_clear_of_walls():
    position_m = place().position_m
    assert shapely.distance(BLOCK, shapely.points(position_m[:, :2])).min() >= 1.5
    assert 45 < np.abs(position_m[:, :2]).max() < 50 and set(position_m[:, 2]) == {10}


def test_courtyards_on_request():
    points = shapely.points(place(courtyards=True).position_m[:, :2])
    assert shapely.contains(BLOCK, points).any() and shapely.distance(RING, points).min() >= 1.5


def test_roof_transmitters_stand_above_their_roof():
    x, y, z = place(placement="roofs", above_roof_m=2).position_m.T
    assert shapely.contains_xy(RING.buffer(-1.49), x, y).all()
    assert np.array_equal(z, np.where(x < 0, 14, 22))


@pytest.mark.parametrize("placement", ["masts", "roofs"])
def test_more_transmitters_keep_the_earlier_ones(placement):
    few, many = place(count=3, placement=placement), place(placement=placement)
    assert np.array_equal(few.position_m, many.position_m[:3]) and np.array_equal(
        few.yaw_deg, many.yaw_deg[:3]
    )


def test_places_follow_the_seed_and_the_name_but_not_the_yaw():
    assert not np.array_equal(place().position_m, place(seed=1).position_m)
    assert not np.array_equal(place().position_m, place(replace(SCENE, name="b")).position_m)
    assert np.array_equal(place().position_m, place(yaw_deg=0).position_m)
    assert set(place(yaw_deg=0).yaw_deg) == {0}


def test_no_room_is_an_error():
    with pytest.raises(InputError, match="no roof"):
        place(replace(SCENE, prisms=()), placement="roofs")
    with pytest.raises(InputError, match="no street"):
        place(replace(SCENE, prisms=(Prism(shapely.box(-60, -60, 60, 60), 9, "wood"),)))
