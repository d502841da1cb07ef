"""The user's own transmitter sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from pyproj import Proj

from radioloom.errors import InputError
from radioloom.scenes.geodesy import area_holds, describe_area
from radioloom.scenes.scene import Scene, Site
from radioloom.scenes.transmitters import roof_heights_m
from radioloom.tables import Row, parse_table, read_text

_HEIGHTS = ["agl", "mast"] + [
    f"{of}_height_{above}"
    for of in ("", "antenna", "ant", "mast", "tower", "tx", "transmitter")
    for above in ("", "agl", "above_ground")
]
_BEARINGS = ("bearing", "azimuth", "az", "heading", "direction", "orientation", "antenna_azimuth")
_COLUMNS = {
    "latitude": ("lat", "lat_deg", "latitude_deg", "site_lat", "site_latitude"),
    "longitude": ("lon", "lng", "long", "lon_deg", "longitude_deg", "site_lon", "site_longitude"),
    "height": [name + unit for name in _HEIGHTS for unit in ("", "m", "metres", "meters")],
    "height_ft": [name + unit for name in _HEIGHTS for unit in ("ft", "feet")],
    "bearing": [name + unit for name in _BEARINGS for unit in ("", "deg", "degrees")],
    "altitude": [name + unit for name in ("altitude", "alt", "z") for unit in ("", "m")],
    "elevation": ("elevation_m",),
}
_FOOT_M = 0.3048


@dataclass(frozen=True)
class SiteRow:
    place: str
    lat_deg: float
    lon_deg: float
    height_m: float | None
    bearing_deg: float | None
    """Clockwise from true north."""


def read_sites(path: Path) -> list[SiteRow]:
    rows = parse_table(read_text(path), str(path), _COLUMNS, ("latitude", "longitude"))
    if not rows:
        raise InputError(f"{path} has a header but no sites.")
    return [_site(row) for row in rows]


def _site(row: Row) -> SiteRow:
    lat_deg, lon_deg = row.number("latitude"), row.number("longitude")
    if abs(lat_deg) > 90:
        raise InputError(
            f"{row.place}: latitude {lat_deg:g} is past the pole. Are latitude and longitude swapped?"
        )
    if abs(lon_deg) > 180:
        raise InputError(f"{row.place}: longitude {lon_deg:g} is not between -180 and 180.")
    height_m = row.number("height_ft") * _FOOT_M if "height_ft" in row.cells else None
    height_m = row.number("height") if "height" in row.cells else height_m
    if height_m is None and (unclear := sorted(row.cells.keys() & {"altitude", "elevation"})):
        raise InputError(
            f"{row.place}: there is no height, and {unclear[0]} may count from sea level. "
            "Give metres above the ground in a column named height."
        )
    if height_m is not None and not 0 < height_m <= 10_000:
        raise InputError(f"{row.place}: a height of {height_m:g} m is not between the ground and 10 km.")
    return SiteRow(
        row.place, lat_deg, lon_deg, height_m, row.number("bearing") if "bearing" in row.cells else None
    )


def sites_inside(sites: Sequence[SiteRow], area: shapely.Polygon, source: str) -> list[SiteRow]:
    """A list of sites may span more than the map does, but none of its rows may have its columns swapped."""
    covers = f"{source}, which covers {describe_area(area)}"
    inside = []
    for site in sites:
        if area_holds(area, site.lat_deg, site.lon_deg):
            inside.append(site)
        elif area_holds(area, site.lon_deg, site.lat_deg):
            raise InputError(
                f"{site.place}: latitude and longitude look swapped. Only then is the site inside {covers}."
            )
    if not inside:
        raise InputError(f"Every site ({sites[0].place} onward) is outside {covers}.")
    return inside


def sites_in_scene(sites: Sequence[SiteRow], scene: Scene) -> tuple[Site, ...]:
    """Those on the tile, in its own coordinates. One that is inside a building is an error."""
    xy_m = np.column_stack(
        Proj(scene.crs)([site.lon_deg for site in sites], [site.lat_deg for site in sites])
    )
    placed, indoors = [], []
    for site, (x_m, y_m), roof_m in zip(
        sites, xy_m.round(3).tolist(), roof_heights_m(scene, xy_m), strict=True
    ):
        if site.height_m is not None and site.height_m <= roof_m:
            indoors.append(
                f"{site.place}: the site is {site.height_m:g} m up, inside a building {roof_m:g} m high."
            )
        yaw_deg = None if site.bearing_deg is None else (90 - site.bearing_deg) % 360
        placed.append(Site(x_m, y_m, site.height_m, yaw_deg))
    if indoors:
        advice = "Height counts from the ground. Move or raise the site, or leave it empty to use the roof."
        raise InputError("\n".join([*indoors, advice]))
    return tuple(placed)
