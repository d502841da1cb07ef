"""Against reports by STK, Vallado, the NGA and the ITU. `pytest -s` prints the differences."""

import csv
import gzip
import re
from datetime import datetime, timedelta
from operator import attrgetter

import numpy as np
import pytest

from radioloom.orbits.access import find_windows
from radioloom.orbits.antennas import dish_gain_dbi
from radioloom.orbits.atmosphere import station_loss_db
from radioloom.orbits.earth import icrf_from_teme
from radioloom.orbits.elements import parse_elements, read_elements
from radioloom.orbits.fleet import Sgp4Fleet
from radioloom.orbits.kepler import KeplerFleet
from radioloom.orbits.settings import Ground, KeplerianOrbit, Station
from radioloom.orbits.times import after, parse_time


def worst(label, errors, unit):
    error = np.max(errors)
    print(f"\n{label}: {error:.3g} {unit}")
    return error


def worst_m(label, own_km, truth_m, unit="m"):
    return worst(label, np.linalg.norm(own_km[:, 0] * 1e3 - truth_m, axis=-1), unit)


def stk_report(path):
    rows = list(csv.reader(path.read_text().splitlines()))[1:]
    return np.array([row[0][:26] for row in rows], "datetime64[us]"), np.array(
        [row[1:] for row in rows], float
    )


def stk_satellite(path):
    text = path.read_text()
    value = lambda key: re.search(rf"^\s*{key}\s+(.+)", text, re.MULTILINE)[1]  # noqa: E731
    eccentricity = float(value("Eccentricity"))
    orbit = KeplerianOrbit(
        epoch=value("EphemEpoch"),
        semi_major_axis_km=float(value("RadiusOfPerigee")) / 1e3 / (1 - eccentricity),
        eccentricity=eccentricity,
        inclination_deg=value("Inclination"),
        raan_deg=value("RightAscension"),
        argument_of_perigee_deg=value("ArgOfPerigee"),
        true_anomaly_deg=value("TrueAnomaly"),
        propagator="j2" if "BEGIN J2Perturbation" in text else "two_body",
    )
    return KeplerFleet.from_orbits([orbit])


def test_vallado_vectors(orbit_data):
    folder = orbit_data / "truth" / "vallado"
    # The last cases were edited by hand to provoke errors, and their checksums were not.
    lines = [line[:68] for line in (folder / "SGP4-VER.TLE").read_text().splitlines() if line[:1] in "12"]
    reports = re.split(r"^\d+ xx\s*$", (folder / "tcppver.out").read_text(), flags=re.MULTILINE)[1:]
    errors_m, points = [], 0
    for pair, report in zip(zip(lines[::2], lines[1::2], strict=True), reports, strict=True):
        if pair[0][2:7] == "33334":
            continue  # SGP4 rejects it at its epoch, and the report repeats the case before.
        [elements] = parse_elements("\n".join(pair), "vallado")
        truth = np.array([line.split()[:4] for line in report.strip().splitlines()], float)
        times = after(elements.epoch, truth[:, 0] * 60)
        fleet = Sgp4Fleet.for_run([elements], times.min().item(), times.max().item(), max_age_days=2000)
        error_m = np.linalg.norm(fleet.teme(times).position_km[:, 0] - truth[:, 1:], axis=1) * 1e3
        # Where Vallado's steps jump over a decay, we keep the satellite gone.
        gone = times >= np.datetime64(fleet.decays().get(elements.number, datetime.max))
        assert np.array_equal(np.isnan(error_m), gone)
        errors_m.append(error_m[~gone].max(initial=0))
        points += (~gone).sum()
    assert points > 550
    assert worst(f"Vallado, {len(errors_m)} cases, {points} points", errors_m, "m") < 0.1


def test_stk_sgp4(orbit_data):
    folder = orbit_data / "truth" / "stk" / "sgp4-iss"
    times, truth = stk_report(folder / "states.csv")
    fleet = Sgp4Fleet.for_run(read_elements(folder / "input.tle"), times[0].item(), times[-1].item())
    teme, fixed = fleet.teme(times), fleet.fixed(times)
    assert worst_m("STK SGP4, ICRF", icrf_from_teme(teme, times).position_km, truth[:, 6:9]) < 0.1
    assert worst_m("STK SGP4, Earth-fixed", fixed.position_km, truth[:, 12:15]) < 50
    assert worst_m("STK SGP4, Earth-fixed velocity", fixed.velocity_km_s, truth[:, 15:18], "m/s") < 0.05


@pytest.mark.parametrize("model", ["twobody", "j2"])
def test_stk_keplerian(orbit_data, model):
    folder = orbit_data / "truth" / "stk" / model
    times, truth = stk_report(folder / "states.csv")
    fleet = stk_satellite(folder / "input.sa")
    icrf, fixed = icrf_from_teme(fleet.teme(times), times), fleet.fixed(times)
    assert worst_m(f"STK {model}, ICRF", icrf.position_km, truth[:, :3]) < 0.1
    assert worst_m(f"STK {model}, ICRF velocity", icrf.velocity_km_s, truth[:, 3:6], "m/s") < 1e-3
    assert worst_m(f"STK {model}, Earth-fixed", fixed.position_km, truth[:, 6:9]) < 50


