"""The fan engine against closed forms, and where power must not go."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity, box

from radioloom.constants import FLOOR_DB
from radioloom.errors import InputError
from radioloom.scenes.beams.antenna import build_antenna
from radioloom.scenes.beams.fan import FanEngine
from radioloom.scenes.beams.gains import unreached_share
from radioloom.scenes.beams.settings import BeamMapSettings
from radioloom.scenes.scene import Prism, Scene

WAVELENGTH_M = 299_792_458 / 3.5e9
FIELD = Scene("field", (), cells=128, cell_size_m=2.0, ground_half_m=140.0)


def cell_means_db(scene, gain_at):
    """The mean of a gain over 8 x 8 points of each cell."""
    axis_m = (np.arange(8 * scene.cells) + 0.5) * scene.cell_size_m / 8 - scene.size_m / 2
    gain = gain_at(*np.meshgrid(axis_m, axis_m))
    return 10 * np.log10(gain.reshape(scene.cells, 8, scene.cells, 8).mean(axis=(1, 3)))


def friis(*offsets_m):
    return (WAVELENGTH_M / (4 * np.pi)) ** 2 / sum(offset**2 for offset in offsets_m)


def dirichlet(sine, beam, elements=8):
    phase = np.pi / 2 * (sine - (2 * beam / elements - 1)) + 1e-12
    return (np.sin(elements * phase) / np.sin(phase)) ** 2 / elements


@pytest.mark.parametrize("mast_m", [0.5, 1.5, 10, 60])
def test_free_space(rig, mast_m):
    ours = rig(FIELD, max_depth=0, array={"columns": 1}).fan((7.3, -20.2, mast_m))[0]
    error_db = np.abs(ours - cell_means_db(FIELD, lambda x, y: friis(x - 7.3, y + 20.2, mast_m - 1.5)))
    error_db[52:56, 66:70] = 0  # The mast's own cells hold the cap.
    assert error_db.max() < 0.1 and error_db.mean() < 0.01


@given(cells=st.integers(1, 40), cell_size_m=st.floats(0.2, 20), place=st.tuples(*[st.floats(-0.5, 0.5)] * 2))
def test_free_space_on_any_grid(cells, cell_size_m, place):
    scene = Scene("any", (), cells, cell_size_m, cells * cell_size_m / 2)
    settings = BeamMapSettings(max_depth=0, array={"columns": 1})
    x_m, y_m = np.array(place) * scene.size_m
    engine = FanEngine(scene, settings, build_antenna(settings.array, settings.codebook))
    ours = 10 * np.log10(engine.trace(np.array([x_m, y_m, 31.5]), 0.0)[..., 0])
    assert np.abs(ours - cell_means_db(scene, lambda x, y: friis(x - x_m, y - y_m, 30))).max() < 0.15


def test_a_small_fine_map_far_from_the_mast(rig):
    scene = replace(FIELD, cell_size_m=0.1)
    ours = rig(scene, max_depth=0, array={"columns": 1}).fan((120, -90, 10))[0]
    assert np.abs(ours - cell_means_db(scene, lambda x, y: friis(x - 120, y + 90, 8.5))).max() < 0.05


def test_the_widest_array_with_all_of_its_beams(rig):
    def gain_at(x, y):
        return friis(x, y, 8.5) * dirichlet(y / np.sqrt(x**2 + y**2 + 8.5**2), 40, 64)

    ours = rig(FIELD, max_depth=0, array={"columns": 64}).fan((0, 0, 10), yaw_deg=0)[40]
    exact = cell_means_db(FIELD, gain_at)
    assert np.median(np.abs(ours - exact)) < 0.25
    assert np.median(np.abs(ours - exact)[exact > -75]) < 0.1


@pytest.mark.parametrize("polarization", ["V", "H"])
def test_two_rays_over_concrete(rig, polarization):
    def gain_at(x, y):
        # 10 cm of concrete, from the textbook Fresnel coefficients and the sum of its inner bounces.
        sin = 11.5 / np.sqrt(x**2 + y**2 + 11.5**2)
        permittivity = 5.24 - 17.98j * 0.0462 * 3.5**0.7822 / 3.5
        root = np.sqrt(permittivity - (1 - sin**2))
        outer = sin * (permittivity if polarization == "V" else 1)
        face, delay = (outer - root) / (outer + root), np.exp(-4j * np.pi * 0.1 * root / WAVELENGTH_M)
        slab = face - (1 - face**2) * face * delay / (1 - face**2 * delay)
        paths = ((8.5, 1), (11.5, np.abs(slab) ** 2))
        return sum(friis(x, y, z) * loss * dirichlet(y / np.sqrt(x**2 + y**2 + z**2), 5) for z, loss in paths)

    ours = rig(FIELD, array={"polarization": polarization}).fan((0, 0, 10), yaw_deg=0)[5]
    error_db = np.abs(ours - cell_means_db(FIELD, gain_at))
    assert np.median(error_db) < 0.02 and error_db.mean() < 0.06


def test_a_metal_wall_adds_the_masts_image(rig):
    scene = replace(FIELD, prisms=(Prism(box(40, -139, 50, 139), 50, "metal"),), ground_material="metal")

    def gain_at(x, y):
        return sum(friis(x - image_x, y, z) for image_x in (0, 80) for z in (8.5, 11.5))

    ours = rig(scene, array={"columns": 1}).fan((0, 0, 10))[0]
    assert np.abs(ours - cell_means_db(scene, gain_at))[:, :83].max() < 0.1
    assert np.isnan(ours[:, 84:89]).all() and ours[:, 89:].max() < FLOOR_DB + 0.001
    assert unreached_share(ours[None]) == 39 / 123


@pytest.mark.parametrize(
    "array", [{}, {"columns": 5, "horizontal_spacing_wavelengths": 0.4}, {"rows": 2, "downtilt_deg": 10}]
)
def test_far_from_the_mast_each_beam_peaks_at_its_angle(rig, array):
    setup = rig(replace(FIELD, cells=256, ground_half_m=300.0), array=array)
    maps_db = setup.fan((0, 0, 3), yaw_deg=70)
    x, y = np.meshgrid(*[np.arange(-255.0, 256, 2)] * 2)
    angle_deg, range_m = (np.degrees(np.arctan2(y, x)) - 70 + 180) % 360 - 180, np.hypot(x, y)
    ring = (np.abs(range_m - 240) < 1.5) & (np.abs(angle_deg) <= 90)
    for map_db, expected_deg in zip(maps_db, setup.antenna.beam_angle_deg, strict=True):
        peak_sine = np.sin(np.radians(angle_deg[ring][np.argmax((map_db + 20 * np.log10(range_m))[ring])]))
        if abs(expected_deg) == 90:  # An endfire beam has a twin at the other end.
            peak_sine = np.copysign(peak_sine, expected_deg)
        assert peak_sine == pytest.approx(np.sin(np.radians(expected_deg)), abs=0.02)


def test_gains_stop_at_their_value_at_one_metre(rig):
    ours = rig(replace(FIELD, cell_size_m=0.1), array={"columns": 1}).fan((0, 0, 1.5))
    assert ours.max() == pytest.approx(10 * np.log10(friis(1)), abs=1e-3)


@given(
    heights_m=st.lists(st.floats(2, 30), min_size=8, max_size=8),
    turn_deg=st.sampled_from([0, 45, 90]) | st.floats(0, 360),
    mast=st.tuples(st.floats(-55, -31), st.floats(-55, 55), st.floats(1.5, 45)),
)
def test_no_power_inside_a_ring_of_houses(heights_m, turn_deg, mast):
    """Eight houses with party walls around a courtyard, which only a mast over their roofs can light."""
    corners = [(x, y) for x in (-30, -10, 10) for y in (-30, -10, 10) if (x, y) != (-10, -10)]
    houses = [affinity.rotate(box(x, y, x + 20, y + 20), turn_deg, (0, 0)) for x, y in corners]
    scene = Scene(
        "ring", tuple(Prism(*house, "metal") for house in zip(houses, heights_m, strict=True)), 64, 2.0, 90.0
    )
    settings = BeamMapSettings(max_depth=4, rays_per_cell=1)
    engine = FanEngine(scene, settings, build_antenna(settings.array, settings.codebook))
    position = affinity.rotate(shapely.Point(mast[:2]), turn_deg, (0, 0))
    gain = engine.trace(np.array([position.x, position.y, mast[2]]), 0.0).sum(axis=-1)

    closed = affinity.rotate(box(-30, -30, 30, 30), turn_deg, (0, 0))
    if mast[2] > min(heights_m):
        closed -= affinity.rotate(box(-10, -10, 10, 10), turn_deg, (0, 0))
    inside = shapely.contains_xy(closed.buffer(-2.5), *np.meshgrid(*[np.arange(-63.0, 64, 2)] * 2))
    assert np.isfinite(gain).all() and gain.max() > 0
    assert not gain[inside].any()


@given(
    grid=st.sampled_from([(1, 96.0), (3, 30.0), (7, 2.0), (48, 2.0)]),
    place=st.sampled_from([(8, 9), (18, 15), (48, -48), (60, 60)]) | st.tuples(*[st.floats(-60, 60)] * 2),
    mast_m=st.sampled_from([1, 1.5, 6, 18]) | st.floats(0.01, 1e4),
    rx_height_m=st.sampled_from([0.2, 1.5, 6, 13, 1000]),
    max_depth=st.sampled_from([0, 1, 10]),
)
def test_the_kernel_stays_inside_its_arrays(town, grid, place, mast_m, rx_height_m, max_depth):
    """It checks no index, so each array that it writes is cut from the middle of a marked one."""
    prisms = tuple(replace(p, outline=affinity.rotate(p.outline, -12, (0, 0))) for p in town.prisms)
    scene = replace(town, prisms=prisms, cells=grid[0], cell_size_m=grid[1])
    settings = BeamMapSettings(max_depth=max_depth, rx_height_m=rx_height_m, rays_per_cell=0.5)
    engine = FanEngine(scene, settings, build_antenna(settings.array, settings.codebook))
    marked = [np.full((3, *own.shape), 1e-30, own.dtype) for own in (engine._grid, *engine._scratch)]
    engine._grid, *engine._scratch = (array[1] for array in marked)
    gain = engine.trace(np.array([*place, mast_m], float), 0.0)
    assert np.isfinite(gain).all() and gain.min() >= -1e-6 * gain.max()
    assert all((array[::2] == 1e-30).all() for array in marked)


def test_a_material_outside_its_band_is_refused(rig):
    with pytest.raises(InputError, match="brick only from 1 to 40 GHz"):
        rig(frequency_hz=60e9).fan((0, 0, 10))
