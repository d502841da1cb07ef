"""Every odd case of a map, from the file to the prisms."""

import numpy as np
import pytest
import shapely
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from radioloom.errors import InputError
from radioloom.scenes.buildings import Building
from radioloom.scenes.mesh import prism_mesh
from radioloom.scenes.scene import Prism
from radioloom.scenes.solids import resolve_prisms
from radioloom.scenes.transmitters import roof_heights_m

YARD = shapely.box(-20, -20, 20, 20).difference(shapely.box(-10, -10, 10, 10))


def heights(scene, *points):
    return roof_heights_m(scene, np.array(points, float)).tolist()


def ring(half_m):
    return list(shapely.box(-half_m, -half_m, half_m, half_m).exterior.coords)


def test_a_courtyard_stays_open_and_may_hold_a_building(town):
    town.building(YARD, 20)
    town.building((-2, -2, 2, 2), 4)
    assert heights(town.scene(), (15, 0), (6, 0), (0, 0)) == [20, 0, 4]


def test_a_multipolygon_of_split_ways_with_an_island(town):
    outer = ring(30)
    members = [(town.way(outer[:3]), "outer"), (town.way(outer[2:][::-1]), "outer")]
    members += [(town.way(ring(20)), "inner"), (town.way(ring(5)), "outer")]
    town.relation(members, {"building": "yes", "height": "9"})
    assert heights(town.scene(), (25, 25), (-25, -25), (10, 0), (0, 0)) == [9, 9, 0, 9]


@pytest.mark.parametrize("relation_tags", [{}, {"name": "Hall"}, {"building": "yes"}])
def test_tags_on_the_outer_way_do_not_fill_the_courtyard(town, relation_tags):
    outer = town.way(ring(20), {"building": "yes", "height": "12"})
    town.relation([(outer, "outer"), (town.way(ring(10)), "inner")], relation_tags)
    assert heights(town.scene(), (15, 0), (0, 0)) == [12, 0]


def test_what_the_extract_has_cut_is_closed_with_a_straight_wall(town):
    town.way([(0, 0), (10, 0), (10, 10), (5, 40), (0, 10), (0, 0)], {"building": "yes", "height": "5"})
    del town.elements[3]
    half = town.way([(-30, 0), (-20, 0), (-20, 10), (-30, 10)])
    town.relation([(half, "outer"), (999, "outer")], {"building": "yes", "height": "7"})
    assert heights(town.scene(), (5, 5), (5, 15), (-25, 5)) == [5, 0, 7]


def test_both_lobes_of_a_bow_tie_are_solid(town):
    town.way([(-20, -10), (20, 10), (20, -10), (-20, 10), (-20, -10)], {"building": "yes", "height": "8"})
    assert heights(town.scene(), (-15, 0), (15, 0), (0, 5)) == [8, 8, 0]


def test_duplicates_merge_and_the_higher_roof_wins(town):
    for _ in range(2):
        town.building((0, 0, 20, 20), 10)
    town.building((10, 10, 30, 30), 25)
    scene = town.scene()
    assert heights(scene, (5, 5), (15, 15)) == [10, 25]
    assert sum(prism.outline.area for prism in scene.prisms) == pytest.approx(700, abs=1)


def test_overlaps_are_resolved_even_if_welding_fails(town, monkeypatch):
    def fail(*_, **__):
        raise shapely.errors.GEOSException("TopologyException")

    monkeypatch.setattr(shapely, "coverage_clean", fail)
    town.building((0, 0, 20, 20), 10)
    town.building((10, 10, 30, 30), 25)
    assert [prism.outline.area for prism in town.scene().prisms] == pytest.approx([400, 300], abs=1)


def test_a_courtyard_that_touches_the_outer_wall_gives_a_closed_mesh():
    outline = shapely.Polygon([(0, 0), (5, 0), (10, 0), (10, 10), (0, 10)], [[(5, 0), (7, 4), (3, 4)]])
    mesh = prism_mesh([Prism(outline, 2, "wood")])
    assert sorted(mesh.edges.tolist()) == sorted(mesh.edges[:, ::-1].tolist())
    assert mesh.volume == pytest.approx(2 * 92)


