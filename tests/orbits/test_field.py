"""The kernel against sums written out in NumPy, with the array summed element by element."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radioloom.errors import InputError
from radioloom.orbits.antennas import Antenna
from radioloom.orbits.atmosphere import loss_knots_db
from radioloom.orbits.earth import cell_centres_deg, fixed_from_geodetic, unit
from radioloom.orbits.field import Beams, LinkModel, Receivers
from radioloom.orbits.settings import SpectrumSettings, Transmitter

NOISE_W = 1.380649e-23 * 290 * 96e6


def random_beams(seed, count, altitudes_km=(500, 1200, 20200, 35786), power_w=1e4):
    rng = np.random.default_rng(seed)
    position_km = unit(rng.normal(size=(count, 3))) * (6378 + rng.choice(altitudes_km, (count, 1)))
    return Beams(position_km, unit(rng.normal(size=(count, 3)) * 2000 - position_km), np.full(count, power_w))


def map_geometry(settings, beams):
    """Range, off-axis angle, and direction cosines east, north and up, each as (row, column, emitter)."""
    lat_deg, lon_deg = np.meshgrid(*cell_centres_deg(settings.rows, settings.columns), indexing="ij")
    cells_km = fixed_from_geodetic(lat_deg, lon_deg, settings.altitude_km)[:, :, None]
    path_km = beams.position_km - cells_km
    range_km = np.linalg.norm(path_km, axis=-1)
    lat = np.radians(lat_deg)[..., None] if settings.altitude_km == 0 else np.arcsin(unit(cells_km)[..., 2])
    lon, (x, y, z) = np.radians(lon_deg)[..., None], np.moveaxis(unit(path_km), -1, 0)
    outward = x * np.cos(lon) + y * np.sin(lon)
    local = (
        y * np.cos(lon) - x * np.sin(lon),
        z * np.cos(lat) - outward * np.sin(lat),
        z * np.sin(lat) + outward * np.cos(lat),
    )
    share = np.clip(-np.vecdot(cells_km, path_km) / range_km**2, 0, 1)
    lowest_km = np.linalg.norm(cells_km + share[..., None] * path_km, axis=-1)
    blocked = (lowest_km < 6378.137 + settings.grazing_altitude_km) & (share > 0) & (share < 1)
    seen = local[2] >= np.sin(np.radians(5)) if settings.altitude_km == 0 else ~blocked
    return range_km, np.arccos(-np.vecdot(unit(path_km), beams.boresight)), local, seen


def contributions_w(settings, antennas, beams):
    range_km, off_axis, local, seen = map_geometry(settings, beams)
    gain = np.stack([antenna.amplitude(off_axis[..., e]) ** 2 for e, antenna in enumerate(antennas)], -1)
    wavelength_km = 299_792.458 / np.array([antenna.frequency_hz for antenna in antennas])
    eirp_w = beams.power_w * gain * seen
    return eirp_w * 961 * (wavelength_km / (4 * np.pi * np.maximum(range_km, 10))) ** 2, eirp_w, local


def read(settings, antennas, beams, losses=None):
    return LinkModel(antennas, settings).read(
        Receivers.of_map(settings).with_losses(losses), beams, with_eirp=True
    )


def errors_db(reading, received_w):
    return np.abs(reading.power_dbw - 10 * np.log10(received_w.sum(-1) + NOISE_W))


@pytest.mark.parametrize("altitude_km", [0, 10, 110, 800, 20_000, 400_000])
def test_every_pattern_at_any_altitude(altitude_km):
    transmitters = [
        Transmitter(pattern=p, dish_m=d) for p in ("bessel", "gaussian", "s672") for d in (0.1, 2)
    ]
    antennas = [Antenna.of(one, 14.4e9 + 5e7 * k) for k, one in enumerate(transmitters)]
    antennas.append(replace(antennas[0], points=((0, 30), (2.5, 10), (100, -5), (180, 3))))
    settings, beams = (
        SpectrumSettings(rows=75, columns=150, altitude_km=altitude_km),
        random_beams(altitude_km, 7),
    )
    received_w, eirp_w, _ = contributions_w(settings, antennas, beams)
    reading = read(settings, antennas, beams)
    # All but the few cells that sit on a limb or on a step in a pattern.
    assert np.percentile(errors_db(reading, received_w), 99.9) < 0.01
    assert (
        np.percentile(np.abs(reading.eirp_dbw - 10 * np.log10(np.maximum(eirp_w.sum(-1), 1e-5))), 99) < 0.02
    )


@given(
    st.integers(0, 10**6),
    st.sampled_from([125, 800, 5000]),
    st.sampled_from([0, 100, 3000]),
    st.integers(2, 70),
)
def test_skipping_hidden_tiles_changes_nothing(seed, altitude_km, grazing_km, rows):
    settings = SpectrumSettings(
        rows=rows, columns=3 * rows, altitude_km=altitude_km, grazing_altitude_km=grazing_km
    )
    model = LinkModel([Antenna.of(Transmitter(), 14.5e9)] * 4, settings)
    cells, beams = Receivers.of_map(settings), random_beams(seed, 4, (50, 130, 780, 35786, 3e5))
    unskipped = replace(cells, horizons=cells.horizons[:0])
    np.testing.assert_array_equal(model.read(cells, beams).power_dbw, model.read(unskipped, beams).power_dbw)


@pytest.mark.parametrize(
    ("beam", "exponent"), [("each", 1.2), ("zenith", 0), ("strongest", 0), ("strongest", 1)]
)
def test_the_receive_arrays_pattern_and_scan_loss(beam, exponent):
    settings = SpectrumSettings(rows=40, columns=80, receiver={"beam": beam, "scan_loss_exponent": exponent})
    antennas, beams = (
        [Antenna.of(Transmitter(dish_m=0.05), 14.5e9)] * 12,
        random_beams(1, 12, (20200, 35786), 1e9),
    )
    received_w, _, (east, north, up) = contributions_w(settings, antennas, beams)
    received_w *= np.maximum(up, 0) ** exponent
    strongest = received_w.argmax(-1)[..., None]
    for cosine in (east, north) if beam != "each" else ():
        offset = cosine - np.take_along_axis(cosine, strongest, -1) * (beam == "strongest")
        received_w *= np.abs(np.exp(1j * np.pi * offset[..., None] * np.arange(31)).mean(-1)) ** 2
    assert np.ptp(10 * np.log10(received_w.sum(-1) + NOISE_W)) > 5
    assert np.percentile(errors_db(read(settings, antennas, beams), received_w), 99.5) < 0.01


def test_a_near_receiver_gets_the_minimum_range_the_emitter_itself_nothing_and_a_lost_one_nan():
    at_km = np.array([[7000.0, 0, 0], [6999, 0, 0], [np.nan] * 3])
    model = LinkModel([Antenna.of(Transmitter(), 14.5e9)], SpectrumSettings())
    power_dbw = model.read(
        Receivers.at(at_km), Beams(at_km[:1], np.array([[-1.0, 0, 0]]), np.array([1e3]))
    ).power_dbw
    assert power_dbw[1] == pytest.approx(30 + 47.06 + 29.83 - 135.68, abs=0.02)
    assert power_dbw[0] == pytest.approx(10 * np.log10(NOISE_W), abs=1e-3)
    assert np.isnan(power_dbw[2])


@pytest.mark.parametrize(("frequency_ghz", "percent"), [(14.5, 1), (29, 0.1)])
def test_ground_maps_carry_each_cells_itu_losses(frequency_ghz, percent):
    settings = SpectrumSettings(
        rows=45,
        columns=90,
        altitude_km=0,
        frequency_hz=frequency_ghz * 1e9,
        ground={"exceeded_percent": percent},
    )
    antennas = [Antenna.of(Transmitter(pattern="gaussian", dish_m=0.01), settings.frequency_hz)]
    beams, knots_db = random_beams(3, 1, (35786,), 1e20), loss_knots_db(settings)
    assert np.isfinite(knots_db).all()
    own_db = read(settings, antennas, beams).power_dbw - read(settings, antennas, beams, knots_db).power_dbw
    _, _, (_, _, up), seen = map_geometry(settings, beams)
    lat_deg, lon_deg = np.meshgrid(*cell_centres_deg(45, 90), indexing="ij")
    some = seen[..., 0] & (lat_deg < 86)
    with np.errstate(all="ignore"):
        import itur

        place, elevation_deg = (lat_deg[some], lon_deg[some]), np.degrees(np.arcsin(up[some, 0]))
        direct_db = itur.atmospheric_attenuation_slant_path(
            *place, frequency_ghz, elevation_deg, percent, 1
        ).value
    assert np.nanmax(direct_db) > 5
    error = np.abs(own_db[some] / direct_db - 1)
    print(f"\n{frequency_ghz} GHz map: median {np.nanmedian(error):.2%}, worst {np.nanmax(error):.2%}")
    assert np.nanmax(error) < (
        0.02 if percent >= 1 else 0.06
    )  # Under 1% the rain formula jumps at 25 degrees.
    assert np.nanmedian(error) < 0.002


def test_itu_losses_refuse_frequencies_outside_their_range():
    with pytest.raises(InputError, match="1 to 55 GHz"):
        loss_knots_db(SpectrumSettings(altitude_km=0, frequency_hz=4e8))
