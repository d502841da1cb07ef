"""Tables of features in any coordinate system, from GeoParquet or from GDAL."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from pyproj import Transformer
from pyproj.exceptions import ProjError

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.scenes.footprints import (
    BATCH_ROWS,
    OSM_ATTRIBUTION,
    Footprints,
    collect_footprints,
    footprint_batch,
)
from radioloom.scenes.gazetteer import city_near
from radioloom.scenes.geodesy import metres_per_degree
from radioloom.scenes.sources.multipolygons import OTHER_FEATURE_KEYS
from radioloom.scenes.tags import parse_structure, spellings_among
from radioloom.tables import plain_name

_LON_LAT = "OGC:CRS84"
_TAG_BAGS = {"tags", "othertags", "alltags"}
_BUILDING_KEYS = {"building", "buildingpart", "buildingp"}
_OVERTURE_KEYS = {"class", "subtype", "isunderground", "buildingid", "hasparts", "numfloors"}
_GEOFABRIK_KEYS = {"osmid", "fclass", "type"}
_FEET_KEYS = {"heightft", "heightfeet"}
_CORNERS_TO_CHECK = 2000
_HSTORE_PAIR = re.compile(r'"((?:[^"\\]|\\.)*)"\s*=>\s*"((?:[^"\\]|\\.)*)"')


def read_geoparquet(path: Path) -> Footprints:
    with pq.ParquetFile(path.absolute(), pre_buffer=False) as file:
        geo = json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}"))
        geometry = geo.get("primary_column", "geometry")
        about = geo.get("columns", {}).get(geometry, {})
        if geometry not in file.schema_arrow.names or about.get("encoding", "WKB") != "WKB":
            raise InputError(f"{path} has no WKB geometry column. Save it as GeoParquet with WKB encoding.")
        batches = file.iter_batches(BATCH_ROWS, columns=[geometry, *_useful(file.schema_arrow.names)])
        return read_features(batches, geometry, about.get("crs", _LON_LAT), str(path))


def _useful(names: Iterable[str]) -> list[str]:
    names = list(names)
    tags = {name for spellings in spellings_among(names).values() for name in spellings}
    others = _TAG_BAGS | OTHER_FEATURE_KEYS | _OVERTURE_KEYS | _GEOFABRIK_KEYS | _FEET_KEYS
    return [name for name in names if name in tags or plain_name(name) in others]


def read_features(batches: Iterable[pa.RecordBatch], geometry: str, crs: Any, source: str) -> Footprints:
    """Among OpenStreetMap's keys, buildings are tagged as such. Without those, every polygon is one."""
    try:
        to_degrees = Transformer.from_crs(crs or _LON_LAT, _LON_LAT, always_xy=True)
    except ProjError:
        raise InputError(
            f"{source} is in a coordinate system that has no place on Earth. Give it a CRS."
        ) from None
    keys: set[str] = set()
    tagged: list[pa.RecordBatch] = []
    untagged: list[pa.RecordBatch] = []
    for batch in batches:
        names = _useful(batch.schema.names)
        rows = [_tags(row, source) for row in batch.select(names).to_pylist()] if names else [{}] * len(batch)
        found = set(names).union(*rows)
        _normalise_sizes(rows, found)
        keys.update(map(plain_name, found))
        building_keys = [key for key in found if plain_name(key) in _BUILDING_KEYS]
        is_tagged = [
            any(parse_structure(str(row.get(key, ""))) != "none" for key in building_keys) for row in rows
        ]
        outlines = _polygons(batch[geometry], to_degrees, source)
        if not (tagged or untagged):
            _check_axis_order(outlines, source)
        if keys & (_BUILDING_KEYS | OTHER_FEATURE_KEYS):
            tagged.append(
                footprint_batch(outlines[is_tagged], [rows[index] for index in np.flatnonzero(is_tagged)])
            )
        else:
            untagged.append(footprint_batch(outlines, list(_as_buildings(rows))))
    if tagged:
        return collect_footprints(tagged, source, OSM_ATTRIBUTION)
    credit = OSM_ATTRIBUTION if "osmid" in keys else "The user's own footprints"
    if keys & {"isunderground", "hasparts", "numfloors"}:
        credit = f"{OSM_ATTRIBUTION}; Overture Maps Foundation"
    return collect_footprints(untagged, source, credit)


def _normalise_sizes(rows: list[dict[str, Any]], names: set[str]) -> None:
    """Bring a column's unit into its values, and drop the 0 or -9999 that stands for unknown storeys.

    Only in OpenStreetMap, whose tags are text, does such a value mean that a building is underground.
    """
    for name in spellings_among(names)["building:levels"]:
        for row in rows:
            if isinstance(levels := row.get(name), int | float | Decimal) and levels <= 0:
                del row[name]
    for name in sorted(name for name in names if plain_name(name) in _FEET_KEYS):
        for row in rows:
            if name in row:
                row.setdefault("height_m", f"{row[name]} ft")


