"""Overlapping buildings and parts become one height field: prisms that stand on the ground and never overlap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import Proj

from radioloom.scenes.buildings import Building
from radioloom.scenes.scene import Prism

Shapes = NDArray[Any]

_SNAP_M = 0.05
_MAX_GAP_M = 0.1
_MIN_AREA_M2 = 0.01
_SCRAP_WIDTH_M = 1.0


def project_outlines(wkb: Sequence[bytes], projection: Proj) -> Shapes:
    """Valid (multi)polygons in metres. Both lobes of an outline that crosses itself are solid."""
    shapes = shapely.from_wkb(np.array(wkb, dtype=object))
    return _repaired(shapely.transform(shapes, lambda degrees: np.column_stack(projection(*degrees.T))))


def resolve_prisms(buildings: Sequence[Building], shapes: Shapes, half_m: float) -> tuple[Prism, ...]:
    """The prisms within `half_m` of the origin. `shapes` are the buildings' outlines in metres."""
    buildings, shapes = list(buildings), shapes.copy()
    for whole, parts in _parts_by_building(buildings, shapes).items():
        _apply_parts(buildings, shapes, whole, parts)
    _drop_overhangs(buildings, shapes)

    ground = shapely.box(-half_m, -half_m, half_m, half_m)
    astride = ~shapely.contains_properly(ground, shapes)
    shapes[astride] = shapely.intersection(shapes[astride], ground)
    # Where two claim the same ground, a tagged height beats an estimate, and then the higher roof wins.
    order = sorted(
        range(len(buildings)),
        key=lambda index: (buildings[index].height_source == "estimate", -buildings[index].height_m),
    )
    pieces, owner = _polygons(shapes[order])
    pieces, piece = _polygons(_without_overlaps(pieces))
    owners = (buildings[order[index]] for index in owner[piece])
    return tuple(
        Prism(outline, building.height_m, building.material, building.height_source)
        for outline, building in zip(pieces, owners, strict=True)
    )


def _repaired(shapes: Shapes) -> Shapes:
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    return shapes


def _polygons(shapes: Shapes) -> tuple[Shapes, Shapes]:
    """The single polygons that are more than specks, and the index of the shape that each is from."""
    pieces, owner = shapely.get_parts(shapes, return_index=True)
    keep = shapely.area(pieces) >= _MIN_AREA_M2
    return pieces[keep], owner[keep]


def _parts_by_building(buildings: Sequence[Building], shapes: Shapes) -> dict[int, list[int]]:
    """A part belongs to the smallest building that holds more than half of it."""
    is_part = np.array([building.is_part for building in buildings], bool)
    parts, wholes = np.flatnonzero(is_part), np.flatnonzero(~is_part)
    wholes = wholes[[np.isfinite(buildings[whole].base_m) for whole in wholes]] if len(wholes) else wholes
    part, whole = shapely.STRtree(shapes[wholes]).query(shapes[parts], "intersects")
    part, whole = parts[part], wholes[whole]
    inside = shapely.area(shapely.intersection(shapes[part], shapes[whole])) > shapely.area(shapes[part]) / 2
    part, whole = part[inside], whole[inside]
    largest_first = np.lexsort((whole, -shapely.area(shapes[whole])))
    groups = defaultdict(list)
    for member, owner in sorted(dict(zip(part[largest_first], whole[largest_first], strict=True)).items()):
        groups[owner].append(member)
    return groups


def _apply_parts(buildings: list[Building], shapes: Shapes, whole: int, parts: list[int]) -> None:
    """Parts replace their building where they stand, and take from it what they do not state."""
    building = buildings[whole]
    for index in parts:
        part = buildings[index]
        if part.height_source == "estimate":
            part = replace(part, height_m=building.height_m, height_source=building.height_source)
        if not part.material_is_tagged:
            part = replace(part, material=building.material)
        buildings[index] = replace(part, base_m=max(part.base_m, building.base_m))

    grounded = [index for index in parts if buildings[index].base_m == 0]
    described = shapely.union_all(shapes[grounded]).area > 0.8 * shapes[whole].area
    # A part that starts low is the building's body over a passage. One that starts high sits on its roof.
    lowest_roof_m = np.inf if described else building.height_m / 2
    bodies = [index for index in parts if buildings[index].base_m < lowest_roof_m]
    if not bodies:
        return
    rest = shapely.get_parts(shapes[whole].difference(shapely.union_all(shapes[bodies])))
    # Strips between the outline and its parts come from loose drawing, and would stand as tall blades.
    shapes[whole] = shapely.multipolygons(rest[~shapely.is_empty(shapely.buffer(rest, -_SCRAP_WIDTH_M / 2))])
    if shapes[whole] is None:
        shapes[whole] = shapely.Polygon()
    if described:
        # The building's own height is that of its highest point, which the parts have already shown.
        lowest = min((buildings[index] for index in grounded), key=lambda part: part.height_m)
        if lowest.height_m < building.height_m:
            buildings[whole] = replace(building, height_m=lowest.height_m, height_source=lowest.height_source)


def _drop_overhangs(buildings: Sequence[Building], shapes: Shapes) -> None:
    """What starts above the ground is solid only where something beneath it stands on the ground."""
    is_raised = np.array([building.base_m > 0 for building in buildings], bool)
    supports = shapely.STRtree(shapes[~is_raised])
    for index in np.flatnonzero(is_raised):
        beneath = supports.geometries[np.sort(supports.query(shapes[index], "intersects"))]
        held = shapely.get_parts(shapes[index].intersection(shapely.union_all(beneath)))
        held = held[~shapely.is_empty(shapely.buffer(held, -_MAX_GAP_M))]
        shapes[index] = shapely.MultiPolygon(list(held))


def _without_overlaps(pieces: Shapes) -> Shapes:
    """Give shared ground to the earlier piece, and weld walls that are a hair apart."""
    first, second = shapely.STRtree(pieces).query(pieces, "dwithin", _MAX_GAP_M)
    crowded = np.unique(first[first != second])
    if len(crowded):
        pieces[crowded] = shapely.coverage_clean(
            pieces[crowded], gap_width=_MAX_GAP_M, snapping_distance=_SNAP_M, merge_strategy="min_index"
        )
    return _repaired(pieces)
