"""Building outlines and their tags, as one compact table that is also a GeoParquet file."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.scenes.geodesy import extent_m, metres_per_degree, middle_lon_deg, unwrap_deg
from radioloom.scenes.tags import TAG_KEYS, spellings_among

OSM_ATTRIBUTION = "© OpenStreetMap contributors, ODbL 1.0 (https://www.openstreetmap.org/copyright)"
BATCH_ROWS = 10_000
"""Readers hold this many outlines as Python objects at a time."""

_SCHEMA = pa.schema(
    [("geometry", pa.large_binary())]
    + [(name, pa.float64()) for name in ("lat_deg", "lon_deg")]
    + [(name, pa.float32()) for name in ("radius_m", "area_m2")]
    + [(key, pa.dictionary(pa.int32(), pa.string())) for key in TAG_KEYS]
)
_METADATA_KEY = b"radioloom"
_MAX_RADIUS_M = 3000
_HULL_PAD_M = 15
_MAX_PLAIN_BOX_M = 20_000


@dataclass(frozen=True)
class Footprints:
    table: pa.Table
    """WKB `geometry` in degrees, the centre and radius of its bounding box, its area, and `TAG_KEYS`."""
    covered: shapely.Polygon
    """The (longitude, latitude) area in which the source has every building. It may reach past 180."""
    attribution: str

    def column(self, name: str) -> FloatArray:
        return np.asarray(self.table[name].to_numpy())


def tag_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """One list per key of `TAG_KEYS`, from each footprint's tags under any spelling."""
    columns = {}
    for key, names in spellings_among(sorted(set().union(*rows))).items():
        values: list[Any] = [None] * len(rows)
        for name in reversed(names):
            values = [
                old if (new := row.get(name)) in (None, "") else str(new)
                for row, old in zip(rows, values, strict=True)
            ]
        columns[key] = values
    return columns


def footprint_batch(
    outlines: Collection[shapely.Geometry], tags: Sequence[Mapping[str, Any]]
) -> pa.RecordBatch:
    """Rows for polygons in degrees. Those that are empty, or kilometres wide, are left out."""
    geometry = np.array(outlines, dtype=object)
    west, south, east, north = shapely.bounds(geometry).T
    unwrapped = geometry.copy()
    if (astride := east - west > 180).any():
        unwrapped[astride] = shapely.transform(geometry[astride], lambda xy: np.where([1, 0], xy % 360, xy))
        west, south, east, north = shapely.bounds(unwrapped).T
    lat_deg = (south + north) / 2
    east_m, north_m = metres_per_degree(lat_deg)
    radius_m = np.hypot((east - west) * east_m, (north - south) * north_m) / 2
    columns = {
        "geometry": shapely.to_wkb(geometry, output_dimension=2),
        "lat_deg": lat_deg,
        "lon_deg": unwrap_deg((west + east) / 2),
        "radius_m": radius_m.astype(np.float32),
        "area_m2": (shapely.area(unwrapped) * east_m * north_m).astype(np.float32),
        **tag_columns(tags),
    }
    return pa.record_batch(columns, schema=_SCHEMA).filter((radius_m > 0) & (radius_m < _MAX_RADIUS_M))


def collect_footprints(
    batches: Iterable[pa.RecordBatch], source: str, attribution: str, stated: shapely.Polygon | None = None
) -> Footprints:
    """`stated` is the area that the source claims to cover, if it says."""
    table = pa.Table.from_batches(batches, _SCHEMA)
    if not len(table):
        raise InputError(
            f"{source} has no buildings: no closed outline in it is tagged building or building:part."
        )
    lat_deg, lon_deg = table["lat_deg"].to_numpy(), table["lon_deg"].to_numpy()
    return Footprints(table, _covered_area(lat_deg, lon_deg, stated), attribution)


def _covered_area(
    lat_deg: FloatArray, lon_deg: FloatArray, stated: shapely.Polygon | None
) -> shapely.Polygon:
    if stated is not None and stated.bounds[2] - stated.bounds[0] > 180:
        stated = None
    lon_deg = unwrap_deg(lon_deg, lon_deg[0] if stated is None else middle_lon_deg(stated))
    centres = shapely.linestrings(np.append(lon_deg, lon_deg[0]), np.append(lat_deg, lat_deg[0]))
    corners = shapely.get_coordinates(centres.convex_hull)
    pad = _HULL_PAD_M / np.column_stack(metres_per_degree(corners[:, 1]))
    padded = [corners + pad * (east, north) for east in (-1, 1) for north in (-1, 1)]
    hull = shapely.multipoints(np.concatenate(padded)).convex_hull
    if stated is None or not stated.intersection(hull).area:
        return hull
    # Extracts of regions are cut along borders, and state only the box around them.
    return stated.intersection(hull) if max(extent_m(stated)) > 1.1 * _MAX_PLAIN_BOX_M else stated


def write_footprints(footprints: Footprints, path: Path) -> None:
    geometry = {"encoding": "WKB", "geometry_types": []}
    metadata = {
        b"geo": json.dumps(
            {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": geometry}}
        ),
        _METADATA_KEY: json.dumps({"covered": footprints.covered.wkt, "attribution": footprints.attribution}),
    }
    table = footprints.table.replace_schema_metadata(metadata)
    pq.write_table(table, path.absolute(), compression="zstd", row_group_size=10 * BATCH_ROWS)


def read_own_footprints(path: Path) -> Footprints | None:
    """What `write_footprints` wrote, or None if the Parquet file is somebody else's."""
    with pq.ParquetFile(path.absolute(), pre_buffer=False) as file:
        if not is_own_schema(file.schema_arrow):
            return None
        about = json.loads(file.schema_arrow.metadata[_METADATA_KEY])
        table = pa.Table.from_batches(file.iter_batches(BATCH_ROWS, use_threads=False), _SCHEMA)
        return Footprints(table, shapely.from_wkt(about["covered"]), about["attribution"])


def is_own_schema(schema: pa.Schema) -> bool:
    return _METADATA_KEY in (schema.metadata or {}) and bool(schema.equals(_SCHEMA))
