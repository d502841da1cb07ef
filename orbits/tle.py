"""Two- and three-line element sets. sgp4's own parser accepts damaged lines, so each column is checked."""

import re
from datetime import datetime, timedelta

from radioloom.errors import InputError
from radioloom.orbits.element_set import ElementSet

_ALPHA5_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"
_NUMBER = re.compile(r" *\d+|[A-HJ-NP-Z]\d{4}", re.ASCII)
_ANGLE = r"( {0,2}\d{1,3}\.\d{4})"
_LAYOUTS = {
    "1": re.compile(
        r"1 (.{5}). .{8} ([ \d]\d)( {0,2}\d{1,3}\.\d{8}) .{10} .{8} ([ +-])( *\d+)([ +-]\d|-\d\d) (.) .{4}",
        re.ASCII,
    ),
    "2": re.compile(
        rf"2 (.{{5}}) {_ANGLE} {_ANGLE} ([ \d]{{6}}\d) {_ANGLE} {_ANGLE} ([ \d]\d\.\d{{8}}).{{5}}", re.ASCII
    ),
}
_DIGIT_VALUES = bytes(
    int(chr(code)) if chr(code) in "0123456789" else chr(code) == "-" for code in range(256)
)


def parse_tle(text: str, source: str) -> list[ElementSet]:
    """Read 2LE and 3LE, with plain, blank-padded or Alpha-5 numbers, and with or without checksums."""
    sets: list[ElementSet] = []
    name: tuple[str, str] | None = None
    first: tuple[str, str] | None = None
    for count, raw in enumerate(text.replace("\N{NO-BREAK SPACE}", " ").split("\n"), 1):
        line, place = raw.strip(), f"{source}, line {count}"
        if not line or line.startswith("#"):
            continue
        kind = line[0] if line[0] in "12" and line[1:2].isspace() and len(line) > 24 else "name"
        if first and kind != "2":
            raise InputError(f"{first[1]}: this line 1 has no line 2 after it.")
        if kind == "1":
            first = line, place
        elif kind == "2":
            if not first:
                raise InputError(f"{place}: this line 2 has no line 1 before it.")
            sets.append(_element_set(name[0] if name else "", first, (line, place)))
            name = first = None
        elif name and sets:
            break
        else:
            name = line.removeprefix("0 ").strip(), place
    if unfinished := first or name:
        raise InputError(f"{unfinished[1]}: no complete element set follows {unfinished[0][:24]!r}.")
    return sets


def _columns(line: str, place: str) -> tuple[str, ...]:
    if len(line) < 68 or line[69:70].strip():
        raise InputError(
            f"{place}: {len(line)} characters, where an element line has 69. "
            "Spaces were lost or added, or the line was cut short."
        )
    if not _NUMBER.fullmatch(line[2:7]):
        raise InputError(f"{place}: {line[2:7]!r} is not a catalogue number, in digits or in Alpha-5.")
    if not (match := _LAYOUTS[line[0]].fullmatch(line[:68])):
        raise InputError(f"{place}: the fields are not in the columns of a TLE line {line[0]}.")
    checksum = sum(line[:68].encode().translate(_DIGIT_VALUES)) % 10
    if line[68:69].strip() not in ("", str(checksum)):
        raise InputError(f"{place}: the checksum is {line[68]}, but the line adds up to {checksum}.")
    return match.groups()


def _catalogue_number(text: str) -> int:
    return (_ALPHA5_LETTERS.index(text[0]) + 10) * 10_000 + int(text[1:]) if text[0].isalpha() else int(text)


def _element_set(name: str, first: tuple[str, str], second: tuple[str, str]) -> ElementSet:
    number_text, year, day, sign, digits, exponent, ephemeris_type = _columns(*first)
    other_text, inclination, raan, eccentricity, perigee, anomaly, motion = _columns(*second)
    number, other = _catalogue_number(number_text), _catalogue_number(other_text)
    if other != number:
        raise InputError(f"{second[1]}: this line is for satellite {other}, and its line 1 for {number}.")
    if ephemeris_type == "4":
        raise InputError(f"{first[1]}: these are SGP4-XP elements (type 4), which SGP4 would misplace.")
    if float(day) >= 367:
        raise InputError(f"{first[1]}: the epoch is on day {day} of the year.")
    new_year = datetime(int(year) + (1900 if int(year) >= 57 else 2000), 1, 1)
    return ElementSet(
        number,
        name or str(number),
        # Eight decimals of a day are a whole number of microseconds.
        new_year + timedelta(days=-1, microseconds=int(day.replace(".", "")) * 864),
        float(motion),
        float("." + eccentricity.replace(" ", "0")),
        float(inclination),
        float(raan),
        float(perigee),
        float(anomaly),
        float(f"{sign}.{digits.replace(' ', '0')}e{int(exponent)}"),
    ).checked(second[1])
