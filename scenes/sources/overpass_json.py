"""Overpass replies in JSON, with nodes listed (`out body`) or written into their ways (`out geom`)."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import shapely

from radioloom.errors import InputError
from radioloom.scenes.footprints import footprint_batch
from radioloom.scenes.sources.multipolygons import (
    Points,
    Relation,
    Way,
    assemble_relations,
    check_nodes,
    is_building,
    may_be_building,
)


def check_remark(remark: str | None, source: str) -> None:
    """Overpass reports a timeout or a lack of memory as a remark under whatever it had found so far."""
    if remark:
        raise InputError(
            f"{source} is a partial reply, so it was not used. Overpass said: {remark.strip()[:300]}\n"
            "Try again, ask for a smaller area, or use a local extract."
        )


def overpass_batches(replies: Iterable[Mapping[str, Any]], source: str) -> Iterator[pa.RecordBatch]:
    try:
        yield from _batches(_elements(replies, source), source)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{source} is not well-formed Overpass JSON ({error!r}).") from None


def _elements(replies: Iterable[Mapping[str, Any]], source: str) -> dict[str, dict[int, dict[str, Any]]]:
    """By type and id. A query can list an element twice, once without its tags."""
    elements: dict[str, dict[int, dict[str, Any]]] = {"node": {}, "way": {}, "relation": {}}
    for reply in replies:
        check_remark(reply.get("remark"), source)
        for element in reply["elements"]:
            if element["type"] in elements:
                elements[element["type"]].setdefault(element["id"], {}).update(element)
    return elements


def _batches(elements: dict[str, dict[int, dict[str, Any]]], source: str) -> Iterator[pa.RecordBatch]:
    def points(way: Mapping[str, Any]) -> Points:
        nodes = way.get("geometry") or map(elements["node"].get, way.get("nodes", ()))
        return [(float(node["lon"]), float(node["lat"])) for node in nodes if node]

    ways = {key: Way(points(way), way.get("tags", {})) for key, way in elements["way"].items()}
    relations = []
    for relation in elements["relation"].values():
        if may_be_building(relation.get("tags", {})):
            members = [member for member in relation.get("members", ()) if member["type"] == "way"]
            for member in members:
                ways.setdefault(member["ref"], Way(points(member), {}))
            relations.append(
                Relation([(member["ref"], member["role"]) for member in members], relation["tags"])
            )
    assembled = assemble_relations(relations, ways)
    yield footprint_batch(assembled.outlines, assembled.tags)

    closed = []
    for key, element in elements["way"].items():
        way = ways[key]
        if is_building(way.tags) and key not in assembled.used_ways and len(set(way.points)) > 2:
            nodes = element.get("nodes") or way.points
            if nodes[0] == nodes[-1]:
                closed.append(way)
    check_nodes(sum(is_building(way.tags) and not way.points for way in ways.values()), len(closed), source)
    yield footprint_batch([shapely.Polygon(way.points) for way in closed], [way.tags for way in closed])
