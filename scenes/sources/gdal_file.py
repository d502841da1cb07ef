"""GeoJSON, GeoPackage and Shapefile, through GDAL, which reads a damaged file as far as it goes."""

import mmap
import re
import shutil
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
import pyogrio

from radioloom.errors import InputError
from radioloom.scenes.footprints import BATCH_ROWS, Footprints
from radioloom.scenes.settings import City
from radioloom.scenes.sources.gis_file import read_features


def read_gdal_file(path: Path, layer: str | None) -> Footprints:
    try:
        with TemporaryDirectory() as scratch, warnings.catch_warnings():
            # GDAL remarks on what it repairs, such as repeated ids and unclosed rings.
            warnings.simplefilter("ignore", RuntimeWarning)
            file, copy = path.absolute(), Path(scratch, "map")
            if path.suffix.lower() == ".zip":
                file = _unzip_shapefile(path, layer, copy)
            elif re.search("[!;]", str(file)):
                # pyogrio would cut the path there, as if it were an address.
                for each in City(source=path).source_files():
                    shutil.copyfile(each, copy.with_suffix(each.suffix))
                file = copy.with_suffix(path.suffix)
            return _read(file, layer, path)
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        BadZipFile,
        zlib.error,
        OSError,
    ) as error:
        reason = str(error).partition("; It might help")[0]
        raise InputError(f"{path} is truncated, damaged or not what its name says ({reason}).") from None


def _read(file: Path, layer: str | None, source: Path) -> Footprints:
    _check_whole(file, source)
    if file.suffix.lower() == ".gpkg":
        layers = pyogrio.list_layers(file)
        names = [name for name, kind in layers if kind and not re.search("Point|Line", kind)]
        layer = _choose_layer(names, layer, source)
    else:
        layer = None
    with pyogrio.open_arrow(file, layer=layer, batch_size=BATCH_ROWS, use_pyarrow=True) as (about, batches):
        if file.suffix.lower().endswith("json"):
            batches = _all_of_geojson(batches, source)
        return read_features(batches, about["geometry_name"] or "wkb_geometry", about["crs"], str(source))


def _unzip_shapefile(path: Path, layer: str | None, copy: Path) -> Path:
    """Unpack one Shapefile, from any folder of the archive, under the name of `copy`."""
    with ZipFile(path) as archive:
        members = {PurePosixPath(name): name for name in archive.namelist() if "__MACOSX" not in name}
        shapefiles = [member.with_suffix("") for member in members if member.suffix.lower() == ".shp"]
        if not shapefiles:
            raise InputError(f"{path} holds no Shapefile. Unpack it, and name the map that is in it.")
        layers = {shapefile.name: shapefile for shapefile in shapefiles}
        if len(layers) < len(shapefiles):
            layers = {str(shapefile): shapefile for shapefile in shapefiles}
        chosen = layers[_choose_layer(layers, layer, path)]
        for member, name in members.items():
            if member.suffix and member.with_suffix("") == chosen:
                with archive.open(name) as packed, copy.with_suffix(member.suffix.lower()).open("wb") as file:
                    shutil.copyfileobj(packed, file)
    return copy.with_suffix(".shp")


def _choose_layer(names: Collection[str], chosen: str | None, path: Path) -> str:
    if chosen is None:
        likely = [name for name in names if "building" in name.lower()] or list(names)
        if len(likely) == 1:
            return likely[0]
    elif chosen in names:
        return chosen
    if not names:
        raise InputError(f"{path} has no buildings: none of its layers holds polygons.")
    raise InputError(
        f"{path} has the layers {', '.join(names)}. Name one with the city's `layer` or --layer."
    )


def _check_whole(file: Path, source: Path) -> None:
    """GDAL would read on without a Shapefile's attributes, or without the rows that are cut off."""
    files = {each.suffix.lower(): each for each in City(source=file).source_files()}
    if ".shp" in files and (missing := sorted({".dbf", ".shx"} - files.keys())):
        raise InputError(
            f"{source} lacks the Shapefile's {' and '.join(missing)}. Keep all its files together."
        )
    for suffix, each in files.items():
        with each.open("rb") as opened:
            stated_bytes = _stated_bytes(suffix, opened.read(32))
        if each.stat().st_size < stated_bytes:
            raise InputError(
                f"{source} is truncated: the {suffix} file should have {stated_bytes:,} bytes. Copy it again."
            )


def _stated_bytes(suffix: str, header: bytes) -> int:
    """The length that a file's header gives, or 0."""
    if suffix in (".shp", ".shx"):
        return 2 * int.from_bytes(header[24:28])
    if suffix == ".dbf":
        rows, first, step = (
            int.from_bytes(at, "little") for at in (header[4:8], header[8:10], header[10:12])
        )
        return max(first + rows * step, 32)
    if header.startswith(b"SQLite"):
        return int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])
    return 0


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
