from datetime import datetime, timedelta

import numpy as np
import pytest
from skyfield.api import EarthSatellite, load, wgs84

from radioloom.errors import InputError
from radioloom.orbits.access import find_windows
from radioloom.orbits.element_set import ElementSet
from radioloom.orbits.fleet import GroundStation, Sgp4Fleet
from radioloom.orbits.kepler import GM_KM3_S2, KeplerFleet
from radioloom.orbits.settings import KeplerianOrbit, Station, Walker
from radioloom.orbits.times import after
from radioloom.orbits.walker import walker_fleet

EPOCH = datetime(2025, 5, 22)


@pytest.mark.parametrize("min_elevation_deg", [0, 10, 55])
def test_passes_agree_with_skyfield(min_elevation_deg):
    elements = ElementSet(1, "LOW", EPOCH, 15.5, 0.001, 51.6, 10, 20, 30, 1e-4)
    fleet = Sgp4Fleet.for_run([elements], EPOCH, EPOCH + timedelta(days=6))
    station = GroundStation(Station(lat_deg=47.3, lon_deg=-122.2, height_m=1500))
    windows = find_windows(fleet, station, EPOCH, 6 * 86400, min_elevation_deg=min_elevation_deg)
    scale = load.timescale()
    satellite, place = EarthSatellite.from_satrec(elements.satrec(), scale), wgs84.latlon(47.3, -122.2, 1500)
    times, kinds = satellite.find_events(
        place, scale.utc(2025, 5, 22), scale.utc(2025, 5, 28), min_elevation_deg
    )
    seconds = (times - scale.utc(2025, 5, 22)) * 86400
    assert windows.start_s.size > 3
    np.testing.assert_allclose(windows.start_s, seconds[kinds == 0], atol=0.5)
    np.testing.assert_allclose(windows.stop_s, seconds[kinds == 2], atol=0.5)


def circular(*anomalies_deg, inclination_deg):
    return KeplerFleet.from_orbits(
        [
            KeplerianOrbit(
                epoch=EPOCH,
                semi_major_axis_km=7000,
                inclination_deg=inclination_deg,
                true_anomaly_deg=anomaly,
                propagator="two_body",
            )
            for anomaly in anomalies_deg
        ]
    )


@pytest.mark.parametrize("grazing_km", [0, 100, 621.8])
def test_head_on_satellites_match_the_closed_form_however_short_the_window(grazing_km):
    rate, half_angle = np.sqrt(GM_KM3_S2 / 7000**3), np.arccos((6378.137 + grazing_km) / 7000)
    pair = circular(-100, inclination_deg=0), circular(0, inclination_deg=180)
    windows = find_windows(*pair, EPOCH, 20_000, grazing_altitude_km=grazing_km)
    meetings_s = (np.radians(50) + np.pi * np.arange(7)) / rate
    np.testing.assert_allclose(windows.start_s, meetings_s - half_angle / rate, atol=0.05)
    np.testing.assert_allclose(windows.stop_s, meetings_s + half_angle / rate, atol=0.05)


def test_the_earth_is_flattened():
    """A chord 6,367 km from the centre clears the poles and not the equator."""
    pair = (
        circular(0, inclination_deg=90),
        circular(np.degrees(2 * np.arccos(6367 / 7000)), inclination_deg=90),
    )
    windows = find_windows(*pair, EPOCH, 2 * np.pi * np.sqrt(7000**3 / GM_KM3_S2))
    assert windows.start_s.size == 2
    middles_km = (
        sum(one.fixed(after(EPOCH, (windows.start_s + windows.stop_s) / 2)).position_km[:, 0] for one in pair)
        / 2
    )
    np.testing.assert_allclose(middles_km[:, 2], [6367, -6367], atol=1)


def test_batches_of_satellites_give_the_same_windows(monkeypatch):
    first, second = (
        walker_fleet(Walker(satellites=n, planes=3, altitude_km=h), EPOCH) for n, h in ((6, 800), (9, 20_000))
    )
    whole = find_windows(first, second, EPOCH, 30_000)
    monkeypatch.setattr("radioloom.orbits.fleet._BATCH_STATES", 2100)
    np.testing.assert_allclose(find_windows(first, second, EPOCH, 30_000), whole)
    assert len(set(zip(whole.first, whole.second, strict=True))) == 54


def test_too_many_pairs_are_refused():
    many = walker_fleet(Walker(satellites=8000, planes=80, altitude_km=550), EPOCH)
    with pytest.raises(InputError, match="pair-minutes"):
        find_windows(many, many, EPOCH, 86400)


def test_too_many_windows_are_refused_even_in_a_short_run(monkeypatch):
    monkeypatch.setattr("radioloom.orbits.access.MAX_WINDOWS", 1000)
    many = walker_fleet(Walker(altitude_km=800), EPOCH)
    with pytest.raises(InputError, match="more than 1,000 windows"):
        find_windows(many, many, EPOCH, 1)
