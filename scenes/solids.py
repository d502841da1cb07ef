"""Buildings and their parts become one height field: prisms that stand on the ground and never overlap."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import Proj
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from radioloom.scenes.buildings import Building
from radioloom.scenes.scene import Prism

Shapes = NDArray[Any]

_SNAP_M = 0.05
_MAX_GAP_M = 0.1
_MIN_AREA_M2 = 0.01
_SCRAP_WIDTH_M = 1.0
_MIN_OPEN_SHARE = 0.1


def project_outlines(wkb: Sequence[bytes], projection: Proj) -> Shapes:
    """Valid (multi)polygons in metres. Both lobes of an outline that crosses itself are solid."""
    shapes = shapely.from_wkb(np.array(wkb, dtype=object))
    return _repaired(shapely.transform(shapes, lambda degrees: np.column_stack(projection(*degrees.T))))


def resolve_prisms(buildings: Sequence[Building], shapes: Shapes, half_m: float) -> tuple[Prism, ...]:
    """The prisms within `half_m` of the origin. `shapes` are the buildings' outlines in metres."""
    buildings, shapes = list(buildings), shapes.copy()
    groups = _parts_by_building(buildings, shapes)
    floors = [_apply_parts(buildings, shapes, whole, parts) for whole, parts in groups.items()]
    _drop_overhangs(buildings, shapes, floors)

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
    is_canopy = np.isinf([building.base_m for building in buildings])
    parts, wholes = np.flatnonzero(is_part), np.flatnonzero(~is_part & ~is_canopy)
    part, whole = shapely.STRtree(shapes[wholes]).query(shapes[parts], "intersects")
    part, whole = parts[part], wholes[whole]
    inside = shapely.area(shapely.intersection(shapes[part], shapes[whole])) > shapely.area(shapes[part]) / 2
    part, whole = part[inside], whole[inside]
    largest_first = np.lexsort((whole, -shapely.area(shapes[whole])))
    groups = defaultdict(list)
    for member, owner in sorted(dict(zip(part[largest_first], whole[largest_first], strict=True)).items()):
        groups[owner].append(member)
    return groups


def _inherit(part: Building, whole: Building) -> Building:
    """A part takes from its building what it does not state."""
    if part.height_source == "estimate":
        base_m = max(part.base_m, whole.base_m)
        part = replace(part, height_m=whole.height_m, height_source=whole.height_source, base_m=base_m)
    return part if part.material_is_tagged else replace(part, material=whole.material)


def _apply_parts(buildings: list[Building], shapes: Shapes, whole: int, parts: list[int]) -> Shapes:
    """Cut a building's parts out of it. Returns the ground on which it holds up its raised parts."""
    building, outline = buildings[whole], shapes[whole]
    for index in parts:
        buildings[index] = _inherit(buildings[index], building)
    grounded = [index for index in parts if buildings[index].base_m == 0]
    unclaimed = outline.difference(shapely.union_all(shapes[grounded]))
    # A part that starts high sits on the roof. One that starts low is the building's body, lifted.
    roof_m = np.inf if unclaimed.area < 0.2 * outline.area else building.height_m / 2
    bodies = [index for index in parts if buildings[index].base_m < roof_m]
    lifted = shapely.union_all(shapes[[index for index in bodies if index not in grounded]])
    beneath = _wider_than(unclaimed.intersection(lifted), _MAX_GAP_M)
    shapes[whole] = rest = shapely.MultiPolygon(
        list(_wider_than(unclaimed.difference(lifted), _SCRAP_WIDTH_M))
    )
    if bodies and rest.area < 0.2 * outline.area:
        # The building's own height is that of its highest point, which the parts have already shown.
        lowest = min((buildings[index] for index in bodies), key=lambda part: part.height_m)
        if lowest.height_m < building.height_m:
            buildings[whole] = replace(building, height_m=lowest.height_m, height_source=lowest.height_source)

    if building.base_m > 0 or not len(beneath):
        return beneath[:0]
    if not grounded and shapely.area(beneath).sum() > outline.area / 2:
        # Only the upper floors were drawn as parts.
        return beneath
    # A passage or an arcade opens onto the street. What the ground floor encloses is more ground floor.
    frontage = outline.boundary.buffer(_SCRAP_WIDTH_M / 2)
    open_m = shapely.length(shapely.intersection(shapely.boundary(beneath), frontage))
    return np.asarray(beneath[open_m < _MIN_OPEN_SHARE * shapely.length(beneath)])


def _wider_than(shape: shapely.Geometry, width_m: float) -> Shapes:
    """Its polygons, without the strips that loose drawing leaves, which would stand as tall blades."""
    pieces = shapely.get_parts(shape)
    return np.asarray(pieces[~shapely.is_empty(shapely.buffer(pieces, -width_m / 2))])


def _drop_overhangs(buildings: Sequence[Building], shapes: Shapes, floors: Sequence[Shapes]) -> None:
    """What starts above the ground is solid only where something beneath it stands on the ground."""
    is_raised = np.array([building.base_m > 0 for building in buildings], bool)
    supports = shapely.STRtree(np.concatenate([shapes[~is_raised], *floors]))
    for index in np.flatnonzero(is_raised):
        beneath = supports.geometries[np.sort(supports.query(shapes[index], "intersects"))]
        held = shapes[index].intersection(shapely.union_all(beneath))
        shapes[index] = shapely.MultiPolygon(list(_wider_than(held, _MAX_GAP_M)))


def _without_overlaps(pieces: Shapes) -> Shapes:
    """Give shared ground to the earlier piece, and weld walls that are a hair apart."""
    first, second = shapely.STRtree(pieces).query(pieces, "dwithin", _MAX_GAP_M)
    neighbours = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(pieces),) * 2)
    block = connected_components(neighbours, directed=False)[1]
    for members in np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))):
        if len(members) > 1:
            pieces[members] = _welded(pieces[members])
    return _repaired(pieces)


def _welded(block: Shapes) -> Shapes:
    """GEOS gives up on a rare block. It is the filling of gaps that fails first."""
    for gap_m in (_MAX_GAP_M, 0):
        with suppress(shapely.errors.GEOSException):
            return np.asarray(
                shapely.coverage_clean(
                    block, gap_width=gap_m, snapping_distance=_SNAP_M, merge_strategy="min_index"
                )
            )
    # Plain subtraction leaves the cracks, but no overlap.
    earlier = shapely.STRtree(block)
    rivals = (earlier.query(piece) for piece in block)
    taken = [shapely.union_all(block[near[near < index]]) for index, near in enumerate(rivals)]
    return np.asarray(shapely.difference(block, taken))
