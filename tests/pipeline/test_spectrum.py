import csv
import json
from datetime import datetime

import numpy as np
import pytest
import xarray as xr
from scipy.special import j1
from skyfield.api import EarthSatellite, load, wgs84
from skyfield.framelib import itrs

from radioloom.errors import InputError
from radioloom.pipeline import spectrum
from radioloom.pipeline.params import load_params

SCALE = load.timescale()
NOISE_DBW = 10 * np.log10(1.380649e-23 * 290 * 96e6)
TINY = ("spectrum.rows=16", "spectrum.columns=32", "spectrum.fusion.constellations=4")
HEADER = "NORAD_CAT_ID,OBJECT_NAME,EPOCH,MEAN_MOTION,ECCENTRICITY,INCLINATION,RA_OF_ASC_NODE,ARG_OF_PERICENTER,MEAN_ANOMALY,BSTAR"  # noqa: E501


@pytest.fixture
def targets(samples):
    return samples / "paper_targets.csv"


@pytest.fixture
def build(radioloom, tmp_path):
    """Run `spectrum`. Arguments with `=` are assignments; a leading dot makes them the scenario's."""

    def run(*arguments, name="s.zarr"):
        parts = []
        for one in map(str, arguments):
            parts += ["--set", "scenarios.default" * one.startswith(".") + one] if "=" in one else [one]
        run.output = radioloom("spectrum", *parts, "-o", tmp_path / name)
        return xr.open_zarr(tmp_path / name, chunks=None).load()

    return run


def place_km(lat_deg, lon_deg, altitude_km):
    lat_deg, lon_deg, altitude_km = (
        np.ravel(v).astype(float) for v in np.broadcast_arrays(lat_deg, lon_deg, altitude_km)
    )
    return wgs84.latlon(lat_deg, lon_deg, altitude_km * 1e3).itrs_xyz.km.T


def skyfield_positions_km(satellites, moment):
    time = SCALE.utc(*datetime.fromisoformat(str(moment)[:19]).timetuple()[:6])
    return np.array([satellite.at(time).frame_xyz(itrs).km for satellite in satellites])


def reference(receivers_km, emitters_km, axes=None, power_dbw=30.0, dish_m=2.0, frequency_ghz=14.5):
    """Power in dBW, EIRP in dBW, and whether each receiver is well away from every limb."""
    path_km = receivers_km[:, None] - emitters_km
    range_km = np.linalg.norm(path_km, axis=-1)
    axes = -emitters_km if axes is None else axes
    angle = np.arctan2(np.linalg.norm(np.cross(path_km, axes), axis=-1), np.vecdot(path_km, axes))
    size = np.pi * np.asarray(dish_m) / (0.299792458 / np.asarray(frequency_ghz))
    x = size * np.sin(angle)
    eirp_dbw = power_dbw + np.where(
        angle < np.pi / 2, 10 * np.log10(0.55 * size**2 * (2 * j1(x) / x) ** 2), -30
    )
    share = np.clip(-np.vecdot(emitters_km, path_km) / range_km**2, 0, 1)
    clearance_km = np.linalg.norm(emitters_km + share[..., None] * path_km, axis=-1) - 6478.137
    loss_db = 92.44778 + 20 * np.log10(np.maximum(range_km, 10) * frequency_ghz)
    received_w = 10 ** ((eirp_dbw - loss_db + 10 * np.log10(961)) / 10) * (clearance_km > 0)
    total_eirp_w = np.maximum((10 ** (eirp_dbw / 10) * (clearance_km > 0)).sum(1), 1e-5)
    total_dbw = 10 * np.log10(received_w.sum(1) + 10 ** (NOISE_DBW / 10))
    return total_dbw, 10 * np.log10(total_eirp_w), (np.abs(clearance_km) > 1).all(1)


def check_frame(frame, emitters_km, **link):
    exact_dbw, _, safe = reference(
        place_km(frame.lat.values[:, None], frame.lon.values, 800), emitters_km, **link
    )
    assert safe.mean() > 0.9
    error_db = np.abs(frame.power_dbw.values.ravel() - exact_dbw)[safe].max()
    assert error_db < 0.05
    observers_km = place_km(frame.observer_lat_deg, frame.observer_lon_deg, frame.observer_altitude_km)
    power_dbw, eirp_dbw, safe = reference(observers_km, emitters_km, **link)
    np.testing.assert_allclose(frame.observed_power_dbw[safe], power_dbw[safe], atol=0.05)
    assert np.percentile(np.abs(frame.observed_eirp_dbw - eirp_dbw), 95) < 0.05
    return error_db


