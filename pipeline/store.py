"""Sharded Zarr stores: plan, fill, seal. docs/stores.md describes the format."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
from zarr.errors import ZarrUserWarning

from radioloom.arrays import FloatArray
from radioloom.errors import InputError
from radioloom.jit import kernel
from radioloom.pipeline.outputs import staged_folder

FORMAT = 1
Kind = Literal["beam_maps", "spectrum"]

_STEP_DB = 0.01
_MISSING = -32768
_LARGEST = 32767


@dataclass(frozen=True)
class Field:
    """A variable too large to hold at once, which tasks write shard by shard."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    shards: tuple[int, ...]
    units: str
    long_name: str
    packed: bool = True
    """Decibels as int16 at 0.01 dB; otherwise float32."""
    shuffled: bool = True
    """Compress high and low bytes apart. That suits smooth fields, but not those that are mostly constant."""


def described(dims: str, values: Any, units: str, long_name: str, **more: str) -> xr.Variable:
    """A small variable with the attributes that every variable has. `dims` are separated by spaces."""
    return xr.Variable(dims.split(), np.asarray(values), {"units": units, "long_name": long_name, **more})


@kernel
def _pack(values_db: FloatArray, packed: NDArray[np.int16]) -> None:
    for i in range(values_db.size):
        steps = np.rint(values_db[i] * np.float32(1 / _STEP_DB))
        clipped = min(max(steps, np.float32(-_LARGEST)), np.float32(_LARGEST))
        packed[i] = np.int32(clipped if steps == steps else np.float32(_MISSING))


def pack_db(values_db: FloatArray, out: NDArray[np.int16] | None = None) -> NDArray[np.int16]:
    """Decibels as they are stored, clipped to what int16 holds. `out` must be contiguous."""
    if out is None:
        out = np.empty(values_db.shape, np.int16)
    _pack(values_db.astype(np.float32, copy=False).ravel(), np.reshape(out, values_db.size, copy=False))
    return out


@dataclass(frozen=True)
class Draft:
    """A store that is being filled. It can be sent to workers."""

    path: Path

    def write(self, name: str, start: tuple[int, ...], values: NDArray[Any]) -> None:
        """Write whole shards of a field, from index `start` along its leading dimensions.

        `values` has all of the field's dimensions. Packed fields take decibels, or what `pack_db` made.
        """
        array = zarr.open_array(self.path / name, mode="r+").with_config({"write_empty_chunks": True})
        starts = start + (0,) * (array.ndim - len(start))
        region = tuple(slice(first, first + size) for first, size in zip(starts, values.shape, strict=True))
        for span, shard, size in zip(region, array.shards or array.chunks, array.shape, strict=True):
            # Two writers to one shard would corrupt it silently.
            if span.start % shard or span.stop > size or (span.stop % shard and span.stop != size):
                raise ValueError(f"{name}{list(region)} does not cover whole shards")
        array[region] = pack_db(values) if array.dtype == np.int16 != values.dtype else values

    def add(self, tables: xr.Dataset) -> None:
        """Add small variables and attributes. Only the process that created the store may call this."""
        attributes = dict(zarr.open_group(self.path).attrs) | tables.attrs
        texts = {
            name: variable.astype(np.dtypes.StringDType())
            for name, variable in tables.variables.items()
            if variable.dtype.kind in "UO"
        }
        tables.assign(texts).assign_attrs(attributes).to_zarr(self.path, mode="a", consolidated=False)


@contextmanager
def create_store(path: Path, kind: Kind, tables: xr.Dataset, fields: Mapping[str, Field]) -> Iterator[Draft]:
    """Yield a draft that holds `tables` and empty `fields`; seal it and move it to `path` on success."""
    with staged_folder(path, "a radioloom store", _holds_only_a_store) as work:
        versions = {name: version(name) for name in ("radioloom", "numpy", "numba", "zarr")}
        group = zarr.create_group(work, attributes={"radioloom_format": FORMAT, "kind": kind})
        draft = Draft(work)
        draft.add(tables.assign_attrs(versions=versions | tables.attrs.get("versions", {})))
        for name, field in fields.items():
            _create_field(group, name, field)
        yield draft
        zarr.open_group(work).attrs.update(variables=sorted(group.array_keys()), complete=True)
        consolidate(work)


def consolidate(path: Path) -> None:
    with warnings.catch_warnings():
        # Consolidated metadata is not yet in the Zarr 3 specification, but xarray warns without it.
        warnings.filterwarnings("ignore", "Consolidated metadata", ZarrUserWarning)
        zarr.consolidate_metadata(path)


def _create_field(group: zarr.Group, name: str, field: Field) -> None:
    # Without both fill values, a missing chunk would read as 0 dB.
    packing = {"scale_factor": _STEP_DB, "_FillValue": _MISSING} if field.packed else {}
    compressor = (
        BloscCodec(cname="zstd", clevel=1, shuffle="shuffle") if field.shuffled else ZstdCodec(level=1)
    )
    group.create_array(
        name,
        shape=field.shape,
        chunks=field.chunks,
        shards=field.shards,
        dtype="int16" if field.packed else "float32",
        fill_value=_MISSING if field.packed else np.nan,
        compressors=(compressor, Crc32cCodec()),
        dimension_names=field.dims,
        attributes={"units": field.units, "long_name": field.long_name, **packing},
    )


def _attributes(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "zarr.json").read_bytes())["attributes"])
    except (OSError, ValueError, KeyError):
        return {}


def _holds_only_a_store(path: Path) -> bool:
    attributes = _attributes(path)
    ours = {"zarr.json", ".DS_Store", *attributes.get("variables", ())}
    return "radioloom_format" in attributes and all(child.name in ours for child in path.iterdir())


def _require_all_shards(path: Path) -> None:
    """A missing shard would read as NaN, which in a beam map means a building."""
    for name, array in zarr.open_group(path, mode="r").arrays():
        if array.shards:
            counts = (-(-size // shard) for size, shard in zip(array.shape, array.shards, strict=True))
            for index in np.ndindex(*counts):
                if not (shard_file := path.joinpath(name, "c", *map(str, index))).exists():
                    raise InputError(f"{shard_file} is missing. Copy the store again, or write it anew.")


def open_store(path: Path, kind: Kind | None = None) -> xr.Dataset:
    """Open a finished store lazily, without Dask."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    attributes = _attributes(path)
    if "radioloom_format" not in attributes:
        raise InputError(f"{path} is not a radioloom store.")
    if attributes["radioloom_format"] > FORMAT:
        raise InputError(f"{path} has store format {attributes['radioloom_format']}. Upgrade radioloom.")
    if not attributes.get("complete"):
        raise InputError(f"{path} is unfinished. Run the stage that writes it again.")
    if kind and attributes["kind"] != kind:
        raise InputError(f"{path} is a {attributes['kind']} store, and this needs a {kind} store.")
    _require_all_shards(path)
    dataset: xr.Dataset = xr.open_zarr(path, chunks=None)
    return dataset
