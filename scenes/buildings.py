"""Each footprint's role, height and material. None of them depends on the tile that asks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from radioloom.arrays import BoolArray, FloatArray, IntArray
from radioloom.errors import InputError
from radioloom.scenes import tags
from radioloom.scenes.footprints import Footprints
from radioloom.scenes.geodesy import metres_per_degree, sphere_points_m, unwrap_deg
from radioloom.scenes.heights import HeightEstimator, Traits, type_family
from radioloom.scenes.materials import MATERIALS, check_frequency
from radioloom.scenes.settings import SceneSettings
from radioloom.seeds import derive_seed

HEIGHT_SOURCES = ("height", "levels", "estimate")
_MIN_HEIGHT_M = 0.5
_ROOF_LEVEL_SHARE = 0.5


@dataclass(frozen=True)
class Building:
    """A building or a `building:part`."""

    wkb: bytes
    height_m: float
    height_source: str
    base_m: float
    """Where it starts above the ground. Infinite for a canopy, which can only rest on something else."""
    material: str
    material_is_tagged: bool
    is_part: bool


class Buildings:
    """The footprints that stand above the ground. Rows are the table's. Outlines stay encoded."""

    def __init__(
        self, footprints: Footprints, settings: SceneSettings, seed: int, frequency_hz: float
    ) -> None:
        self._table, self._settings, self._seed = footprints.table, settings, seed
        self._frequency_hz = frequency_hz
        self._materials = drawable_materials(settings, frequency_hz)
        self.lat_deg, self.lon_deg = footprints.column("lat_deg"), footprints.column("lon_deg")
        self.radius_m, self.area_m2 = footprints.column("radius_m"), footprints.column("area_m2")
        self.tagged_height_m, self._from_levels, buried = self._read_heights()
        self.is_part, self.base_m, exists = self._read_roles()
        exists &= ~buried
        self.on_ground: BoolArray = exists & ~self.is_part & (self.base_m == 0)
        """The whole buildings that start at the ground. They make a tile's cover and inform estimates."""
        rows = np.flatnonzero(exists).astype(np.int32)
        self._by_lat = rows[np.argsort(self.lat_deg[rows], kind="stable")]
        self._sorted_lat_deg = self.lat_deg[self._by_lat]
        self._max_radius_m = float(self.radius_m.max())

    def near(self, lat_deg: float, lon_deg: float, half_m: float) -> IntArray:
        """The rows that may reach into a square, in an order that does not depend on the file's."""
        east_m, north_m = metres_per_degree(lat_deg)
        half_m = 1.05 * half_m + 1
        reach_deg = (half_m + self._max_radius_m) / north_m
        first, stop = np.searchsorted(self._sorted_lat_deg, [lat_deg - reach_deg, lat_deg + reach_deg])
        rows = self._by_lat[first:stop]
        east_m = np.minimum(east_m, metres_per_degree(self.lat_deg[rows])[0])
        x_m = unwrap_deg(self.lon_deg[rows] - lon_deg) * east_m
        y_m = (self.lat_deg[rows] - lat_deg) * north_m
        rows = rows[np.maximum(np.abs(x_m), np.abs(y_m)) <= half_m + self.radius_m[rows]]
        return rows[np.lexsort((self.area_m2[rows], self.lon_deg[rows], self.lat_deg[rows]))]

    def around(self, lat_deg: float, lon_deg: float, half_m: float) -> list[Building]:
        """Everything that shapes a square of ground, including the far parts of buildings on its edge."""
        rows = self.near(lat_deg, lon_deg, half_m)
        wider = self.near(lat_deg, lon_deg, half_m + 2 * float(self.radius_m[rows].max(initial=0)))
        return self.describe(wider if self.is_part[wider].any() else rows)

    def describe(self, rows: IntArray) -> list[Building]:
        height_m = self.tagged_height_m[rows].astype(float)
        if (unknown := np.isnan(height_m)).any():
            missing = rows[unknown]
            height_m[unknown] = self._estimator.estimate_m(
                self.traits(missing), self._draw(missing, "height")
            )
        source = np.where(unknown, 2, self._from_levels[rows])
        names, weights = zip(*self._materials, strict=True)
        drawn = np.searchsorted(np.cumsum(weights) / sum(weights), self._draw(rows, "material"))
        tagged = [self._tagged_material(text) for text in self._values("building:material", rows)]
        return list(
            map(
                Building,
                self.wkb(rows),
                height_m.round(2).tolist(),
                [HEIGHT_SOURCES[index] for index in source],
                self.base_m[rows].tolist(),
                [name or names[index] for name, index in zip(tagged, drawn, strict=True)],
                map(bool, tagged),
                self.is_part[rows].tolist(),
            )
        )

    def wkb(self, rows: IntArray) -> list[bytes]:
        return self._values("geometry", rows)

    def traits(self, rows: IntArray) -> Traits:
        position_m = sphere_points_m(self.lat_deg[rows], self.lon_deg[rows])
        return Traits(position_m, self.area_m2[rows], self._family[rows])

    @cached_property
    def _family(self) -> IntArray:
        return self._parsed("building", type_family, np.int8)

    @cached_property
    def _estimator(self) -> HeightEstimator:
        rows = self._by_lat[(self.on_ground & ~np.isnan(self.tagged_height_m))[self._by_lat]]
        share = len(rows) / max(int(self.on_ground.sum()), 1)
        return HeightEstimator(
            self.traits(rows), self.tagged_height_m[rows], self._settings.level_height_m, share
        )

    def _read_heights(self) -> tuple[FloatArray, BoolArray, BoolArray]:
        """Tagged heights (NaN if none), whether they come from levels, and what is under the ground."""
        height_m = self._parsed("height", tags.parse_length_m, np.float32)
        levels = self._parsed("building:levels", tags.parse_levels, np.float32)
        levels += _ROOF_LEVEL_SHARE * np.nan_to_num(
            self._parsed("roof:levels", tags.parse_levels, np.float32)
        )
        from_levels = ~(height_m >= _MIN_HEIGHT_M)
        height_m[from_levels] = levels[from_levels] * self._settings.level_height_m
        unknown = ~(height_m >= _MIN_HEIGHT_M)
        height_m[unknown] = np.nan
        # A negative layer alone can also mean "under a bridge", so a tagged height outranks it.
        sunk = (levels == 0) | self._parsed("layer", tags.is_negative, bool)
        sunk |= self._parsed("building:levels", tags.is_negative, bool)
        return height_m, from_levels, self._parsed("location", tags.is_underground, bool) | (sunk & unknown)

    def _read_roles(self) -> tuple[BoolArray, FloatArray, BoolArray]:
        """What is a part, where each starts above the ground, and what exists at all."""

        def structure_is(key: str, structure: str) -> BoolArray:
            return self._parsed(key, lambda text: tags.parse_structure(text) == structure, bool)

        is_part = structure_is("building", "none")
        base_m = self._parsed("min_height", tags.parse_length_m, np.float32)
        level = self._parsed("building:min_level", tags.parse_levels, np.float32)
        base_m = np.nan_to_num(np.where(np.isnan(base_m), level * self._settings.level_height_m, base_m))
        # Nothing passes under a plinth.
        base_m[base_m < 2] = 0
        canopy = np.where(
            is_part, structure_is("building:part", "canopy"), structure_is("building", "canopy")
        )
        base_m[canopy] = np.inf
        exists = ~(is_part & structure_is("building:part", "none"))
        return is_part, base_m, exists & ~(canopy & np.isnan(self.tagged_height_m))

    def _parsed(self, key: str, parse: Callable[[str], Any], dtype: Any) -> NDArray[Any]:
        """`parse` of every row's tag, with each distinct value read once. An absent tag is ""."""
        chunks = []
        for chunk in self._table[key].chunks:
            values = np.array([parse(text) for text in [*chunk.dictionary.to_pylist(), ""]], dtype)
            chunks.append(values[chunk.indices.fill_null(-1).to_numpy()])
        return np.concatenate(chunks)

    def _values(self, name: str, rows: IntArray) -> list[Any]:
        """Arrow's own `take` would first copy the whole column into one piece."""
        chunks = self._table[name].chunks
        starts = np.cumsum([0, *map(len, chunks)])
        chunk_of_row = np.searchsorted(starts, rows, side="right") - 1
        values = np.empty(len(rows), object)
        for index in np.unique(chunk_of_row):
            here = chunk_of_row == index
            values[here] = chunks[index].take(pa.array(rows[here] - starts[index])).to_pylist()
        return list(values)

    def _tagged_material(self, text: str | None) -> str | None:
        name = tags.parse_material(text) if text else None
        return name if name and MATERIALS[name].covers(self._frequency_hz) else None

    def _draw(self, rows: IntArray, purpose: str) -> FloatArray:
        """Uniform in [0, 1), from the seed and the building's place, which is the same in any file."""
        state = np.full(len(rows), derive_seed(self._seed, purpose), np.uint64)
        for degrees in (self.lat_deg[rows], self.lon_deg[rows]):
            # SplitMix64's mixing steps. Centres are multiples of 0.5e-7 degrees.
            state += np.round((degrees + 360) * 2e7).astype(np.uint64)
            state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
            state = (state ^ (state >> 27)) * 0x94D049BB133111EB
            state ^= state >> 31
        return (state >> 11) / 2.0**53


def drawable_materials(settings: SceneSettings, frequency_hz: float) -> list[tuple[str, float]]:
    check_frequency([settings.ground_material], frequency_hz)
    weights = [(str(name), weight) for name, weight in sorted(settings.materials.items()) if weight]
    valid = [(name, weight) for name, weight in weights if MATERIALS[name].covers(frequency_hz)]
    if not valid:
        raise InputError(f"ITU-R P.2040 defines none of scenes.materials at {frequency_hz / 1e9:g} GHz.")
    return valid
