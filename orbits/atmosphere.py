"""Losses on Earth-space paths by ITU-R P.618 (rain, scintillation), P.676 (gases) and P.840 (cloud)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from radioloom.arrays import FloatArray
from radioloom.errors import InputError, RadioloomError
from radioloom.orbits.earth import cell_centres_deg
from radioloom.orbits.settings import Ground, SpectrumSettings, Station

_FREQUENCIES_HZ = (1e9, 55e9)
_KNOTS = 14
_GAS_FIT_PLACES = 1200
_PLACES_AT_ONCE = 1 << 16
# itur's maps of water vapour and cloud have holes north of this, so its climate stands for the Arctic's.
_NORTHERNMOST_DEG = 86.0
_TURN_OFF = "or set spectrum.ground.itu_losses=false"


@contextmanager
def _itur(frequency_hz: float) -> Iterator[Any]:
    if not _FREQUENCIES_HZ[0] <= frequency_hz <= _FREQUENCIES_HZ[1]:
        raise InputError(
            f"ITU-R P.618 holds from 1 to 55 GHz, and this link is at {frequency_hz / 1e9:g} GHz. "
            f"Change the frequency, {_TURN_OFF}."
        )
    # itur computes both branches of its formulas, changes NumPy's error state when imported, and warns of
    # low elevations at the zenith. The ranges that matter are checked here and in the settings.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            import itur
        except ModuleNotFoundError:
            raise RadioloomError(
                f"Losses on the ground need itur: run `pip install itur`, {_TURN_OFF}."
            ) from None
        yield itur


def _plain(quantity: Any) -> FloatArray:
    return np.atleast_1d(np.asarray(quantity.value, float))


def _zenith_gas_db(itur: Any, frequency_ghz: float, climate: FloatArray) -> FloatArray:
    """From rows of (height, temperature, vapour density, vapour content).

    itur sums spectral lines place by place, which for a map would take minutes. The result is smooth in
    the four inputs, so beyond some places it comes from a cubic fitted to a sample that spans them.
    """

    def exact(rows: FloatArray) -> FloatArray:
        height, kelvin, density, content = rows.T
        pressure = itur.standard_pressure(height)
        return _plain(
            itur.gaseous_attenuation_slant_path(frequency_ghz, 90, density, pressure, kelvin, content, height)
        )

    if len(climate) <= _GAS_FIT_PLACES:
        return exact(climate)
    inputs = np.column_stack([climate[:, :2], np.sqrt(climate[:, 2:]), np.minimum(climate[:, 0], 4)])
    inputs = np.column_stack([np.ones(len(inputs)), (inputs - inputs.mean(0)) / inputs.std(0)]).T.copy()
    picks = []
    for column in climate.T:
        order = np.argsort(column, kind="stable")
        levels = np.linspace(column.min(), column.max(), _GAS_FIT_PLACES // 4)
        picks.append(order[np.searchsorted(column[order], levels).clip(max=column.size - 1)])
    sample = np.unique(picks)
    terms = [list(term) for term in combinations_with_replacement(range(len(inputs)), 3)]
    basis = np.column_stack([inputs[:, sample][term].prod(0) for term in terms])
    weights = np.linalg.lstsq(basis, np.log(exact(climate[sample])), rcond=1e-9)[0]
    fitted: FloatArray = np.exp(sum(w * inputs[term].prod(0) for w, term in zip(weights, terms, strict=True)))
    return fitted


def _losses_db(
    lat_deg: FloatArray,
    lon_deg: FloatArray,
    height_km: float | None,
    elevations_deg: FloatArray,
    frequency_hz: float,
    ground: Ground,
) -> FloatArray:
    """(place, elevation), combined as in section 2.5 of P.618. What elevation leaves alone is done once."""
    ghz, percent = frequency_hz / 1e9, ground.exceeded_percent
    # Below 1% the rain prediction already holds most of the extra gas and cloud loss.
    mild = max(percent, 1.0)
    sines, dish = np.sin(np.radians(elevations_deg)), (ground.aperture_m, ground.aperture_efficiency)
    climates, fades = [], []
    with _itur(frequency_hz) as itur:
        # Scintillation is a factor for the place times a factor for the elevation.
        flicker = _plain(
            itur.scintillation_attenuation(0, 0, ghz, np.append(elevations_deg, 5), percent, *dish)
        )
        flicker = flicker[:-1] / flicker[-1] if flicker[-1] else flicker[:-1]
        for first in range(0, lat_deg.size, _PLACES_AT_ONCE):
            lat, lon = (angles[first : first + _PLACES_AT_ONCE] for angles in (lat_deg, lon_deg))
            at = np.minimum(lat, _NORTHERNMOST_DEG), lon
            height = (
                _plain(itur.topographic_altitude(lat, lon))
                if height_km is None
                else np.full(lat.size, height_km)
            )
            vapour = (
                _plain(model(*at, mild, height))
                for model in (itur.surface_water_vapour_density, itur.total_water_vapour_content)
            )
            climates.append(
                np.column_stack([height, _plain(itur.surface_mean_temperature(lat, lon)), *vapour])
            )
            cloud = _plain(itur.cloud_attenuation(*at, 90, ghz, mild))[:, None] / sines
            scintillation = (
                _plain(itur.scintillation_attenuation(lat, lon, ghz, 5, percent, *dish))[:, None] * flicker
            )
            rate = _plain(itur.models.itu837.rainfall_rate(lat, lon, 0.01)) + 1e-9
            each = [np.repeat(column, sines.size) for column in (lat, lon, height, rate)]
            tilt_deg, elevations = ground.polarisation_tilt_deg, np.tile(elevations_deg, lat.size)
            rain = _plain(
                itur.rain_attenuation(each[0], each[1], ghz, elevations, each[2], percent, each[3], tilt_deg)
            )
            # P.618 gives no rain loss where the ground is above the rain, and itur gives NaN.
            above_rain = _plain(itur.models.itu839.rain_height(lat, lon)) <= height
            rain = np.where(above_rain[:, None], 0, rain.reshape(cloud.shape))
            fades.append(np.hypot(rain + cloud, scintillation).astype(np.float32))
        gas = _zenith_gas_db(itur, ghz, np.concatenate(climates))
    losses_db: FloatArray = np.concatenate(fades) + gas[:, None] / sines
    if (missing := np.flatnonzero(np.isnan(losses_db).any(1))).size:
        place = f"{lat_deg[missing[0]]:.2f}, {lon_deg[missing[0]]:.2f}"
        raise RadioloomError(
            f"itur has no loss for {place} ({missing.size} places in all). Report it, {_TURN_OFF}."
        )
    return losses_db


def station_loss_db(
    station: Station, elevation_deg: FloatArray, frequency_hz: float, ground: Ground
) -> FloatArray:
    """The total loss that is exceeded for `ground.exceeded_percent` of an average year, at each elevation."""
    height_km = None if station.height_m is None else station.height_m / 1e3
    lat_deg, lon_deg = np.array([station.lat_deg]), np.array([(station.lon_deg + 180) % 360 - 180])
    loss_db: FloatArray = _losses_db(lat_deg, lon_deg, height_km, elevation_deg, frequency_hz, ground)[0]
    return loss_db


def loss_knots_db(settings: SpectrumSettings) -> FloatArray:
    """Each cell's loss times the sine of the elevation, which the field kernel interpolates.

    The knots run from the lowest elevation to the zenith at even steps in sqrt(sin) - sqrt(cos). That puts
    them closest at both ends, where the rain formula bends most.
    """
    lat_deg, lon_deg = np.meshgrid(*cell_centres_deg(settings.rows, settings.columns), indexing="ij")
    ground = settings.ground
    fine = np.radians(np.linspace(ground.min_elevation_deg, 90, 100_000))
    place = np.sqrt(np.sin(fine)) - np.sqrt(np.abs(np.cos(fine)))
    elevations = np.interp(np.linspace(place[0], place[-1], _KNOTS), place, fine)
    sines, elevations_deg = np.sin(elevations), np.maximum(np.degrees(elevations), ground.min_elevation_deg)
    losses_db = _losses_db(
        lat_deg.ravel(), lon_deg.ravel(), None, elevations_deg, settings.frequency_hz, ground
    )
    return (losses_db * sines).astype(np.float32)
