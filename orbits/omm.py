"""CCSDS Orbit Mean-Elements Messages as CSV, JSON, XML and KVN."""

import json
import re
from xml.parsers import expat

from radioloom.errors import InputError
from radioloom.orbits.element_set import ElementSet
from radioloom.orbits.times import parse_time
from radioloom.tables import Row, parse_table

_ELEMENTS = (
    "MEAN_MOTION",
    "ECCENTRICITY",
    "INCLINATION",
    "RA_OF_ASC_NODE",
    "ARG_OF_PERICENTER",
    "MEAN_ANOMALY",
    "BSTAR",
)
_REQUIRED = ("NORAD_CAT_ID", "EPOCH", *_ELEMENTS)
# What SGP4 takes for granted. A message that says otherwise holds another kind of elements.
_ASSUMED = {
    "MEAN_ELEMENT_THEORY": ("SGP4", "SGP/SGP4", "SDP4", "TLE"),
    "CENTER_NAME": ("EARTH",),
    "REF_FRAME": ("TEME",),
    "TIME_SYSTEM": ("UTC",),
    "EPHEMERIS_TYPE": ("0", "0.0", "2", "3", "SGP4"),
}
_KEYS = ("OBJECT_NAME", *_REQUIRED, *_ASSUMED)


def parse_csv(text: str, source: str) -> list[ElementSet]:
    return [_element_set(row) for row in parse_table(text, source, dict.fromkeys(_KEYS, ()), _REQUIRED)]


def parse_json(text: str, source: str) -> list[ElementSet]:
    try:
        records = json.loads(text, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: {error.msg} (JSON)."
        ) from None
    except RecursionError:
        raise InputError(f"{source}, line 1: nested too deeply to be OMM JSON.") from None
    sets = []
    for count, record in enumerate(records if isinstance(records, list) else [records], 1):
        place = f"{source}, record {count}"
        if not isinstance(record, dict):
            raise InputError(f"{place}: not an object with OMM keys.")
        cells = {key.upper(): str(value).strip() for key, value in record.items() if value not in (None, "")}
        sets.append(_element_set(Row(place, cells)))
    return sets


def parse_kvn(text: str, source: str) -> list[ElementSet]:
    messages: list[tuple[int, dict[str, str]]] = []
    for count, line in enumerate(text.split("\n"), 1):
        key, equals, value = (part.strip() for part in line.partition("="))
        key = key.upper()
        if not key or key.startswith(("COMMENT", "#")):
            continue
        if not equals:
            raise InputError(f"{source}, line {count}: expected KEY = value, found {line.strip()[:40]!r}.")
        if not messages or key == "CCSDS_OMM_VERS" or key in messages[-1][1]:
            messages.append((count, {}))
        if key in _ELEMENTS:
            value = value.partition("[")[0].strip()  # Units may follow a number.
        if key in _KEYS and value:
            messages[-1][1][key] = value
    return [_element_set(Row(f"{source}, message at line {line}", cells)) for line, cells in messages]


def parse_xml(text: str, source: str) -> list[ElementSet]:
    parser = expat.ParserCreate(namespace_separator=" ")
    messages: list[tuple[int, dict[str, str]]] = []
    pieces: list[str] = []

    def start(tag: str, _attributes: object) -> None:
        pieces.clear()
        if tag.rpartition(" ")[2] == "segment":
            messages.append((parser.CurrentLineNumber, {}))

    def end(tag: str) -> None:
        key, value = tag.rpartition(" ")[2], "".join(pieces).strip()
        if messages and key in _KEYS and value:
            messages[-1][1][key] = value

    def refuse_doctype(*_: object) -> None:
        raise InputError(f"{source}, line {parser.CurrentLineNumber}: OMM XML has no DOCTYPE.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = pieces.append, refuse_doctype
    try:
        # The XML declaration must come first; blank lines before it move behind it to keep the line numbers.
        parser.Parse(re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", text), True)
    except expat.ExpatError as error:
        raise InputError(f"{source}, line {error.lineno}: {expat.ErrorString(error.code)} (XML).") from None
    return [_element_set(Row(f"{source}, message at line {line}", cells)) for line, cells in messages]


def _element_set(row: Row) -> ElementSet:
    for key, allowed in _ASSUMED.items():
        if row.cells.get(key, allowed[0]).upper() not in allowed:
            raise InputError(f"{row.place}: {key} is {row.cells[key]!r}, and SGP4 needs {allowed[0]}.")
    if missing := [key for key in _REQUIRED if key not in row.cells]:
        raise InputError(f"{row.place}: no value for {', '.join(missing)}.")
    if not (digits := re.fullmatch(r"\+?(\d{1,9})(?:[.,]0)?", row.cells["NORAD_CAT_ID"])):
        raise InputError(
            f"{row.place}: NORAD_CAT_ID is {row.cells['NORAD_CAT_ID']!r}, not up to nine digits."
        )
    try:
        epoch = parse_time(row.cells["EPOCH"])
    except ValueError as error:
        raise InputError(f"{row.place}: EPOCH {error}.") from None
    number = int(digits[1])
    name = row.cells.get("OBJECT_NAME", str(number))
    return ElementSet(number, name, epoch, *map(row.number, _ELEMENTS)).checked(row.place)
