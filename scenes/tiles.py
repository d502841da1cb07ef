"""Which squares of ground become scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np
import shapely
from pyproj import Proj

from radioloom.arrays import BoolArray, FloatArray, IntArray
from radioloom.errors import InputError
from radioloom.scenes import geodesy
from radioloom.scenes.buildings import Buildings
from radioloom.scenes.settings import SceneSettings
from radioloom.scenes.solids import project_outlines

LatLon = tuple[float, float]

DEFAULT_MAX_TILES = 100
_MAX_COVER = 0.9
_MAX_LAT_DEG = 89.9
_SHIFTS = (0, 0.5, 0.25, 0.75)
_MAX_TILES_TO_SHIFT = 400
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class _Grid:
    """Rows of north-aligned tiles. Each row has its own step in longitude, so tiles stay square anywhere."""

    lat_deg: float
    lon_deg: float
    size_m: float
    shift: tuple[float, float] = (0, 0)

    def cells(self, lat_deg: FloatArray, lon_deg: FloatArray) -> tuple[IntArray, IntArray]:
        """The distinct (row, column) pairs that hold the points, and each point's index among them."""
        row = np.round((lat_deg - self.lat_deg) / self._lat_step_deg - self.shift[0]).astype(np.int32)
        first = row.min(initial=0)
        step_deg = self._lon_step_deg(np.arange(first, row.max(initial=0) + 1))[row - first]
        column = np.round(geodesy.unwrap_deg(lon_deg - self.lon_deg) / step_deg - self.shift[1])
        keys = np.column_stack([row, column.astype(np.int32)]).view(np.int64).ravel()
        distinct = np.unique(keys)
        return distinct.view(np.int32).reshape(-1, 2), np.searchsorted(distinct, keys)

    def centers_deg(self, cells: IntArray) -> tuple[FloatArray, FloatArray]:
        row, column = cells.T
        return self._row_lat_deg(row), self.lon_deg + (column + self.shift[1]) * self._lon_step_deg(row)

    @property
    def _pitch_m(self) -> float:
        """A few centimetres more than a tile, for the curve of the parallels and for rounded centres."""
        slope = np.tan(np.radians(min(abs(self.lat_deg) + 1, _MAX_LAT_DEG)))
        return float(self.size_m + 0.02 + slope * self.size_m**2 / (2 * geodesy.EQUATORIAL_RADIUS_M))

    @property
    def _lat_step_deg(self) -> float:
        # A degree shortens toward the equator. This leaves room for rows some hundreds of kilometres away.
        return float(self._pitch_m / geodesy.metres_per_degree(max(abs(self.lat_deg) - 3, 0))[1])

    def _row_lat_deg(self, row: IntArray) -> FloatArray:
        return np.asarray(self.lat_deg + (row + self.shift[0]) * self._lat_step_deg)

    def _lon_step_deg(self, row: IntArray) -> FloatArray:
        poleward_deg = np.abs(self._row_lat_deg(row)) + self._lat_step_deg / 2
        return self._pitch_m / geodesy.metres_per_degree(poleward_deg)[0]


