"""The plain recipe that radioloom is measured against: sgp4, NumPy in double precision, and SciPy's griddata.

It computes the same physics as the defaults, and is written as a careful user would write it: vectorised,
with the cell positions made once, and with the pattern evaluated only where the emitter is in view.
"""

import numpy as np
from scipy.interpolate import griddata
from scipy.special import j1
from sgp4.api import WGS72, Satrec, SatrecArray, jday
from sgp4.propagation import gstime

EARTH_KM, FLATTENING = 6378.137, 1 / 298.257223563
E2 = FLATTENING * (2 - FLATTENING)
WAVELENGTH_M = 299_792_458 / 14.5e9
NOISE_W = 1.380649e-23 * 290 * 96e6
APERTURE = np.pi * 2 / WAVELENGTH_M
LAT_DEG, LON_DEG = np.meshgrid(
    (np.arange(512) + 0.5) * 180 / 512 - 90, (np.arange(1024) + 0.5) * 360 / 1024 - 180, indexing="ij"
)


def cells_km():
    lat, lon = np.radians(LAT_DEG.ravel()), np.radians(LON_DEG.ravel())
    normal = EARTH_KM / np.sqrt(1 - E2 * np.sin(lat) ** 2)
    level = (normal + 800) * np.cos(lat)
    return np.stack([level * np.cos(lon), level * np.sin(lon), (normal * (1 - E2) + 800) * np.sin(lat)])


def sweep_satellites(start):
    """180 copies of Walker 208/13/1 at 800 km, as SGP4 records."""
    epoch = sum(jday(*start.timetuple()[:6])) - 2433281.5
    motion = 60 * np.sqrt(398600.8 / (EARTH_KM + 800) ** 3)
    records = []
    for copy in range(180):
        for plane in range(13):
            node = 2 * np.pi * (plane + copy * 0.7548776662 % 1) / 13
            for slot in range(16):
                phase = 2 * np.pi * ((slot + copy * 0.5698402910 % 1) / 16 + plane / 208)
                records.append(Satrec())
                records[-1].sgp4init(
                    WGS72, "i", 1, epoch, 0, 0, 0, 0, 0, np.radians(copy / 2), phase, motion, node
                )
    return SatrecArray(records)


def positions_km(satellites, moment):
    """Earth-fixed, as (xyz, satellite)."""
    day, fraction = jday(*moment.timetuple()[:5], moment.second + moment.microsecond / 1e6)
    x, y, z = satellites.sgp4(np.array([day]), np.array([fraction]))[1][:, 0].T
    cos, sin = np.cos(gstime(day + fraction)), np.sin(gstime(day + fraction))
    return np.stack([cos * x + sin * y, cos * y - sin * x, z])


def power_dbw(receivers_km, emitters_km, boresights):
    """Receivers are (xyz, n); emitters and boresights are (emitter, xyz)."""
    total_w = np.full(receivers_km.shape[1], NOISE_W)
    for emitter, boresight in zip(emitters_km, boresights, strict=True):
        path = receivers_km - emitter[:, None]
        range2 = np.einsum("ij,ij->j", path, path)
        toward_centre = -emitter @ path
        along = np.clip(toward_centre / range2, 0, 1)
        seen = emitter @ emitter - 2 * along * toward_centre + along**2 * range2 > (EARTH_KM + 100) ** 2
        range2 = range2[seen]
        cos = (boresight @ path)[seen] / np.sqrt(range2)
        x = APERTURE * np.sqrt(np.maximum(1 - cos**2, 1e-30))
        gain = np.where(cos > 0, 0.55 * APERTURE**2 * (2 * j1(x) / x) ** 2, 1e-3)
        total_w[seen] += 1000 * 961 * (WAVELENGTH_M / (4e3 * np.pi)) ** 2 * gain / range2
    return 10 * np.log10(total_w)


def grid_samples(lat_deg, lon_deg, values):
    """Linear interpolation, with samples repeated across the date line. It leaves the polar caps empty."""
    lon_deg = np.concatenate([lon_deg, lon_deg + 360, lon_deg - 360])
    near = np.abs(lon_deg) < 185
    return griddata((np.tile(lat_deg, 3)[near], lon_deg[near]), np.tile(values, 3)[near], (LAT_DEG, LON_DEG))


def frame(emitters, sweep, cells, moment, rng):
    """Exact and fused power."""
    emitters_km, sweep_km = positions_km(emitters, moment).T, positions_km(sweep, moment)
    nadir = -emitters_km / np.linalg.norm(emitters_km, axis=1, keepdims=True)
    samples = power_dbw(sweep_km, emitters_km, nadir)
    samples += 10 * np.log10(1 + rng.standard_normal(samples.size) / np.sqrt(96e6 * 0.1))
    x, y, z = sweep_km
    lat_deg = np.degrees(np.arctan2(z, np.hypot(x, y) * (1 - E2 * EARTH_KM / (EARTH_KM + 800))))
    fused = grid_samples(lat_deg, np.degrees(np.arctan2(y, x)), samples)
    return power_dbw(cells, emitters_km, nadir).reshape(LAT_DEG.shape), fused