def test_a_tagged_height_beats_a_higher_estimate(town):
    town.building((0, 0, 40, 40), building="office")
    town.building((10, 10, 14, 14), 2.5, building="garage")
    small, large = heights(town.scene(), (12, 12), (30, 30))
    assert small == 2.5 < large


@pytest.mark.parametrize("gap_m", [-0.03, 0.0, 0.03])
def test_party_walls_are_welded(town, gap_m):
    town.building((0, 0, 10, 30), 20)
    town.building((10 + gap_m, 5, 20, 25), 8)
    high, low = (prism.outline for prism in town.scene().prisms)
    assert high.intersection(low).area == 0
    assert high.intersection(low).length == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    "tags",
    [
        {"location": "underground", "height": 9},
        {"layer": -1},
        {"building__levels": 0},
        {"building__levels": -3},
        {"building": "no"},
        {"building": "roof", "height": 6},
        {"building": "carport"},
        {"building": "bridge", "height": 12},
        {"min_height": "8 m", "height": 12},
        {"building__min_level": 2, "building__levels": 4},
    ],
    ids=str,
)
def test_the_street_stays_open(town, tags):
    town.building((20, 20, 30, 30), 10)
    town.building((-5, -5, 5, 5), **tags)
    assert heights(town.scene(), (0, 0), (25, 25)) == [0, 10]


def test_a_building_under_a_bridge_is_not_underground(town):
    town.building((-5, -5, 5, 5), 7, layer=-1)
    assert heights(town.scene(), (0, 0)) == [7]


def test_parts_replace_their_building(town):
    town.building((0, 0, 40, 20), 100, building__material="glass")
    town.part((0.3, 0, 30, 20), 12)
    town.part((30, 0, 40, 20), 100, building__material="steel")
    scene = town.scene()
    assert heights(scene, (10, 10), (35, 10), (0.1, 10)) == [12, 100, 0]
    assert [(prism.height_m, prism.material) for prism in scene.prisms] == [(100, "metal"), (12, "glass")]


def test_a_building_remains_beside_its_only_part_and_lends_it_its_height(town):
    town.building((0, 0, 40, 20), 15)
    town.part((0, 0, 5, 5), 40)
    town.part((10, 0, 15, 5))
    assert heights(town.scene(), (2, 2), (12, 2), (30, 10)) == [40, 15, 15]


def test_a_tower_is_solid_over_its_podium_but_not_over_the_street(town):
    town.building((0, 0, 30, 20), 60)
    town.part((0, 0, 20, 20), 10)
    town.part((10, 0, 30, 20), 60, min_height=10)
    assert heights(town.scene(), (5, 10), (15, 10), (25, 10)) == [10, 60, 0]


def test_a_passage_through_a_building_is_open(town):
    town.building((0, 0, 40, 15), 20)
    town.part((18, 0, 22, 15), 20, building__min_level=1)
    assert heights(town.scene(), (10, 7), (20, 7), (30, 7)) == [20, 0, 20]


def test_a_raised_core_inside_its_own_ground_floor_is_solid(town):
    town.building((-20, -20, 20, 20), 400)
    town.part(YARD, 17)
    town.part((-10, -10, 10, 10), 75, min_height=20)
    assert heights(town.scene(), (15, 0), (0, 0)) == [17, 75]


def test_a_building_with_only_its_upper_floors_drawn_stands(town):
    town.building((0, 0, 20, 20), 18)
    town.part((0, 0, 20, 18), 18, building__min_level=1)
    assert heights(town.scene(), (10, 10)) == [18]


