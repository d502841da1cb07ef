"""OpenStreetMap's own formats: .osm.pbf, and XML that may be compressed."""

import bz2
import gzip
import io
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import osmium
import pyarrow as pa
import shapely
from osmium.filter import EntityFilter, IdFilter, KeyFilter, TagFilter
from osmium.osm import NODE, NOTHING, RELATION, WAY

from radioloom.errors import InputError
from radioloom.scenes.footprints import (
    BATCH_ROWS,
    OSM_ATTRIBUTION,
    Footprints,
    collect_footprints,
    footprint_batch,
)
from radioloom.scenes.sources.multipolygons import (
    BUILDING_KEYS,
    Points,
    Relation,
    Tags,
    Way,
    assemble_relations,
    check_nodes,
    may_be_building,
)
from radioloom.scenes.sources.overpass_json import check_remark

_COMPRESSED = {".gz": gzip.open, ".bz2": bz2.open}
_TAIL_BYTES = 4096
_SMALL_PBF_BYTES = 200_000


def read_osm_file(path: Path) -> Footprints:
    suffix = path.suffix.lower()
    try:
        if suffix == ".pbf":
            with osmium.io.Reader(osmium.io.File(path.resolve(), "pbf"), NOTHING) as reader:
                return _read_pbf(path.resolve(), reader.header(), str(path))
        # Parsing XML is the slow part, and the reading takes several passes. So parse it once, into a PBF.
        with TemporaryDirectory() as scratch:
            copy = osmium.io.File(Path(scratch, "copy.pbf"), "pbf,pbf_compression=none,add_metadata=false")
            xml = osmium.io.File(path.resolve(), "osm" + (suffix if suffix in _COMPRESSED else ""))
            with osmium.io.Reader(xml) as reader, osmium.SimpleWriter(copy) as writer:
                header = reader.header()
                osmium.apply(reader, writer)
            if header.get("generator").startswith("Overpass"):
                _check_overpass_xml(path)
            return _read_pbf(Path(scratch, "copy.pbf"), header, str(path))
    except (RuntimeError, osmium.InvalidLocationError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not OpenStreetMap data ({error}). Download or export it again."
        ) from None


def _check_overpass_xml(path: Path) -> None:
    """A query that ran out of time or memory leaves well-formed XML, with a remark at its end."""
    with _COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as file:  # type: ignore[operator]
        file.seek(max(file.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
        if remark := re.search(rb"<remark>(.*?)</remark>", file.read(), re.DOTALL):
            check_remark(remark[1].decode(errors="replace"), str(path))


def _read_pbf(path: Path, header: osmium.io.Header, source: str) -> Footprints:
    box, stated = header.box(), None
    if box.valid():
        stated = shapely.box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)
    features = (header.get(f"pbf_optional_feature_{index}") for index in range(4))
    batches = list(_Extract(path, source, located="LocationsOnWays" in features).batches())
    return collect_footprints(batches, source, OSM_ATTRIBUTION, stated)


class _Extract:
    """Three passes, so that any order works: nodes and relations, the relations' ways, the other ways."""

    def __init__(self, path: Path, source: str, *, located: bool) -> None:
        self._file = osmium.io.File(path, "pbf")
        self._source = source
        self._is_small = path.stat().st_size < _SMALL_PBF_BYTES
        self._threads = osmium.io.ThreadPool()
        self._locators = [] if located else [osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))]
        for locator in self._locators:
            locator.ignore_errors()
        self._ways_without_nodes = 0

    def batches(self) -> Iterator[pa.RecordBatch]:
        relations = list(self._relations())
        members = {way for relation in relations for way, _ in relation.members}
        assembled = assemble_relations(relations, self._ways(members))
        if assembled.outlines:
            yield footprint_batch(assembled.outlines, assembled.tags)
        buildings, count = self._closed_ways(assembled.used_ways), 0
        while batch := list(islice(buildings, BATCH_ROWS)):
            lines, tags = zip(*batch, strict=True)
            points, line = shapely.get_coordinates(shapely.from_wkb(lines), return_index=True)
            yield footprint_batch(shapely.polygons(shapely.linearrings(points, indices=line)), tags)
            count += len(batch)
        check_nodes(self._ways_without_nodes, count, self._source)

    def _objects(self, kinds: Any, *handlers: Any) -> Iterator[Any]:
        with osmium.io.Reader(self._file, kinds, self._threads) as reader:
            yield from osmium.OsmFileIterator(reader, *handlers)

    def _relations(self) -> Iterator[Relation]:
        only = (EntityFilter(RELATION), TagFilter(("type", "multipolygon")))
        for relation in self._objects(NODE | RELATION, *self._locators, *only):
            if may_be_building(tags := _tags(relation)):
                yield Relation([(way.ref, way.role) for way in relation.members if way.type == "w"], tags)

    def _ways(self, ids: set[int]) -> dict[int, Way]:
        if not ids:
            return {}
        # The filter takes no negative ids, and clearing its bitmap takes longer than a small file does.
        only = [] if self._is_small or min(ids) < 0 else [IdFilter(ids)]
        ways = self._objects(WAY, *only, *self._locators)
        return {way.id: Way(self._points(way), _tags(way)) for way in ways if way.id in ids}

    def _closed_ways(self, skip: set[int]) -> Iterator[tuple[bytes, Tags]]:
        """Each building's ring as a WKB line, and its tags."""
        draw, keep_repeats = osmium.geom.WKBFactory().create_linestring, osmium.geom.ALL
        for way in self._objects(WAY, KeyFilter(*BUILDING_KEYS), *self._locators):
            nodes = way.nodes
            if len(nodes) < 4 or not nodes.is_closed() or way.id in skip:
                continue
            try:
                yield bytes.fromhex(draw(nodes, keep_repeats)), _tags(way)
            except osmium.InvalidLocationError:
                points = self._points(way)
                self._ways_without_nodes += not points
                if len(set(points)) > 2:
                    yield shapely.LineString(points).wkb, _tags(way)

    def _points(self, way: Any) -> Points:
        points = []
        for node in way.nodes:
            if node.location.valid():
                points.append((node.lon, node.lat))
            elif node.ref < 0 and node.ref in self._drafted_nodes:
                points.append(self._drafted_nodes[node.ref])
        return points

    @cached_property
    def _drafted_nodes(self) -> dict[int, tuple[float, float]]:
        """Editors give new nodes negative ids, which osmium's index does not keep."""
        nodes = self._objects(NODE)
        return {node.id: (node.lon, node.lat) for node in nodes if node.id < 0 and node.location.valid()}


def _tags(item: Any) -> Tags:
    # Running the iterator to its end raises a C++ exception, which costs more than the rest of a way.
    tags = item.tags
    return dict(islice(tags, len(tags)))
