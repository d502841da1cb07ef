import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from skyfield.api import load, wgs84
from skyfield.sgp4lib import TEME

from radioloom.errors import InputError
from radioloom.orbits import earth
from radioloom.orbits.element_set import ElementSet
from radioloom.orbits.elements import read_elements
from radioloom.orbits.fleet import Sgp4Fleet
from radioloom.orbits.kepler import GM_KM3_S2, KeplerFleet
from radioloom.orbits.settings import KeplerianOrbit, Walker
from radioloom.orbits.times import after
from radioloom.orbits.walker import Sweep, walker_fleet

EPOCH, DAY = datetime(2025, 5, 22), timedelta(days=1)
HEALTHY = ElementSet(1, "HEALTHY", EPOCH, 14.2, 0.001, 98, 10, 20, 30, 1e-5)
FALLING = ElementSet(2, "FALLING", EPOCH, 15.9, 0.0001, 53, 10, 20, 30, 2e-2)


@given(st.floats(-90, 90), st.floats(-179.9, 179.9), st.floats(0, 4e5))
def test_geodetic_coordinates_agree_with_skyfield(lat_deg, lon_deg, altitude_km):
    position_km = earth.fixed_from_geodetic(lat_deg, lon_deg, altitude_km)
    np.testing.assert_allclose(
        position_km, wgs84.latlon(lat_deg, lon_deg, altitude_km * 1e3).itrs_xyz.km, atol=1e-6
    )
    np.testing.assert_allclose(
        earth.geodetic_from_fixed(position_km), (lat_deg, lon_deg, altitude_km), atol=1e-6
    )


def test_interpolated_nutation_matches_skyfields():
    seconds = np.random.default_rng(0).uniform(0, 3e7, 50).round()
    exact = TEME.rotation_at(load.timescale().utc(2025, 5, 22, 0, 0, seconds))
    own = earth.teme_from_icrf_matrices(after(EPOCH, seconds))
    assert np.abs(own - np.moveaxis(exact, -1, 0)).max() * 42164e3 < 0.2  # Metres at GEO.


def test_long_time_arrays_take_little_memory():
    """Skyfield's own rotation would need 4 GB for these."""
    times = after(EPOCH, np.arange(200_000))
    tracemalloc.start()
    earth.teme_from_icrf_matrices(times)
    earth.sidereal_angle_rad(times)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6


def test_ut1_stays_within_a_second_of_utc_beyond_skyfields_table():
    days = np.arange(0, 60 * 365, 500)
    angle = earth.sidereal_angle_rad(after(EPOCH, days * 86400))
    by_utc = np.radians(280.46061837 + 360.98564736629 * (days + (EPOCH - datetime(2000, 1, 1, 12)) / DAY))
    assert np.abs(np.angle(np.exp(1j * (angle - by_utc)))).max() < 1.0 * earth.ROTATION_RAD_S


@pytest.mark.parametrize("eccentricity", [0.001, 0.49, 0.74, 0.97])
def test_two_body_motion_matches_numerical_integration(eccentricity):
    angles = {"inclination_deg": 63, "raan_deg": 40, "argument_of_perigee_deg": 270, "true_anomaly_deg": -50}
    orbit = KeplerianOrbit(
        epoch=EPOCH,
        semi_major_axis_km=7000 / (1 - eccentricity),
        eccentricity=eccentricity,
        propagator="two_body",
        **angles,
    )
    seconds = np.linspace(0, 40_000, 101)
    states = np.concatenate(KeplerFleet.from_orbits([orbit]).inertial(after(EPOCH, seconds)), -1)[:, 0]
    solved = solve_ivp(
        lambda _, s: [*s[3:], *(-GM_KM3_S2 * s[:3] / np.linalg.norm(s[:3]) ** 3)],
        (0, seconds[-1]), states[0], "DOP853", seconds, rtol=1e-12, atol=1e-12,
    )  # fmt: skip
    np.testing.assert_allclose(states, solved.y.T, atol=1e-4)
    radius_km = 7000 * (1 + eccentricity) / (1 + eccentricity * np.cos(np.radians(50)))
    assert states[0, 2] == pytest.approx(radius_km * np.sin(np.radians(220)) * np.sin(np.radians(63)))


def test_j2_makes_a_sun_synchronous_orbit_follow_the_sun():
    orbit = KeplerianOrbit(epoch=EPOCH, semi_major_axis_km=7178.137, inclination_deg=98.608)
    position, velocity = KeplerFleet.from_orbits([orbit]).inertial(after(EPOCH, np.array([30 * 86400])))
    normal = np.cross(position, velocity)[0, 0]
    assert np.degrees(np.arctan2(normal[0], -normal[1])) == pytest.approx(30 * 360 / 365.2422, abs=0.05)


def test_each_instant_uses_the_nearest_set(orbit_data):
    history = read_elements(orbit_data / "formats" / "2le-spot5-history.tle")
    start = history[20].epoch
    times = after(start, np.arange(0, 10 * 86400, 20_000))
    fleet = Sgp4Fleet.for_run(history[::-1], start, times[-1].item())
    assert len(fleet) == 1
    used = set()
    for moment, position_km in zip(times.tolist(), fleet.teme(times).position_km[:, 0], strict=True):
        nearest = min(history[::-1], key=lambda one, moment=moment: abs(one.epoch - moment))
        used.add(nearest.epoch)
        expected_km = nearest.satrec().sgp4_tsince((moment - nearest.epoch) / timedelta(minutes=1))[1]
        np.testing.assert_allclose(position_km, expected_km, atol=1e-4)
    assert len(used) > 5


