"""Heights for buildings that have none, from their type, their size and the tagged buildings around them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from radioloom.arrays import FloatArray, IntArray

# The storeys that a type has where nothing else is known. The first row takes every other value.
_FAMILIES = (
    (np.nan, "yes"),
    (0.9, "garage garages shed hut kiosk cabin service toilets greenhouse container guardhouse outbuilding"),
    (2.0, "house detached semidetached_house terrace bungalow farm static_caravan houseboat"),
    (2.3, "industrial warehouse hangar barn farm_auxiliary supermarket retail sports_hall manufacture"),
    (3.5, "school university college civic public government hospital train_station parking museum"),
    (4.0, "residential apartments dormitory"),
    (5.0, "office commercial hotel"),
    (6.0, "church cathedral mosque temple synagogue tower silo"),
)
_FAMILY_OF_TYPE = {name: index for index, (_, names) in enumerate(_FAMILIES) for name in names.split()}
_FAMILY_LEVELS = np.array([levels for levels, _ in _FAMILIES])

_NEIGHBOURS = 32
_REACH_M = 100.0
_AREA_SPREAD = 0.8
_OTHER_TYPE_WEIGHT = 0.3
_OUTBUILDING_WEIGHT = 0.02
_PRIOR_WEIGHT = 0.01
_JITTER = 0.05


def type_family(building: str) -> int:
    return _FAMILY_OF_TYPE.get(building.strip().lower(), 0)


@dataclass(frozen=True)
class Traits:
    """What the estimate knows of each building."""

    position_m: FloatArray
    area_m2: FloatArray
    family: IntArray


class HeightEstimator:
    """A weighted median of the nearest tagged buildings and of the type's usual height.

    A neighbour counts for more when it is near, of like size and of like type. The usual height takes
    over where nothing similar is near. It weighs more the fewer buildings are tagged, since mappers tag the
    landmarks first.
    """

    def __init__(
        self, known: Traits, height_m: FloatArray, level_height_m: float, tagged_share: float
    ) -> None:
        self._prior_weight = _PRIOR_WEIGHT / max(tagged_share, 0.01)
        self._known, self._height_m, self._level_height_m = known, height_m, level_height_m
        self._tree = cKDTree(known.position_m)

    def estimate_m(self, wanted: Traits, draw: FloatArray) -> FloatArray:
        """`draw` is uniform in [0, 1). It varies the result a little, so that rows of roofs are not level."""
        area_m2 = np.maximum(wanted.area_m2, 1)
        levels = _FAMILY_LEVELS[wanted.family]
        levels = np.where(
            np.isnan(levels), np.interp(np.log(area_m2), np.log([30, 120, 600]), [1, 2, 4]), levels
        )
        heights_m = self._level_height_m * levels[:, None]
        weights = np.full_like(heights_m, self._prior_weight)
        if count := min(_NEIGHBOURS, len(self._height_m)):
            distance_m, near = self._tree.query(wanted.position_m, np.arange(1, count + 1))
            size = np.log(np.maximum(self._known.area_m2[near], 1) / area_m2[:, None]) / _AREA_SPREAD
            ours, theirs = wanted.family[:, None], self._known.family[near]
            kinship = np.where((ours == 1) | (theirs == 1), _OUTBUILDING_WEIGHT, _OTHER_TYPE_WEIGHT)
            likeness = np.where(ours == theirs, 1, kinship) * np.exp(-(size**2) / 2)
            heights_m = np.hstack([heights_m, self._height_m[near]])
            weights = np.hstack([weights, likeness / (1 + (distance_m / _REACH_M) ** 2)])
        order = np.argsort(heights_m, axis=1)
        running = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
        middle = (running >= running[:, -1:] / 2).argmax(axis=1)
        rows = np.arange(len(order))
        return np.asarray(heights_m[rows, order[rows, middle]] * (1 + _JITTER * (2 * draw - 1)))