def test_the_exact_field_agrees_with_skyfield_and_scipy(build, targets):
    store = build(targets, "--frames", 2, ".step_s=50000", "spectrum.rows=128", "spectrum.columns=256")
    satellites = [
        EarthSatellite.from_omm(SCALE, row) for row in csv.DictReader(targets.read_text().splitlines())
    ]
    assert store.time.values.astype(str).tolist() == [
        "2025-05-22T04:00:00.000000000",
        "2025-05-22T17:53:20.000000000",
    ]
    for moment in store.time.values:
        frame, emitters_km = store.sel(time=moment), skyfield_positions_km(satellites, moment)
        print(f"\nexact field against skyfield and SciPy: {check_frame(frame, emitters_km):.4f} dB")
        stored_km = place_km(frame.emitter_lat_deg, frame.emitter_lon_deg, frame.emitter_altitude_km)
        np.testing.assert_allclose(stored_km, emitters_km, atol=0.02)


def test_the_papers_real_element_sets_at_full_size(build, shared_data):
    path = shared_data / "orbits" / "celestrak-2025-05-21" / "paper18.tle"
    store = build(path, "--frames", 1, "--start", "2025-05-22T04:00:00Z")
    lines = path.read_text().splitlines()
    satellites = [
        EarthSatellite(one, two, ts=SCALE) for one, two in zip(lines[1::3], lines[2::3], strict=True)
    ]
    assert store.power_dbw.shape == store.fused_power_dbw.shape == (1, 512, 1024)
    check_frame(
        store.isel(time=0, lat=slice(1, None, 3), lon=slice(2, None, 5)),
        skyfield_positions_km(satellites, store.time.values[0]),
    )
    error_db = float(np.sqrt(((store.fused_power_dbw - store.power_dbw) ** 2).mean(skipna=False)))
    assert error_db < 0.5
    assert store.attrs["fusion_rmse_db"] == pytest.approx(error_db, abs=1e-3) == store.fusion_rmse_db.item()


def test_the_store_describes_itself(build, targets, tmp_path):
    grids = ["power_dbw", "fused_power_dbw", "eirp_dbw", "fused_eirp_dbw", "fused_altitude_km"]
    store = build(targets, "--frames", 2, *TINY, f"spectrum.grids={grids}", "spectrum.fusion.method=cubic")
    for name, variable in store.variables.items():
        assert variable.attrs["long_name"], name
        assert (variable.attrs | variable.encoding)["units"], name
        assert not variable.isnull().any(), name
    assert {name for name in store.data_vars if store[name].dims == ("time", "lat", "lon")} == set(grids)
    assert store.sizes["observer"] == 208
    assert store.emitter[0] == 37836
    assert store.episode.values.tolist() == [0, 0]
    assert 799 < store.fused_altitude_km.min() < store.fused_altitude_km.max() < 823
    assert store.attrs["noise_floor_dbw"] == pytest.approx(-124.15, abs=0.005)
    assert {"parameters", "seed", "input_hashes", "versions", "attribution"} < set(store.attrs)
    assert str(targets.parent) not in json.dumps(store.attrs)


def test_measurements_have_radiometer_noise(build, targets):
    store = build(
        targets,
        "--frames",
        20,
        *TINY,
        "spectrum.transmitter.power_dbw=-100",
        "spectrum.receiver.integration_s=1e-5",
    )
    ratio = 10 ** ((store.observed_power_dbw.values - NOISE_DBW) / 10)
    assert ratio.mean() == pytest.approx(1, abs=0.002)
    assert ratio.std() == pytest.approx(960**-0.5, rel=0.05)
    assert abs(np.corrcoef(ratio[0], ratio[1])[0, 1]) < 0.25


def test_each_emitter_can_have_its_own_link(build, targets):
    own = {
        37836: {"aim": [48, 11], "power_dbw": 36, "dish_m": 1},
        39020: {"frequency_hz": 14548e6},
        41589: {"aim": [0, 60]},
    }
    arguments = "--select", "41589,37836,39020", f".transmitters={own}", ".transmitter.feeder_loss_db=1"
    frame = build(
        targets, "--frames", 1, *arguments, "spectrum.rows=90", "spectrum.columns=180", TINY[2]
    ).isel(time=0)
    assert frame.emitter.values.tolist() == [41589, 37836, 39020]
    emitters_km = place_km(frame.emitter_lat_deg, frame.emitter_lon_deg, frame.emitter_altitude_km)
    # The first one's ground point is behind the Earth, and half of the last one's signal is outside the band.
    axes = np.array([[0, 0, 0], place_km(48, 11, 0)[0], [0, 0, 0]]) - emitters_km
    check_frame(
        frame,
        emitters_km,
        axes=axes,
        power_dbw=np.array([29, 35, 29 - 3.0103]),
        dish_m=[2, 1, 2],
        frequency_ghz=[14.5, 14.5, 14.548],
    )