def _check_axis_order(outlines: np.ndarray[Any, Any], source: str) -> None:
    """Swapped coordinates shear a town and move it. Swapping them back squares its corners, in a city."""
    rings = shapely.get_rings(shapely.get_parts(outlines[:_CORNERS_TO_CHECK]))
    points, ring = (found[:_CORNERS_TO_CHECK] for found in shapely.get_coordinates(rings, return_index=True))
    if not len(points) or np.abs(points).max() > 90:
        return

    def right_angles(lon_deg: FloatArray, lat_deg: FloatArray) -> int:
        east_m, north_m = metres_per_degree(lat_deg[1:])
        walls = np.diff(lon_deg) * east_m + 1j * np.diff(lat_deg) * north_m
        turn_deg = np.abs(np.angle(walls[1:] * walls[:-1].conj(), deg=True))
        return int(np.sum((np.abs(turn_deg - 90) < 2) & (ring[2:] == ring[:-2])))

    if right_angles(*points.T[::-1]) > 2 * right_angles(*points.T) + 20 and (city := city_near(*points[0])):
        raise InputError(
            f"{source} has latitude and longitude swapped: only the other way round do its buildings have "
            f"square corners, and lie in {city.name}. Put longitude first."
        )


def _tags(row: Mapping[str, Any], source: str) -> dict[str, Any]:
    """A feature's columns, with the tags that are nested in one of them brought up."""
    tags = {name: value for name, value in row.items() if value is not None and value == value}
    for name in [name for name in tags if name.lower().endswith("tags") and plain_name(name) in _TAG_BAGS]:
        bag = tags.pop(name)
        try:
            if isinstance(bag, str) and bag.lstrip().startswith("{"):
                bag = json.loads(bag)
            elif isinstance(bag, str):
                bag = {key: value.replace('\\"', '"') for key, value in _HSTORE_PAIR.findall(bag)}
            tags = {key: value for key, value in dict(bag).items() if value is not None} | tags
        except (TypeError, ValueError):
            raise InputError(
                f"{source}: {name} holds {str(bag)[:80]!r}, which is not a set of tags."
            ) from None
    return tags


def _as_buildings(rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """OpenStreetMap's tags for rows that have Overture's or Geofabrik's columns, or none."""
    for row in rows:
        is_part = {"building_id", "is_underground"} <= row.keys() and "has_parts" not in row
        kind = row.get("type") if "fclass" in row else row.get("class") or row.get("subtype")
        tags = {**row, "building:part" if is_part else "building": kind or "yes"}
        if str(row.get("is_underground")).lower() in ("true", "1"):
            tags["location"] = "underground"
        yield tags


def _polygons(wkb: pa.Array, to_degrees: Transformer, source: str) -> np.ndarray[Any, Any]:
    """Each feature's area in degrees, or None. Closed lines count, since some exports write ways that way."""
    shapes = shapely.from_wkb(wkb.to_pylist(), on_invalid="fix")
    shapes = np.asarray(shapes, dtype=object)
    # A ring that starts with NaN cannot be closed, and would vanish.
    if any(
        np.float64("nan").tobytes() in lost
        for lost in wkb.filter(shapely.is_missing(shapes)).drop_null().to_pylist()
    ):
        raise InputError(f"{source} has an outline with NaN for a coordinate. Repair or remove it.")
    for index in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), [-1, 3, 6])):
        parts = shapely.get_parts(shapely.get_parts(shapes[index]))
        rings = [part for part in parts if part.geom_type == "LineString" and part.is_closed]
        polygons = [part for part in parts if part.geom_type == "Polygon"]
        polygons += [shapely.Polygon(ring.coords) for ring in rings if len(ring.coords) > 3]
        shapes[index] = shapely.MultiPolygon(polygons) if polygons else None

    def convert(xy: FloatArray) -> FloatArray:
        degrees = np.column_stack(to_degrees.transform(*xy.T))
        if not (wrong := ~(np.abs(degrees) <= (360, 90)).all(axis=1)).any():
            # OpenStreetMap's own precision, so that a building is the same in every format and CRS.
            return np.asarray(np.round(degrees * 1e7) / 1e7)
        x, y = xy[wrong][0]
        if abs(x) <= 90 and abs(y) <= 180:
            raise InputError(
                f"{source} has a latitude of {y:g}: latitude and longitude are swapped. Put longitude first."
            )
        raise InputError(
            f"{source} has the point ({x:g}, {y:g}), which is off the Earth. Its CRS is missing or wrong."
        )

    return np.asarray(shapely.transform(shapes, convert))
