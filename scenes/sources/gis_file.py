"""GeoJSON, GeoPackage, Shapefile and GeoParquet, in any coordinate system."""

import json
import mmap
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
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
from radioloom.scenes.sources.multipolygons import OTHER_FEATURE_KEYS
from radioloom.scenes.tags import parse_structure, plain_name, spellings_among

_LON_LAT = "OGC:CRS84"
_TAG_BAGS = {"tags", "othertags", "alltags"}
_BUILDING_KEYS = {"building", "buildingpart", "buildingp"}
_OVERTURE_KEYS = {"class", "subtype", "isunderground", "buildingid", "hasparts", "numfloors"}
_HSTORE_PAIR = re.compile(r'"((?:[^"\\]|\\.)*)"\s*=>\s*"((?:[^"\\]|\\.)*)"')


def read_geoparquet(path: Path) -> Footprints:
    with pq.ParquetFile(path, pre_buffer=False) as file:
        geo = json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}"))
        geometry = geo.get("primary_column", "geometry")
        about = geo.get("columns", {}).get(geometry, {})
        if geometry not in file.schema_arrow.names or about.get("encoding", "WKB") != "WKB":
            raise InputError(f"{path} has no WKB geometry column. Save it as GeoParquet with WKB encoding.")
        batches = file.iter_batches(BATCH_ROWS, columns=[geometry, *_useful(file.schema_arrow.names)])
        return _read_features(batches, geometry, about.get("crs", _LON_LAT), str(path))


def read_gdal_file(path: Path, layer: str | None) -> Footprints:
    import pyogrio

    if path.suffix.lower() == ".shp":
        _check_shapefile(path)
    try:
        with warnings.catch_warnings():
            # GDAL remarks on what it repairs, such as repeated ids and unclosed rings.
            warnings.simplefilter("ignore", RuntimeWarning)
            if path.suffix.lower() in (".gpkg", ".zip"):
                layer = _choose_layer(pyogrio.list_layers(path.resolve()), layer, path)
            with pyogrio.open_arrow(
                path.resolve(), layer=layer, batch_size=BATCH_ROWS, use_pyarrow=True
            ) as opened:
                about, batches = opened
                if path.suffix.lower().endswith("json"):
                    batches = _all_of_geojson(batches, path)
                return _read_features(
                    batches, about["geometry_name"] or "wkb_geometry", about["crs"], str(path)
                )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError) as error:
        reason = str(error).partition("; It might help")[0]
        raise InputError(f"{path} is truncated, damaged or not what its name says ({reason}).") from None


def _all_of_geojson(batches: Iterable[pa.RecordBatch], path: Path) -> Iterator[pa.RecordBatch]:
    """GDAL passes over a malformed feature in silence, so count the geometries in the text as well."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        unread = sum(1 for _ in re.finditer(rb'"geometry"\s*:\s*\{\s*"', text))
    for batch in batches:
        unread -= len(batch) - batch.column(batch.num_columns - 1).null_count
        yield batch
    if unread > 0:
        raise InputError(
            f'{path} has {unread} malformed feature(s). Each needs "type": "Feature", and a geometry '
            "with a GeoJSON type and coordinates that are numbers."
        )


def _check_shapefile(path: Path) -> None:
    """GDAL would read on without the attributes, or without the outlines that are cut off."""
    for suffix in (".dbf", ".shx"):
        if not (path.with_suffix(suffix).exists() or path.with_suffix(suffix.upper()).exists()):
            raise InputError(f"{path} needs {path.with_suffix(suffix).name} beside it. Copy all its files.")
    with path.open("rb") as file:
        stated_bytes = 2 * int.from_bytes(file.read(28)[24:], "big")
    if path.stat().st_size < stated_bytes:
        raise InputError(f"{path} is truncated: it should have {stated_bytes:,} bytes. Copy it again.")


def _choose_layer(layers: Iterable[tuple[str, str | None]], chosen: str | None, path: Path) -> str:
    names = [name for name, kind in layers if kind and not re.search("Point|Line", kind)]
    if chosen is None:
        likely = [name for name in names if "building" in name.lower()] or names
        if len(likely) == 1:
            return likely[0]
    elif chosen in names:
        return chosen
    if not names:
        raise InputError(f"{path} has no buildings: none of its layers holds polygons.")
    raise InputError(
        f"{path} has the polygon layers {', '.join(names)}. Name one with the city's `layer` or --layer."
    )


def _useful(names: Iterable[str]) -> list[str]:
    names = list(names)
    tags = {name for spellings in spellings_among(names).values() for name in spellings}
    others = _TAG_BAGS | OTHER_FEATURE_KEYS | _OVERTURE_KEYS
    return [name for name in names if name in tags or plain_name(name) in others]


def _read_features(batches: Iterable[pa.RecordBatch], geometry: str, crs: Any, source: str) -> Footprints:
    """Among OpenStreetMap's keys, buildings are tagged as such. Without those, every polygon is one."""
    try:
        to_degrees = Transformer.from_crs(crs or _LON_LAT, _LON_LAT, always_xy=True)
    except ProjError:
        raise InputError(
            f"{source} is in a coordinate system that has no place on Earth. Give it a CRS."
        ) from None
    keys: set[str] = set()
    tagged, untagged = [], []
    for batch in batches:
        names = _useful(batch.schema.names)
        rows = [_tags(row, source) for row in batch.select(names).to_pylist()] if names else [{}] * len(batch)
        found = set(names).union(*rows)
        keys.update(map(plain_name, found))
        building_keys = [key for key in found if plain_name(key) in _BUILDING_KEYS]
        is_tagged = [
            any(parse_structure(str(row.get(key, ""))) != "none" for key in building_keys) for row in rows
        ]
        outlines = _polygons(batch[geometry], to_degrees, source)
        if keys & (_BUILDING_KEYS | OTHER_FEATURE_KEYS):
            tagged.append(
                footprint_batch(outlines[is_tagged], [rows[index] for index in np.flatnonzero(is_tagged)])
            )
        else:
            untagged.append(footprint_batch(outlines, list(_as_buildings(rows))))
    if tagged:
        return collect_footprints(tagged, source, OSM_ATTRIBUTION)
    overture = keys & {"isunderground", "hasparts", "numfloors"}
    credit = f"{OSM_ATTRIBUTION}; Overture Maps Foundation" if overture else "The user's own footprints"
    return collect_footprints(untagged, source, credit)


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
    """OpenStreetMap's tags for rows that have Overture's columns, or none."""
    for row in rows:
        is_part = {"building_id", "is_underground"} <= row.keys() and "has_parts" not in row
        tags = {
            **row,
            "building:part" if is_part else "building": row.get("class") or row.get("subtype") or "yes",
        }
        if str(row.get("is_underground")).lower() in ("true", "1"):
            tags["location"] = "underground"
        yield tags


def _polygons(wkb: pa.Array, to_degrees: Transformer, source: str) -> np.ndarray[Any, Any]:
    """Each feature's area in degrees, or None. Closed lines count, since some exports write ways that way."""
    shapes = shapely.from_wkb(wkb.to_pylist(), on_invalid="fix")
    shapes = np.asarray(shapes, dtype=object)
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
