"""Buildings from OpenStreetMap's ways and relations, whichever format they came in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import shapely

from radioloom.errors import InputError

Tags = Mapping[str, str]
Points = list[tuple[float, float]]

BUILDING_KEYS = ("building", "building:part")
OTHER_FEATURE_KEYS = {"highway", "landuse", "natural", "leisure", "waterway", "railway", "boundary"}


@dataclass(frozen=True)
class Way:
    points: Points
    """The (longitude, latitude) of those of its nodes that the extract has."""
    tags: Tags


@dataclass(frozen=True)
class Relation:
    members: list[tuple[int, str]]
    """The id and role of each way."""
    tags: Tags


@dataclass
class Assembled:
    outlines: list[shapely.Geometry] = field(default_factory=list)
    tags: list[Tags] = field(default_factory=list)
    used_ways: set[int] = field(default_factory=set)
    """Ways that repeat their relation's tags. Drawn on their own they would fill its courtyards."""


def is_building(tags: Tags) -> bool:
    return "building" in tags or "building:part" in tags


def may_be_building(tags: Tags) -> bool:
    """Whether a relation is a building, or could be one with its tags on its outer way, as before 2017."""
    return tags.get("type") == "multipolygon" and (is_building(tags) or not tags.keys() & OTHER_FEATURE_KEYS)


def check_nodes(without: int, whole: int, source: str) -> None:
    """At an extract's edge a few buildings may have no nodes at all. If most have none, it is no map."""
    if without > whole:
        raise InputError(
            f"{source} lacks the nodes of {without} buildings. Export ways together with their nodes; "
            "in Overpass, end the query with `(._;>;); out;`."
        )


def assemble_relations(relations: Iterable[Relation], ways: Mapping[int, Way]) -> Assembled:
    assembled = Assembled()
    for relation in relations:
        members = {way: role for way, role in relation.members if way in ways}
        outer = [way for way, role in members.items() if role != "inner"]
        tags = relation.tags
        if not is_building(tags):
            tags = ways[outer[0]].tags if outer else {}
            if not is_building(tags) or any(ways[way].tags != tags for way in outer):
                continue
            assembled.used_ways.update(way for way in members if ways[way].tags == tags)
        kind = [key for key in BUILDING_KEYS if key in tags]
        for way in outer:
            if kind == [key for key in BUILDING_KEYS if key in ways[way].tags] and len(outer) == 1:
                assembled.used_ways.add(way)
                tags = {**ways[way].tags, **tags}
        inner = [way for way in members if way not in outer]
        outline = _fill(_rings(ways[way].points for way in outer), _rings(ways[way].points for way in inner))
        if not outline.is_empty:
            assembled.outlines.append(outline)
            assembled.tags.append(tags)
    return assembled


def _rings(lines: Iterable[Points]) -> list[shapely.Geometry]:
    """Join ways end to end. A ring that the extract's edge has cut is closed with a straight wall."""
    closed: list[Points] = []
    pieces: list[Points] = []
    for points in lines:
        if len(set(points)) > 1:
            (closed if points[0] == points[-1] else pieces).append(points)
    if pieces:
        closed += [
            list(line.coords)
            for line in shapely.get_parts(shapely.line_merge(shapely.MultiLineString(pieces)))
        ]
    rings = [shapely.Polygon(points) for points in closed if len(set(points)) > 2]
    return list(shapely.make_valid(rings, method="structure", keep_collapsed=False))


def _fill(outer: list[shapely.Geometry], inner: list[shapely.Geometry]) -> shapely.Geometry:
    """Largest ring first, so that a building inside a courtyard survives. A ring within a solid is a hole."""
    rings = [(ring, False) for ring in outer] + [(ring, True) for ring in inner]
    solid = shapely.Polygon()
    for ring, is_hole in sorted(rings, key=lambda pair: -pair[0].area):
        solid = solid.difference(ring) if is_hole or solid.contains_properly(ring) else solid.union(ring)
    return solid
