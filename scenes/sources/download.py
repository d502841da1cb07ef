"""Footprints from an Overpass server, through osmnx."""

import socket
import time
from dataclasses import replace
from importlib.metadata import version
from typing import Any
from unittest.mock import patch

import osmnx
import requests
import shapely
from osmnx._overpass import _download_overpass_features

from radioloom.errors import InputError, RadioloomError
from radioloom.scenes import geodesy
from radioloom.scenes.footprints import OSM_ATTRIBUTION, Footprints, collect_footprints
from radioloom.scenes.gazetteer import city_near, find_place
from radioloom.scenes.settings import MAX_DOWNLOAD_M, City
from radioloom.scenes.sources.multipolygons import BUILDING_KEYS
from radioloom.scenes.sources.overpass_json import overpass_batches

_ATTEMPTS = 3
_PAUSE_S = 30
_MAX_PAUSE_S = 120
_NEXT_STEP = "Nothing was saved. Try later, set the city's overpass_url to a mirror, or use a local extract."


class _BusyError(Exception):
    def __init__(self, response: requests.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason}")
        asked = response.headers.get("Retry-After", "")
        self.pause_s = int(asked) if asked.isdecimal() else _PAUSE_S


def download_footprints(city: City) -> Footprints:
    area = _area(city)
    source = f"The download of {geodesy.describe_area(area)}"
    replies = [
        reply for piece in _either_side_of_date_line(area) for reply in _fetch(piece, city.overpass_url)
    ]
    batches = list(overpass_batches(replies, source))
    if not any(map(len, batches)):
        there = city_near(area.centroid.x, area.centroid.y)
        hint = (
            f" Are latitude and longitude swapped? The other way round, it is in {there.name}."
            if there
            else ""
        )
        raise InputError(f"{source} has no buildings.{hint}")
    return replace(collect_footprints(batches, source, OSM_ATTRIBUTION), covered=area)


def _area(city: City) -> shapely.Polygon:
    if city.bbox is None:
        # The extra metre lets a tile of `size_m` fit.
        return geodesy.square_deg(*(city.center or find_place(city.name or "").center), city.size_m + 1)
    area = geodesy.box_deg(city.bbox)
    if max(geodesy.extent_m(area)) > MAX_DOWNLOAD_M:
        raise InputError(
            f"The bbox ({geodesy.describe_area(area)}) is too much to ask of Overpass. "
            f"Keep it within {MAX_DOWNLOAD_M / 1000:g} km, or use a local extract as the source."
        )
    return area


def _either_side_of_date_line(area: shapely.Polygon) -> list[shapely.Polygon]:
    west, south, east, north = area.bounds
    spans = [(max(west + turn, -180), min(east + turn, 180)) for turn in (-360, 0, 360)]
    return [
        shapely.box(left, max(south, -90), right, min(north, 90)) for left, right in spans if left < right
    ]


def _fetch(area: shapely.Polygon, url: str) -> list[dict[str, Any]]:
    """Overpass's own replies, so that a download and a saved reply are read by the same code."""
    settings: dict[str, Any] = {
        "overpass_url": url,
        "http_user_agent": f"radioloom/{version('radioloom')} (osmnx/{osmnx.__version__})",
        "requests_kwargs": {"hooks": {"response": _check_response}},
        "use_cache": False,
        # osmnx would poll the status page without limit, and ask a public resolver when DNS fails.
        "overpass_rate_limit": False,
        "doh_url_template": None,
    }
    attempt = 0
    while True:
        attempt += 1
        try:
            # osmnx replaces socket.getaddrinfo for the whole process. The second patch puts it back.
            with (
                patch.multiple(osmnx.settings, **settings),
                patch.object(socket, "getaddrinfo", socket.getaddrinfo),
            ):
                return list(_download_overpass_features(area, dict.fromkeys(BUILDING_KEYS, True)))
        except _BusyError as busy:
            if attempt == _ATTEMPTS or busy.pause_s > _MAX_PAUSE_S:
                raise RadioloomError(
                    f"Overpass at {url} is busy: {busy} on attempt {attempt}. {_NEXT_STEP}"
                ) from None
            time.sleep(busy.pause_s)
        except requests.ConnectionError:
            raise RadioloomError(f"Cannot reach Overpass at {url}. Is the network up? {_NEXT_STEP}") from None
        except requests.RequestException as error:
            raise RadioloomError(
                f"Overpass at {url} sent no whole JSON reply ({error}). {_NEXT_STEP}"
            ) from None


def _check_response(response: requests.Response, **_: Any) -> None:
    """Runs before osmnx sees a reply, since it would retry 429 and 504 for ever."""
    if response.status_code in (429, 504):
        response.close()
        raise _BusyError(response)
    if not response.is_redirect:
        if not response.ok:
            response.close()
        response.raise_for_status()
        if not isinstance(response.json(), dict):
            raise requests.RequestException("not a JSON object")