def test_episodes_vary_and_the_tables_recompute_them(build, targets):
    episodes = ".episodes={frames: 2, min_emitters: 3, max_emitters: 8, activity: 0.6, max_tilt_deg: 4}"
    store = build(targets, "--frames", 24, episodes, "spectrum.rows=45", "spectrum.columns=90", TINY[2])
    assert store.episode.values.tolist() == [frame // 2 for frame in range(24)]
    present, active = store.emitter_lat_deg.notnull().values, store.emitter_active.values == 1
    assert np.array_equal(present[::2], present[1::2])
    assert len({tuple(row) for row in present}) == 12
    assert set(present.sum(1)) <= set(range(3, 9))
    assert not (active & ~present).any()
    assert 0.4 < active.sum() / present.sum() < 0.8
    assert 24 <= store.emitter_power_dbw.min() < 26 < 34 < store.emitter_power_dbw.max() <= 36
    tilts_deg = []
    for index in range(0, 24, 3):
        frame = store.isel(time=index, emitter=active[index])
        emitters_km = place_km(frame.emitter_lat_deg, frame.emitter_lon_deg, frame.emitter_altitude_km)
        axes = frame.emitter_boresight.values.astype(float)
        check_frame(frame, emitters_km, axes=axes, power_dbw=frame.emitter_power_dbw.values)
        tilts_deg += list(
            np.degrees(np.arccos(-np.vecdot(axes, emitters_km) / np.linalg.norm(emitters_km, axis=1)))
        )
    assert 3 < max(tilts_deg) <= 4.01


def test_workers_and_length_change_nothing_but_the_seed_does(build, targets, tmp_path, monkeypatch):
    monkeypatch.setattr(spectrum, "_MAX_SHARD_FRAMES", 3)
    common = targets, *TINY, ".episodes={frames: 4, burst_frames: 1}"
    long = build(*common, "--frames", 8, "--workers", 1, name="one")
    build(*common, "--frames", 8, "--workers", 2, name="two")
    one, two = (
        {p.relative_to(f): p.read_bytes() for p in f.rglob("*") if p.is_file()}
        for f in (tmp_path / "one", tmp_path / "two")
    )
    assert one == two
    xr.testing.assert_equal(build(*common, "--frames", 4), long.isel(time=slice(4)))
    assert not build(*common, "--frames", 8, "seed=1").emitter_active.equals(long.emitter_active)


def test_iridium_has_no_beam_above_itself(build, shared_data):
    path = shared_data / "orbits" / "celestrak-2025-06-24" / "iridium.tle"
    common = (
        path,
        "--frames",
        1,
        "spectrum.grids=[eirp_dbw, power_dbw]",
        "spectrum.rows=256",
        "spectrum.columns=512",
    )
    below, above = (build(*common, f"spectrum.altitude_km={km}") for km in (0.01, 3000))
    # A mirrored main beam would show as 77 dBW. The side lobes that pass the limb reach about 20 dBW in all.
    assert below.eirp_dbw.max() > 70
    assert above.eirp_dbw.max() < 30
    frame = build(*common[:3], "spectrum.rows=64", "spectrum.columns=128", TINY[2]).isel(time=0)
    assert np.isfinite(frame.fused_power_dbw).all()
    check_frame(frame, place_km(frame.emitter_lat_deg, frame.emitter_lon_deg, frame.emitter_altitude_km))


def test_a_real_constellation_observes(build, shared_data):
    folder = shared_data / "orbits" / "celestrak-2025-06-24"
    emitters = f".emitters={{file: {folder / 'active.tle'}, name_prefix: navstar}}"
    store = build(
        emitters,
        "--observers",
        folder / "oneweb.tle",
        "--frames",
        1,
        *TINY,
        "spectrum.fusion.samples=observers",
    )
    assert store.sizes["observer"] == 651
    assert all(name.startswith("NAVSTAR") for name in store.emitter_name.values)
    assert 1150 < store.observer_altitude_km.median() < 1250
    assert store.fused_power_dbw.max() <= store.observed_power_dbw.max() + 0.005


def test_decays_are_reported_and_recorded(build, tmp_path):
    path = tmp_path / "low.csv"
    path.write_text(
        f"{HEADER}\n1,STAYS,2025-05-22,14,0,98,0,0,0,0\n2,FALLS,2025-05-22,16.2,0.004,53,10,20,30,0.02\n"
    )
    store = build(
        path,
        "--observers",
        path,
        "--frames",
        10,
        ".step_s=200000",
        *TINY,
        "spectrum.fusion.samples=observers",
    )
    assert "FALLS (2) decays, and stays gone from 2025-05-22" in build.output.stderr
    assert list(store.attrs["decayed"]["emitters"]) == list(store.attrs["decayed"]["observers"]) == ["2"]
    assert store.emitter_active.sel(emitter=2).values.tolist() == [1] + [0] * 9
    assert store.observed_power_dbw.notnull().sum("time").values.tolist() == [10, 1]
    assert np.isfinite(store.power_dbw + store.fused_power_dbw).all()


def test_a_ground_map_is_weakened_by_the_atmosphere(build, targets):
    common = targets, "--frames", 1, *TINY, "spectrum.altitude_km=0", "spectrum.transmitter.power_dbw=90"
    wet, dry = build(*common), build(*common, "spectrum.ground.itu_losses=false")
    assert "fused_power_dbw" not in wet
    assert "itur" in wet.attrs["versions"]
    assert 0 <= (dry.power_dbw - wet.power_dbw).min() < 0.3 < (dry.power_dbw - wet.power_dbw).median() < 5


def test_the_two_stages_give_what_one_command_gives(radioloom, build, targets, tmp_path):
    params = tmp_path / "params.yaml"
    params.write_text(
        f"""
scenarios:
  real: {{emitters: {{file: {targets}, select: [39020, 37836]}}, frames: 2, start: 2025-05-22 06:00:00}}
  planned:
    emitters: {{orbits: [{{name: GEO, epoch: 2025-05-22, semi_major_axis_km: 42164}}]}}
    frames: 2
    design: {{in_view: 1, hours: 2, max_satellites: 30}}
"""
    )
    for name in ("real", "planned"):
        common = "--params", params, "--scenario", name
        radioloom("elements", *common, "-o", tmp_path / "elements")
        staged = build(tmp_path / "elements", *common, *TINY)
        direct = build(*common, *TINY)
        xr.testing.assert_equal(staged, direct)
        assert staged.attrs["input_hashes"] == direct.attrs["input_hashes"]
    assert staged.sizes["observer"] == staged.attrs["parameters"]["scenario"]["walker"]["satellites"] < 10
    scenarios = load_params(params).scenarios
    assert (scenarios["real"].input_files(), scenarios["planned"].input_files()) == ([targets], [])
    assert (
        scenarios["real"].source_keys()
        == load_params(params, ["scenarios.real.frames=9"]).scenarios["real"].source_keys()
    )


def test_elements_never_replaces_other_files(radioloom, targets, tmp_path):
    radioloom("elements", targets, "-o", tmp_path / "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert (
        "something other than" in radioloom("elements", targets, "-o", tmp_path / "out", check=False).stderr
    )
    assert (tmp_path / "out" / "notes.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--start", "2026-01-01"), "more than 30 days"),
        (("--start", "01/02/2025"), "year first"),
        (("--select", "37836,99"), "has no satellite 99"),
        (("--select", "ANIK"), "Select by catalogue number"),
        (("--frames", "0"), "frames"),
        (("--scenario", "absent"), "no entry 'absent'"),
        (("--observers", "absent.tle"), "No such file"),
        (("--set", "scenarios.default.transmitters={5: {power_dbw: 1}}"), "lists 5"),
        (("--set", "spectrum.transmitter.frequency_hz=12e9"), "No emitter is inside the band"),
        (("--set", "scenarios.default.walker=53:90000/300/1"), "over the limit"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(radioloom, targets, tmp_path, arguments, message):
    done = radioloom("spectrum", targets, *arguments, "-o", tmp_path / "s.zarr", check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("scenarios.a.walker=55:100/13/1", "do not divide"),
        ("scenarios.a.emitters={file: a, celestrak: geo}", "exactly one"),
        ("scenarios.a.emitters={orbits: [{epoch: 2025-01-01, semi_major_axis_km: 800}]}", "underground"),
        ("scenarios.a={frames: 3000, design: {}}", "design.hours"),
        ("spectrum={altitude_km: 0, grids: [fused_power_dbw]}", "drop the fused grids"),
    ],
)
def test_bad_settings_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        load_params(None, [assignment])


def test_a_set_dated_ahead_of_the_rest_does_not_move_the_start(build, tmp_path):
    days = ((1, "04-01"), (1, "05-22"), (2, "04-25"), (3, "05-22T09:00"), (4, "05-21"), (5, "05-28"))
    path = tmp_path / "mixed.csv"
    path.write_text("\n".join([HEADER, *(f"{n},S,2025-{day},2,0,55,0,0,0,0" for n, day in days)]))
    assert build(path, "--frames", 1, *TINY).time[0] == np.datetime64("2025-05-22T09:00")


def test_the_sweeps_limit_spares_a_run_that_has_no_sweep(build, targets):
    keys = *TINY[:2], ".walker=55:30000/100/1", "spectrum.grids=[power_dbw]"
    assert build(targets, "--frames", 1, *keys).sizes["observer"] == 30_000
