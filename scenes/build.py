"""From a city's footprints to its scenes."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from pyproj import Proj

from radioloom.errors import InputError
from radioloom.scenes import geodesy
from radioloom.scenes.buildings import Building, Buildings
from radioloom.scenes.footprints import Footprints
from radioloom.scenes.gazetteer import find_place
from radioloom.scenes.scene import Scene
from radioloom.scenes.settings import City, SceneSettings
from radioloom.scenes.sites import SiteRow, sites_in_scene, sites_inside
from radioloom.scenes.solids import project_outlines, resolve_prisms
from radioloom.scenes.tiles import LatLon, TileChooser, scene_name


@dataclass(frozen=True)
class ScenePlan:
    """All that one scene is made from, small enough to send to a worker."""

    empty: Scene
    buildings: list[Building]
    sites: list[SiteRow]

    def build(self) -> Scene:
        outlines = project_outlines([building.wkb for building in self.buildings], Proj(self.empty.crs))
        scene = replace(self.empty, prisms=resolve_prisms(self.buildings, outlines, self.empty.ground_half_m))
        return replace(scene, sites=sites_in_scene(self.sites, scene)) if self.sites else scene


def plan_scenes(
    footprints: Footprints,
    name: str,
    city: City,
    settings: SceneSettings,
    *,
    sites: list[SiteRow] | None = None,
    seed: int = 0,
    frequency_hz: float = 3.5e9,
) -> list[ScenePlan]:
    """Choose the city's tiles, best first. With `sites`, only tiles that hold one."""
    source = str(city.source or f"the download of {name}")
    buildings = Buildings(footprints, settings, seed, frequency_hz)
    area = _usable_area(footprints.covered, city, source)
    center = find_place(city.name).center if city.name else city.center
    chooser = TileChooser(buildings, area, settings, source)
    if sites:
        # About one tile, in degrees.
        reach = area.buffer(settings.size_m / 1e5) if settings.assume_open_ground else area
        sites = sites_inside(sites, reach, source)
        tiles = chooser.by_sites(city.tiles, [(site.lat_deg, site.lon_deg) for site in sites], center)
    else:
        tiles = chooser.by_cover(city.tiles, center)

    plans = []
    for tile, its_sites in zip(tiles, _share_out(sites or [], tiles, settings.size_m), strict=True):
        empty = Scene(
            name=scene_name(name, *tile),
            prisms=(),
            cells=settings.cells,
            cell_size_m=settings.cell_size_m,
            ground_half_m=settings.size_m / 2 + settings.margin_m,
            ground_material=settings.ground_material,
            center_lat_deg=tile[0],
            center_lon_deg=tile[1],
            crs=geodesy.local_crs(*tile),
            attribution=footprints.attribution,
        )
        if its_sites or not sites:
            plans.append(ScenePlan(empty, buildings.around(*tile, empty.ground_half_m), its_sites))
    if not plans:
        raise InputError(f"No tile of {source} holds a site. Center a tile on one.")
    return plans


def _usable_area(covered: shapely.Polygon, city: City, source: str) -> shapely.Polygon:
    if city.bbox is None:
        return covered
    box = geodesy.box_deg(city.bbox)
    middle_deg = geodesy.middle_lon_deg(box)
    turn_deg = geodesy.unwrap_deg(middle_deg, geodesy.middle_lon_deg(covered)) - middle_deg
    area = covered.intersection(shapely.transform(box, lambda degrees: degrees + np.array([turn_deg, 0])))
    if not area.area:
        swapped = covered.intersects(shapely.transform(box, lambda degrees: degrees[:, ::-1]))
        raise InputError(
            f"The bbox is outside {source}, which covers {geodesy.describe_area(covered)}."
            + " Latitude and longitude look swapped." * swapped
        )
    return area


def _share_out(sites: list[SiteRow], tiles: list[LatLon], size_m: float) -> list[list[SiteRow]]:
    """Each tile's sites. One in the hairline between two tiles goes to the first."""
    lat_deg, lon_deg = np.array([(site.lat_deg, site.lon_deg) for site in sites]).reshape(-1, 2).T
    free = np.ones(len(sites), bool)
    shares = []
    for tile in tiles:
        x_m, y_m = Proj(geodesy.local_crs(*tile))(lon_deg, lat_deg) if sites else (lon_deg, lat_deg)
        here = free & (np.maximum(np.abs(x_m), np.abs(y_m)) <= size_m / 2 * 1.001 + 0.05)
        free &= ~here
        shares.append([sites[index] for index in np.flatnonzero(here)])
    return shares
