"""The one description of a scene. Sionna's files, the rasters and the fan engine's walls follow from it."""

from dataclasses import dataclass

from shapely import Polygon


@dataclass(frozen=True)
class Prism:
    """A solid that stands on the ground, with vertical walls and a flat roof."""

    outline: Polygon
    """Valid, in metres east and north of the tile centre. Holes are courtyards."""
    height_m: float
    material: str
    height_source: str = "height"
    """`height`, `levels` or `estimate`."""


@dataclass(frozen=True)
class Site:
    """A transmitter that the user placed. What is None follows the transmitter settings."""

    x_m: float
    y_m: float
    height_m: float | None = None
    """Above the ground."""
    yaw_deg: float | None = None


@dataclass(frozen=True)
class Scene:
    """A square tile of flat ground at z = 0, and the buildings on it and in a margin around it."""

    name: str
    prisms: tuple[Prism, ...]
    """They may touch but never overlap (to within a millimetre), and all stand inside `ground_half_m`."""
    cells: int
    cell_size_m: float
    ground_half_m: float
    """The ground reaches this far from the centre along both axes."""
    ground_material: str = "concrete"
    center_lat_deg: float = 0.0
    center_lon_deg: float = 0.0
    crs: str = ""
    """A PROJ string for the scene's own coordinates."""
    attribution: str = ""
    sites: tuple[Site, ...] = ()

    @property
    def size_m(self) -> float:
        """The side of the tile, without its margin."""
        return self.cells * self.cell_size_m