@pytest.mark.parametrize(("first_day", "last_day"), [(31, 31), (-31, -20), (0, 31)])
def test_stale_elements_are_refused_until_the_limit_is_raised(first_day, last_day):
    run = EPOCH + first_day * DAY, EPOCH + last_day * DAY
    with pytest.raises(InputError, match=r"HEALTHY \(1\) date from 2025-05-22, 31.0 days .* max_age_days"):
        Sgp4Fleet.for_run([HEALTHY], *run)
    assert len(Sgp4Fleet.for_run([HEALTHY], *run, max_age_days=32)) == 1


def test_a_gap_between_sets_counts_as_stale():
    with pytest.raises(InputError, match=r"50\.0 days"):
        Sgp4Fleet.for_run([HEALTHY, HEALTHY._replace(epoch=EPOCH + 100 * DAY)], EPOCH, EPOCH + 100 * DAY)


def test_a_decayed_satellite_stays_gone():
    record, minutes = FALLING.satrec(), np.arange(0, 29 * 1440, 5.0)
    errors, raw_km, _ = record.sgp4_array(np.full(minutes.size, record.jdsatepoch), minutes / 1440)
    lost_min = minutes[np.flatnonzero(errors)[0]]
    ghosts = (minutes > lost_min) & (errors == 0)
    assert np.linalg.norm(raw_km[ghosts], axis=1).max() > 1e5, "plain sgp4 brings it back with no error"

    times = after(EPOCH, minutes * 60)
    for first in (0, np.flatnonzero(ghosts)[-1]):
        fleet = Sgp4Fleet.for_run([HEALTHY, FALLING], times[first].item(), times[-1].item())
        [(number, moment)] = fleet.decays().items()
        assert number == 2
        assert lost_min - 90 < (moment - EPOCH) / timedelta(minutes=1) <= lost_min
        flying = np.isfinite(fleet.fixed(times[first:]).position_km).all(-1)
        assert flying[:, 0].all()
        assert np.array_equal(flying[:, 1], times[first:] < np.datetime64(moment))


def test_a_satellite_with_a_later_set_has_an_outage_and_no_decay():
    fleet = Sgp4Fleet.for_run(
        [FALLING, HEALTHY._replace(number=2, epoch=EPOCH + 20 * DAY)], EPOCH, EPOCH + 20 * DAY
    )
    [(_, since, until)] = fleet.outages()
    assert until == EPOCH + 10 * DAY
    assert not fleet.decays()
    times = after(EPOCH, np.arange(480) * 3600)
    gone = np.isnan(fleet.teme(times).position_km[:, 0, 0])
    assert gone.any()
    assert gone.tolist() == [since <= moment < until for moment in times.tolist()]


def test_an_orbit_that_cannot_be_traced_back_starts_late():
    fleet = Sgp4Fleet.for_run([FALLING._replace(bstar=-0.02)], EPOCH - 29 * DAY, EPOCH)
    [(_, since, until)] = fleet.outages()
    assert since == EPOCH - 29 * DAY
    assert EPOCH - 3 * DAY < until < EPOCH - 2 * DAY
    flying = np.isfinite(fleet.teme(after(EPOCH, -86400 * np.arange(30))).position_km[:, 0, 0])
    assert flying.tolist() == [True] * 3 + [False] * 27


@pytest.mark.parametrize(("pattern", "node_step_deg"), [("delta", 120), ("star", 60)])
def test_walker_layout(pattern, node_step_deg):
    """Galileo's 56:24/3/1: neighbours 45 degrees apart, and each plane 15 degrees ahead of the last."""
    walker = Walker.model_validate("56:24/3/1").model_copy(update={"altitude_km": 23222, "pattern": pattern})
    position, velocity = (v[0] for v in walker_fleet(walker, EPOCH).teme(after(EPOCH, np.zeros(1))))
    normal = earth.unit(np.cross(position, velocity))
    node = earth.unit(np.cross([0, 0, 1], normal))
    plane, slot = np.divmod(np.arange(24), 8)
    np.testing.assert_allclose(np.degrees(np.arccos(normal[:, 2])), 56)
    np.testing.assert_allclose(
        node[:, 0] + 1j * node[:, 1], np.exp(1j * np.radians(plane * node_step_deg)), atol=1e-12
    )
    in_plane = np.vecdot(position, node) + 1j * np.vecdot(position, np.cross(normal, node))
    np.testing.assert_allclose(
        in_plane, 29600.137 * np.exp(1j * np.radians(45 * slot + 15 * plane)), atol=1e-6
    )


def test_the_sweep_is_180_real_constellations():
    walker = Walker(altitude_km=800)
    sweep, elapsed_s = Sweep(walker, 180), 30 * 86400.0
    times = after(EPOCH, np.array([elapsed_s]))
    swept_km = sweep.fixed_positions_km(elapsed_s, earth.sidereal_angle_rad(times)[0]).reshape(180, 208, 3)
    np.testing.assert_allclose(np.degrees(sweep.inclination_rad), np.arange(180) / 2)
    for copy in (0, 77, 179):
        changes = {"inclination_deg": copy / 2, "raan_deg": np.degrees(sweep.node_shift_rad[copy])}
        fleet = walker_fleet(walker.model_copy(update=changes), EPOCH)
        fleet.mean_anomaly[:] += sweep.phase_shift_rad[copy]
        np.testing.assert_allclose(swept_km[copy], fleet.fixed(times).position_km[0], atol=0.01)
