import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import griddata
from threadpoolctl import threadpool_limits

from radioloom.orbits.earth import cell_centres_deg
from radioloom.orbits.fusion import fuse_cubic, fuse_on_sphere
from radioloom.orbits.settings import Scenario, SpectrumSettings
from radioloom.pipeline.spectrum import plan_simulation

SHAPE = (180, 360)
CELLS = tuple(np.meshgrid(*cell_centres_deg(*SHAPE), indexing="ij"))


def scattered(count, seed=0, max_lat_deg=90):
    rng = np.random.default_rng(seed)
    sines = rng.uniform(-1, 1, count) * np.sin(np.radians(max_lat_deg))
    return np.degrees(np.arcsin(sines)), rng.uniform(-180, 180, count)


def smooth(lat_deg, lon_deg):
    """Steepest across the date line and the poles."""
    lat, lon = np.radians(lat_deg), np.radians(lon_deg)
    return np.sin(4 * np.cos(lat) * np.sin(lon)) + np.sin(3 * np.cos(lat) * np.cos(lon))


@given(st.integers(1, 3000), st.integers(0, 100), st.floats(0, 90), st.integers(2, 40), st.integers(2, 90))
def test_no_hole_or_overshoot_for_any_samples(count, seed, max_lat_deg, rows, columns):
    lat_deg, lon_deg = scattered(count, seed, max_lat_deg)
    lat_deg[:2], lon_deg[-2:] = (90, -90)[:count], (180, -180)[:count]
    spiky = np.random.default_rng(seed).choice(np.float32([-124, -124, -60]), count)
    grid, flat = fuse_on_sphere(lat_deg, lon_deg, [spiky, np.full(count, 7.5)], (rows, columns))
    assert grid.shape == (rows, columns)
    assert spiky.min() <= grid.min() <= grid.max() <= spiky.max()
    assert (flat == 7.5).all()


@pytest.mark.parametrize("fuse", [fuse_on_sphere, fuse_cubic])
def test_the_date_line_and_the_poles_are_like_anywhere_else(fuse):
    lat_deg, lon_deg = scattered(20_000)
    [grid] = fuse(lat_deg, lon_deg, [smooth(lat_deg, lon_deg)], SHAPE)
    error = np.abs(grid - smooth(*CELLS))
    assert error.mean() < 0.01
    assert error[:, [0, -1]].mean() < 0.015
    assert error[[0, -1]].max() < 0.08


def test_turning_the_samples_half_way_round_turns_the_map():
    lat_deg, lon_deg = scattered(5000)
    values = [np.random.default_rng(1).normal(size=5000)]
    [grid], [turned] = (fuse_on_sphere(lat_deg, lon, values, SHAPE) for lon in (lon_deg, lon_deg % 360 - 180))
    np.testing.assert_allclose(np.roll(grid, 180, 1), turned, atol=2e-3)


@pytest.mark.parametrize(("emitters", "frame"), [(3, 100), (9, 1000), (18, 0), (18, 2160)])
def test_closer_to_the_exact_field_than_griddata(samples, emitters, frame):
    numbers = [line.split(",")[11] for line in (samples / "paper_targets.csv").read_text().splitlines()[1:]]
    scenario = Scenario(
        emitters={"file": samples / "paper_targets.csv", "select": numbers[:emitters]}, frames=2161
    )
    [result] = plan_simulation(scenario, SpectrumSettings(), 0)[0].frames(range(frame, frame + 1))
    lat_deg, lon_deg, power_dbw = (result[f"sample_{key}"] for key in ("lat_deg", "lon_deg", "power_dbw"))
    assert power_dbw.size == 37_440
    wrapped_deg = np.concatenate([lon_deg - 360, lon_deg, lon_deg + 360])
    near = np.abs(wrapped_deg) < 190
    cells = tuple(np.meshgrid(*cell_centres_deg(512, 1024), indexing="ij"))
    with threadpool_limits(1):
        theirs = griddata((np.tile(lat_deg, 3)[near], wrapped_deg[near]), np.tile(power_dbw, 3)[near], cells)
    own_db, their_db = ((grid - result["power_dbw"]) ** 2 for grid in (result["fused_power_dbw"], theirs))
    assert own_db[np.isfinite(theirs)].mean() < np.nanmean(their_db)
    assert result["fusion_rmse_db"] == pytest.approx(np.sqrt(own_db.mean()), rel=1e-4)