def test_stk_access(orbit_data):
    folder = orbit_data / "truth" / "stk" / "access-sat-sat"
    start = datetime(2018, 1, 1)
    rows = list(csv.reader((folder / "access.csv").read_text().splitlines()))[1:]
    truth_s = [[(parse_time(row[k]) - start).total_seconds() for k in (0, 2)] for row in rows if row]
    windows = find_windows(stk_satellite(folder / "sat1.sa"), stk_satellite(folder / "sat2.sa"), start, 86400)
    errors_s = np.abs(np.column_stack([windows.start_s, windows.stop_s]) - truth_s)
    assert worst(f"STK access, {len(truth_s)} windows", errors_s, "s") < 0.1


def test_stk_dish_gain():
    """STK's default parabolic antenna: 1 m at 14.5 GHz and 55%."""
    assert worst("STK dish gain", abs(dish_gain_dbi(1, 14.5e9, 0.55) - 41.03757), "dB") < 5e-6


def test_precise_gps_orbits(orbit_data):
    folder = orbit_data / "truth" / "sp3"
    stamps, truth_km = [], {}
    for path in sorted(folder.glob("*.SP3.gz")):
        for line in gzip.decompress(path.read_bytes()).decode().splitlines():
            if line.startswith("* "):
                stamps.append(datetime(*map(int, line.split()[1:6])))
            elif line.startswith("P"):
                truth_km.setdefault(int(line[2:4]), []).append(line[4:46].split())
    sets = read_elements(folder / "gps-ops-2025-07-04.tle")
    fleet = Sgp4Fleet.for_run(sets, stamps[0], stamps[-1])
    prns = [int(re.search(r"PRN (\d+)", name)[1]) for name in fleet.names]
    truth_km = np.array([truth_km[prn] for prn in prns], float).swapaxes(0, 1)

    def errors_km(gps_ahead_s):
        times = np.array([stamp - timedelta(seconds=gps_ahead_s) for stamp in stamps], "datetime64[us]")
        return np.linalg.norm(fleet.fixed(times).position_km - truth_km, axis=-1)

    # G20's element set in this file is a real outlier.
    sound = errors_km(18)[:, np.array(prns) != 20]
    assert worst(f"GPS, {sound.shape[1]} satellites, median", np.median(sound), "km") < 2
    assert worst("GPS, worst", sound, "km") < 10
    assert worst("GPS, G20", errors_km(18)[:, prns.index(20)], "km") > 10
    assert np.median(errors_km(0)) > 40, "mistaking GPS time for UTC must show"


def itu_table(orbit_data, name):
    lines = (orbit_data / "truth" / "itu" / name).read_text(encoding="latin-1").splitlines()
    return [
        {key.strip(): float(value) for key, value in row.items() if value}
        for row in csv.DictReader(lines[:1] + lines[2:])
    ]


def test_itu_total_loss(orbit_data):
    """The total holds every method that we call: rain, scintillation, gases and cloud."""
    errors_db, totals_db = [], []
    for row in itu_table(orbit_data, "ITURP618-13_A_total.csv"):
        station = Station(lat_deg=row["lat"], lon_deg=row["lon"], height_m=row["hs"] * 1e3)
        ground = Ground(
            exceeded_percent=row["p"],
            polarisation_tilt_deg=row["tau"],
            aperture_m=row["D"],
            aperture_efficiency=row["eta"],
        )
        errors_db.append(
            abs(station_loss_db(station, np.array([row["el"]]), row["f"] * 1e9, ground)[0] - row["A_total"])
        )
        totals_db.append(row["A_total"])
    assert (
        worst(f"ITU-R P.618-13 total, {len(errors_db)} cases up to {max(totals_db):.0f} dB", errors_db, "dB")
        < 0.03
    )


@pytest.mark.parametrize(
    ("name", "column", "function", "arguments"),
    [
        ("ITURP618-13_A_rain.csv", "A_rain", "rain_attenuation", "lat lon f el hs p R001 tau"),
        ("ITURP618-13_A_sci.csv", "A_scin", "scintillation_attenuation", "lat lon f el p D eta"),
        ("ITURP676-12_A_gas.csv", "A_gas", "gaseous_attenuation_slant_path", "f el rho P T V_t h"),
        ("ITURP839-4_rain_height.csv", "hr", "models.itu839.rain_height", "lat lon"),
    ],
)
def test_itu_parts(orbit_data, name, column, function, arguments):
    with np.errstate():
        import itur
    call = attrgetter(function)(itur)
    with np.errstate(all="ignore"):
        errors = [
            abs(call(*(row[key] for key in arguments.split())).value - row[column])
            for row in itu_table(orbit_data, name)
        ]
    assert worst(f"{name}, {len(errors)} cases", errors, "km" if column == "hr" else "dB") < 1e-3
