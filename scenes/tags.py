"""What a building's OpenStreetMap tags say. A value that cannot be read counts as absent."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from radioloom.tables import plain_name

TAG_KEYS = (
    "building",
    "building:part",
    "height",
    "min_height",
    "building:levels",
    "building:min_level",
    "roof:levels",
    "building:material",
    "location",
    "layer",
)
"""The tags that a footprint keeps."""

# For each tag, the other names under which mappers, GIS exports and Overture store it.
# A Shapefile cuts names to ten characters, so `building_m` is a level or a material, as its value shows.
_OTHER_NAMES = {
    "building:part": ("building_p",),
    "height": ("building:height", "height_m", "est_height"),
    "min_height": ("building:min_height",),
    "building:levels": ("building_l", "num_floors", "levels", "floors", "storeys"),
    "building:min_level": ("min_floor", "building_m"),
    "roof:levels": ("roof_level",),
    "building:material": ("building:facade:material", "facade_material", "material", "building_m"),
}

MAX_HEIGHT_M = 1000.0
_MAX_LEVELS = 200.0
_MAX_VALUE_LENGTH = 64
_METRES = {
    **dict.fromkeys(
        ("", "m", "meter", "meters", "metre", "metres", "metro", "metros", "mts", "м", "米"), 1.0
    ),
    **dict.fromkeys(("'", "ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(('"', "in", "inch", "inches"), 0.0254),
    **dict.fromkeys(("yd", "yard", "yards"), 0.9144),
    "mm": 0.001,
    "cm": 0.01,
    "km": 1000.0,
}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_ABOUT = r"(?:[~≈<>]|ca\.?|approx\.?|about)?\s*"
_LENGTH = re.compile(rf"""{_ABOUT}{_NUMBER}\s*([^\W\d]*|['"])\.?(?:\s*{_NUMBER}\s*("|in|inch|inches)?)?""")
_LEVELS = re.compile(rf"{_ABOUT}{_NUMBER}\s*(?:floors?|levels?|stor\w+)?")
_QUOTES = str.maketrans({"\N{PRIME}": "'", "\N{RIGHT SINGLE QUOTATION MARK}": "'", "″": '"', "”": '"'})

_MATERIAL_WORDS = {
    "brick": "brick bricks masonry clay adobe mud loam rammed_earth tiles plaster stucco",
    "concrete": "concrete reinforced_concrete cement cement_block concrete_block block panel",
    "glass": "glass mirror",
    "marble": "marble stone sandstone limestone granite slate travertine",
    "metal": "metal steel aluminium aluminum copper tin zinc metal_plates metal_sheet corrugated_iron",
    "wood": "wood timber timber_framing bamboo log",
}
_MATERIAL_OF_WORD = {word: name for name, words in _MATERIAL_WORDS.items() for word in words.split()}

_NOT_THERE = {"", "no", "false", "0", "none", "demolished", "destroyed", "razed", "proposed", "planned"}
_CANOPIES = {"roof", "canopy", "carport", "awning", "balcony", "bridge", "skyway"}


_SPELLINGS = {key: [plain_name(name) for name in (key, *_OTHER_NAMES.get(key, ()))] for key in TAG_KEYS}


def spellings_among(names: Iterable[str]) -> dict[str, list[str]]:
    """For each of `TAG_KEYS`, those of `names` that mean it, the best first."""
    written: dict[str, list[str]] = {}
    for name in names:
        written.setdefault(plain_name(name), []).append(name)
    return {
        key: [name for plain in plains for name in written.get(plain, ())]
        for key, plains in _SPELLINGS.items()
    }


def _alternatives(text: str) -> list[str]:
    """Lists and ranges, as in `237;16` and `10-12`, without any addition, as in `12+roof`."""
    if len(text) > _MAX_VALUE_LENGTH:
        return []
    pieces = re.split(r";|(?<=\d)\s*[-\N{EN DASH}]\s*(?=\d)", text.lower())
    return [piece.partition("+")[0].strip() for piece in pieces]


def parse_length_m(text: str) -> float:
    """A height in metres, or NaN. Of several values, the highest.

    >>> [parse_length_m(text) for text in ("12.5 m", "12,5", "237;16", "12+roof", "100 ft")]
    [12.5, 12.5, 237.0, 12.0, 30.48]
    """
    text = text.translate(_QUOTES).lower().replace("''", '"')
    text = re.sub(r"(?<=\d),(?=\d{3}\s*(?:ft|feet|'|mm|cm))", "", text).replace(",", ".")
    matches = [
        match for match in map(_LENGTH.fullmatch, _alternatives(text)) if match and match[2] in _METRES
    ]
    lengths_m = []
    for match in matches:
        # In `30-40 ft` the last unit stands for both numbers. Only feet can be followed by a second number.
        unit_m = _METRES[match[2] or matches[-1][2]]
        if not match[3] or unit_m == _METRES["ft"]:
            lengths_m.append(float(match[1]) * unit_m + float(match[3] or 0) * _METRES["in"])
    return max((length for length in lengths_m if length <= MAX_HEIGHT_M), default=math.nan)


def parse_levels(text: str) -> float:
    """A number of storeys, or NaN. Of several values, the highest.

    >>> [parse_levels(text) for text in ("7;5", "12,21", "2,5", "-3")]
    [7.0, 21.0, 2.5, nan]
    """
    text = re.sub(r"^(\d+),([05])$", r"\1.\2", text.strip()).replace(",", ";")
    counts = (float(match[1]) for match in map(_LEVELS.fullmatch, _alternatives(text)) if match)
    return max((count for count in counts if count <= _MAX_LEVELS), default=math.nan)


def parse_material(text: str) -> str | None:
    """The ITU material nearest to the first facade material that has one."""
    words = (word.strip().replace(" ", "_") for word in re.split(r"[;,/]", text.lower()))
    return next((_MATERIAL_OF_WORD[word] for word in words if word in _MATERIAL_OF_WORD), None)


def parse_structure(text: str) -> Literal["none", "canopy", "solid"]:
    """What a `building` or `building:part` value stands for. A canopy has open air beneath it."""
    value = text.strip().lower()
    return "none" if value in _NOT_THERE else "canopy" if value in _CANOPIES else "solid"


def is_underground(location: str) -> bool:
    return location.strip().lower() in ("underground", "underwater")


def is_negative(text: str) -> bool:
    return bool(re.fullmatch(r"\s*-\s*[1-9][\d.]*\s*", text))
