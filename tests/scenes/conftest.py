import json
import math
from itertools import count
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from pyproj import Geod

from radioloom.scenes.build import plan_scenes
from radioloom.scenes.settings import City, SceneSettings
from radioloom.scenes.sources.files import read_footprints


class Town:
    """A map that is drawn in metres east and north of a centre, and saved in any format."""

    def __init__(self, folder, center=(48.2, 16.4), half_m=150, first_id=1, id_step=1):
        self.folder, self.center, self.half_m = folder, center, half_m
        self.elements, self.features = [], []
        self._ids = count(first_id, id_step)

    def lon_lat(self, x_m, y_m):
        """Along a geodesic, which is not how the product projects."""
        azimuth_deg = math.degrees(math.atan2(x_m, y_m))
        lon, lat, _ = Geod(ellps="WGS84").fwd(*self.center[::-1], azimuth_deg, math.hypot(x_m, y_m))
        return round(lon, 7), round(lat, 7)

    def add(self, kind, **content):
        self.elements.append({"type": kind, "id": next(self._ids), **content})
        return self.elements[-1]["id"]

    def way(self, points, tags=None):
        nodes = {}
        for point in points:
            if point not in nodes:
                lon, lat = self.lon_lat(*point)
                nodes[point] = self.add("node", lat=lat, lon=lon)
        return self.add("way", nodes=[nodes[point] for point in points], tags=tags or {})

    def relation(self, members, tags):
        members = [{"type": "way", "ref": way, "role": role} for way, role in members]
        return self.add("relation", members=members, tags={"type": "multipolygon", **tags})

    def draw(self, shape, tags):
        """`shape` is a polygon, or (west, south, east, north)."""
        shape = shapely.box(*shape) if isinstance(shape, tuple) else shape
        if shape.interiors:
            rings = [(shape.exterior, "outer")] + [(ring, "inner") for ring in shape.interiors]
            self.relation([(self.way(list(ring.coords)), role) for ring, role in rings], tags)
        else:
            self.way(list(shape.exterior.coords), tags)
        degrees = shapely.transform(shape, lambda xy: np.array([self.lon_lat(*p) for p in xy]))
        self.features.append(
            {"type": "Feature", "properties": tags, "geometry": shapely.geometry.mapping(degrees)}
        )

    def building(self, shape, height=None, kind="building", **tags):
        tags = {kind: "yes"} | {key.replace("__", ":"): str(value) for key, value in tags.items()}
        self.draw(shape, tags | ({} if height is None else {"height": str(height)}))

    def part(self, shape, height=None, **tags):
        self.building(shape, height, "building:part", **tags)

    def blocks(self, pitch_m=50):
        """Fill the map with a grid of buildings. Every third has a height."""
        steps = range(-self.half_m, self.half_m, pitch_m)
        for index, (x, y) in enumerate((x, y) for x in steps for y in steps):
            self.building(
                (x + 8, y + 8, x + pitch_m - 8, y + pitch_m - 8), None if index % 3 else 10 + index % 7
            )
        return self

    def osm(self, name="town.osm", *, order=("node", "way", "relation"), bounds=True):
        root = ElementTree.Element("osm", version="0.6")
        if bounds:
            (west, _), (east, _) = self.lon_lat(-self.half_m, 0), self.lon_lat(self.half_m, 0)
            (_, south), (_, north) = self.lon_lat(0, -self.half_m), self.lon_lat(0, self.half_m)
            edges = {"minlat": south, "minlon": west, "maxlat": north, "maxlon": east}
            ElementTree.SubElement(root, "bounds", {key: f"{value:.7f}" for key, value in edges.items()})
        for element in sorted(self.elements, key=lambda element: order.index(element["type"])):
            place = {key: f"{element[key]:.7f}" for key in ("lat", "lon") if key in element}
            item = ElementTree.SubElement(root, element["type"], id=str(element["id"]), **place)
            for node in element.get("nodes", ()):
                ElementTree.SubElement(item, "nd", ref=str(node))
            for member in element.get("members", ()):
                ElementTree.SubElement(item, "member", {key: str(value) for key, value in member.items()})
            for key, value in element.get("tags", {}).items():
                ElementTree.SubElement(item, "tag", k=key, v=value)
        ElementTree.ElementTree(root).write(self.folder / name, encoding="utf-8")
        return self.folder / name

    def save(self, name, content):
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return self.folder / name

    def geojson(self, name="town.geojson"):
        return self.save(name, {"type": "FeatureCollection", "features": self.features})

    def scene(self, path=None, *, seed=0, frequency_hz=3.5e9, **settings):
        """The tile on the centre: 100 cells of 1 m."""
        settings = SceneSettings(**{"cells": 100, "cell_size_m": 1, "assume_open_ground": True} | settings)
        city = City(source=path or self.osm(), center=self.center, tiles=1)
        (plan,) = plan_scenes(
            read_footprints(city.source), "town", city, settings, seed=seed, frequency_hz=frequency_hz
        )
        return plan.build()


@pytest.fixture
def new_town(tmp_path):
    return lambda **options: Town(tmp_path, **options)


@pytest.fixture
def town(new_town):
    return new_town()