def test_height_then_levels_then_estimate(town):
    town.building((0, 0, 10, 10), "100 ft", building__levels=2)
    town.building((20, 0, 30, 10), "?", building__levels=4, roof__levels=2)
    town.building((-20, 0, -10, 10))
    first, second, third = town.scene(level_height_m=3).prisms
    assert (first.height_m, first.height_source) == (30.48, "height")
    assert (second.height_m, second.height_source) == (15, "levels")
    assert third.height_source == "estimate"


def test_the_estimate_follows_neighbours_of_the_same_kind(town):
    for x in range(-45, 45, 15):
        town.building((x, 20, x + 12, 40), 30, building="apartments")
        town.building((x, -40, x + 3, -35), 2.5, building="garage")
    town.building((0, -30, 12, -10), building="apartments")
    town.building((0, 10, 3, 15), building="garage")
    assert heights(town.scene(), (5, -20), (1, 12)) == pytest.approx([30, 2.5], rel=0.06)


def test_materials_are_seeded_and_valid_at_the_frequency(town):
    town.blocks(25).building((-3, -3, 3, 3), 99, building__material="brick")

    def materials(**options):
        return [prism.material for prism in town.scene(**options).prisms]

    assert materials() == materials() != materials(seed=1)
    assert materials()[0] == materials(seed=1)[0] == "brick"
    assert materials(frequency_hz=1e9) == materials(frequency_hz=40e9)
    assert set(materials(frequency_hz=77e9)) <= {"concrete", "glass", "wood"}
    with pytest.raises(InputError, match="wet_ground only from 1 to 10 GHz"):
        materials(frequency_hz=28e9, ground_material="wet_ground")


points = st.tuples(st.integers(-12, 12), st.integers(-12, 12))
outlines = st.builds(
    shapely.Polygon,
    st.lists(points, min_size=3, max_size=9),
    st.lists(st.lists(points, min_size=3, max_size=4), max_size=2),
)


@given(st.lists(st.tuples(outlines, st.integers(1, 60)), min_size=1, max_size=5), st.floats(0, 90))
def test_any_outlines_give_closed_outward_meshes_of_the_right_volume(drawn, turn_deg):
    shapes = [
        shapely.affinity.rotate(shapely.affinity.scale(shape, 9, 9, origin=(0, 0)), turn_deg, (0, 0))
        for shape, _ in drawn
    ]
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    buildings = [Building(b"", height_m, "height", 0, "brick", False, False) for _, height_m in drawn]
    prisms = resolve_prisms(buildings, shapes, 100)

    # The volume under the highest roof, one metre at a time.
    ground, heights_m = shapely.box(-100, -100, 100, 100), np.array([height_m for _, height_m in drawn])
    levels = np.unique([0, *heights_m])
    layers = [shapely.union_all(shapes[heights_m > z]).intersection(ground).area for z in levels[:-1]]
    welding_m3 = 0.05 * shapely.length(shapes).sum() * heights_m.max() * (len(prisms) > 1) + 1
    volume_m3 = 0
    for prism in prisms:
        assert prism.outline.is_valid and ground.buffer(1e-3).contains(prism.outline)
        mesh = prism_mesh([prism])
        # Closed and consistently wound: each edge is walked once in each direction.
        assert sorted(map(tuple, mesh.edges.tolist())) == sorted(map(tuple, mesh.edges[:, ::-1].tolist()))
        assert mesh.volume == pytest.approx(prism.outline.area * prism.height_m)
        is_roof = (mesh.triangles[..., 2] > 0).all(axis=1)
        assert trimesh.triangles.cross(mesh.triangles[is_roof])[:, 2].min() > -1e-9
        assert mesh.area_faces[is_roof].sum() == pytest.approx(prism.outline.area)
        volume_m3 += mesh.volume
    assert volume_m3 == pytest.approx(np.diff(levels) @ layers, abs=welding_m3)
    solid = [prism.outline for prism in prisms]
    assert shapely.union_all(solid).area == pytest.approx(sum(outline.area for outline in solid), abs=1e-6)