class TileChooser:
    """Picks tiles that do not overlap and lie inside `area`. Asking for more keeps the earlier ones."""

    def __init__(
        self, buildings: Buildings, area: shapely.Polygon, settings: SceneSettings, source: str
    ) -> None:
        self._buildings, self._area, self._settings, self._source = buildings, area, settings, source
        shapely.prepare(area)

    def by_cover(self, count: int | None, center: LatLon | None = None) -> list[LatLon]:
        """The most built-up tiles; or the one on `center`, and then the built-up ones nearest to it."""
        if center:
            self._check_center(center)
            grids = [_Grid(*center, self._settings.size_m)]
        else:
            grids = self._shifted_grids(self._area.centroid.y, self._area.centroid.x)
        ranked = max((self._rank(grid, center is not None) for grid in grids), key=len)
        built_up = (tile for tile in _rounded(ranked) if self._is_built_up(tile))
        tiles = _rounded(np.array([center])) if center else iter(())
        chosen = list(
            islice((tile for group in (tiles, built_up) for tile in group), count or DEFAULT_MAX_TILES)
        )
        middle = self._area.centroid.y, self._area.centroid.x
        if not chosen and not self._fits(*np.array([middle]).T)[0]:
            raise InputError(
                f"{self._source} is too small for a tile of {self._settings.size_m:g} m: it covers "
                f"{geodesy.describe_area(self._area)}.{self._size_hint(middle)}{self._open_ground_hint()}"
            )
        if len(chosen) < (count or 1):
            raise InputError(
                f"{self._source} has room for {len(chosen)} tile(s) of {self._settings.size_m:g} m with a "
                f"building cover of at least {self._settings.min_cover:g}, not {count or 1}. It covers "
                f"{geodesy.describe_area(self._area)}. "
                f"{'Ask for fewer tiles' if chosen else 'Choose a center'}, or lower scenes.min_cover, "
                "scenes.cell_size_m or scenes.cells." + self._open_ground_hint()
            )
        return chosen

    def by_sites(self, count: int | None, sites: Sequence[LatLon], center: LatLon | None) -> list[LatLon]:
        """The tiles that hold the most sites, after the one on `center`. Sites must lie inside the area."""
        lat_deg, lon_deg = np.array(sites).T
        lon_deg = geodesy.unwrap_deg(lon_deg, geodesy.middle_lon_deg(self._area))
        if center:
            self._check_center(center)
            grids = [_Grid(*center, self._settings.size_m)]
        else:
            middle = (lat_deg.min() + lat_deg.max()) / 2, (lon_deg.min() + lon_deg.max()) / 2
            grids = self._shifted_grids(*middle) + self._shifted_grids(
                self._area.centroid.y, self._area.centroid.x
            )
            grids.append(_Grid(*self._nearest_fit(*middle), self._settings.size_m))
        options = []
        for grid in grids:
            cells, cell = grid.cells(lat_deg, lon_deg)
            held, centers = np.bincount(cell), np.column_stack(grid.centers_deg(cells))
            order = np.lexsort((-held, cells.any(axis=1) & bool(center)))
            order = order[self._fits(*centers[order].T)]
            options.append((held[order].sum(), -len(order), centers[order]))
        chosen = list(_rounded(max(options, key=lambda option: option[:2])[2]))
        if len(chosen) < (count or 1):
            raise InputError(
                f"The sites fill {len(chosen)} tile(s) of {self._settings.size_m:g} m that fit inside "
                f"{self._source}, not {count or 1}. It covers {geodesy.describe_area(self._area)}. "
                "Ask for fewer or smaller tiles." + self._open_ground_hint()
            )
        return chosen[:count]

    def _nearest_fit(self, lat_deg: float, lon_deg: float) -> LatLon:
        """The nearest centre whose tile lies within the box around the area."""
        west, south, east, north = self._area.bounds
        half_lon, half_lat = (self._settings.size_m / 2 + 0.5) / np.array(geodesy.metres_per_degree(lat_deg))
        return (
            float(np.clip(lat_deg, south + half_lat, north - half_lat)),
            float(np.clip(lon_deg, west + half_lon, east - half_lon)),
        )

    def _size_hint(self, center: LatLon) -> str:
        """The largest cell size, in steps of 5 cm, at which a tile on `center` fits."""
        cell_sizes_m = np.arange(1, 20 * self._settings.cell_size_m) / 20
        lon_deg = geodesy.unwrap_deg(center[1], geodesy.middle_lon_deg(self._area))
        squares = geodesy.square_deg(center[0], lon_deg, self._settings.cells * cell_sizes_m)
        if not len(fitting_m := cell_sizes_m[shapely.covers(self._area, squares)]):
            return " Lower scenes.cells."
        return f" A tile fits with --set scenes.cell_size_m={fitting_m[-1]:g}."

    def _open_ground_hint(self) -> str:
        if self._settings.assume_open_ground:
            return ""
        return " If nothing stands beyond that area, set scenes.assume_open_ground=true."

    def _check_center(self, center: LatLon) -> None:
        lat_deg, lon_deg = center
        covers = f"{self._source}, which covers {geodesy.describe_area(self._area)}"
        place = f"{lat_deg:.10g},{lon_deg:.10g}"
        has_buildings = len(self._buildings.near(*center, self._settings.size_m / 2)) > 0
        if not (
            geodesy.area_holds(self._area, *center) or (self._settings.assume_open_ground and has_buildings)
        ):
            if geodesy.area_holds(self._area, lon_deg, lat_deg):
                raise InputError(
                    f"Latitude and longitude look swapped: the center {place} is outside {covers}, "
                    f"but {lon_deg:.10g},{lat_deg:.10g} is inside. The center is latitude,longitude."
                )
            raise InputError(f"The center {place} is outside {covers}.")
        if not self._fits(np.array([lat_deg]), np.array([lon_deg]))[0]:
            raise InputError(
                f"A tile of {self._settings.size_m:g} m around {place} reaches past the edge of {covers}. "
                f"Move the center, or shrink the tile.{self._size_hint(center)}{self._open_ground_hint()}"
            )
        if not has_buildings:
            raise InputError(f"{self._source} has no buildings in the tile around {place}. Move the center.")

    def _shifted_grids(self, lat_deg: float, lon_deg: float) -> list[_Grid]:
        """In a small area, where the grid lies decides how many tiles fit."""
        size_m = self._settings.size_m
        is_small = np.prod(geodesy.extent_m(self._area)) < _MAX_TILES_TO_SHIFT * size_m**2
        shifts = _SHIFTS if is_small else (0,)
        return [_Grid(lat_deg, lon_deg, size_m, shift) for shift in product(shifts, shifts)]

    def _rank(self, grid: _Grid, nearest_first: bool) -> FloatArray:
        """Likely tiles' centres, best first. Here a building counts for the tile that has its centre."""
        buildings = self._buildings
        found, areas_m2 = [], []
        for start in range(0, len(buildings.on_ground), _ROWS_AT_ONCE):
            rows = start + np.flatnonzero(buildings.on_ground[start : start + _ROWS_AT_ONCE])
            cells, cell = grid.cells(buildings.lat_deg[rows], buildings.lon_deg[rows])
            found.append(cells)
            areas_m2.append(np.bincount(cell, buildings.area_m2[rows]))
        cells, cell = np.unique(np.concatenate(found), axis=0, return_inverse=True)
        cover = np.bincount(cell.ravel(), np.concatenate(areas_m2)).round() / grid.size_m**2
        likely = (cover >= self._settings.min_cover / 2) & (cells.any(axis=1) | (not nearest_first))
        cells, cover = cells[likely], cover[likely]
        cells = cells[np.lexsort((-cover, np.hypot(*cells.T) * nearest_first))]
        centers = np.column_stack(grid.centers_deg(cells))
        return centers[self._fits(*centers.T)]

    def _fits(self, lat_deg: FloatArray, lon_deg: FloatArray) -> BoolArray:
        lon_deg = geodesy.unwrap_deg(lon_deg, geodesy.middle_lon_deg(self._area))
        test = shapely.intersects if self._settings.assume_open_ground else shapely.covers
        return np.asarray(test(self._area, geodesy.square_deg(lat_deg, lon_deg, self._settings.size_m)))

    def _is_built_up(self, center: LatLon) -> bool:
        """By the area that buildings really take of the tile. One that is nearly all roof is of no use."""
        half_m = self._settings.size_m / 2
        rows = self._buildings.near(*center, half_m)
        rows = rows[self._buildings.on_ground[rows]]
        outlines = project_outlines(self._buildings.wkb(rows), Proj(geodesy.local_crs(*center)))
        cover = shapely.area(shapely.clip_by_rect(outlines, -half_m, -half_m, half_m, half_m)).sum() / (
            4 * half_m**2
        )
        if cover > _MAX_COVER:
            tile = shapely.box(-half_m, -half_m, half_m, half_m)
            cover = shapely.union_all(outlines).intersection(tile).area / tile.area
        return bool(self._settings.min_cover <= cover <= _MAX_COVER)


def _rounded(centers_deg: FloatArray) -> Iterator[LatLon]:
    for lat_deg, lon_deg in centers_deg:
        if abs(lat_deg) > _MAX_LAT_DEG:
            raise InputError(f"Latitude {lat_deg:.4f} is too near the pole: tiles end at {_MAX_LAT_DEG}.")
        yield round(float(lat_deg), 7), round(float(geodesy.unwrap_deg(lon_deg)), 7)


def scene_name(city: str, lat_deg: float, lon_deg: float) -> str:
    """The same for as long as the tile stays where it is.

    >>> scene_name("lima", -12.0572, -77.08119)
    'lima_12.057200S_77.081190W'
    """
    return f"{city}_{abs(lat_deg):.6f}{'NS'[lat_deg < 0]}_{abs(lon_deg):.6f}{'EW'[lon_deg < 0]}"
