"""Any supported file, told apart by the end of its name."""

import json
from pathlib import Path

import pyarrow as pa

from radioloom.errors import InputError
from radioloom.scenes.footprints import OSM_ATTRIBUTION, Footprints, collect_footprints, read_own_footprints
from radioloom.scenes.sources.gis_file import read_geoparquet
from radioloom.scenes.sources.osm_file import read_osm_file
from radioloom.scenes.sources.overpass_json import overpass_batches
from radioloom.tables import read_text

_OSM = (".osm", ".osm.gz", ".osm.bz2", ".pbf", ".xml")
_PARQUET = (".parquet", ".geoparquet")
_GDAL = (".json", ".geojson", ".gpkg", ".shp", ".zip")


def read_footprints(path: Path, layer: str | None = None) -> Footprints:
    name = path.name.lower()
    if not path.is_file():
        raise InputError(
            f"{path} is not a file. To download a city by its name, use `name` or --name instead."
        )
    if not name.endswith(_OSM + _PARQUET + _GDAL):
        raise InputError(
            f"{path} is not a known kind of map. Its name must end in {', '.join(_OSM + _PARQUET + _GDAL)}."
        )
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Download or export it again.")
    if name.endswith(_OSM):
        return read_osm_file(path)
    if name.endswith(_PARQUET):
        try:
            return read_own_footprints(path) or read_geoparquet(path)
        except pa.ArrowInvalid as error:
            raise InputError(f"{path} is truncated, damaged or not Parquet ({error}).") from None
    if name.endswith(".json") and (footprints := _read_overpass_file(path)):
        return footprints
    # Loading GDAL takes longer than reading most maps.
    from radioloom.scenes.sources.gdal_file import read_gdal_file

    return read_gdal_file(path, layer)


def _read_overpass_file(path: Path) -> Footprints | None:
    """None if the file is other JSON."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is truncated or not valid JSON ({error}).") from None
    if not (isinstance(content, dict) and "elements" in content):
        return None
    return collect_footprints(overpass_batches([content], str(path)), str(path), OSM_ATTRIBUTION)
