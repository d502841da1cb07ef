"""Reads element sets in any format, which the contents tell and the file's name does not."""

import re
from pathlib import Path

from radioloom.errors import InputError
from radioloom.orbits import omm, tle
from radioloom.orbits.element_set import ElementSet
from radioloom.tables import read_text

MAX_FILE_BYTES = 1 << 30

_TLE_LINE = re.compile(r"^[^\S\n]*[12][^\S\n]+\w{1,9}[^\S\n][^,;\n]*\d\.\d{4}", re.MULTILINE)
_KVN_LINE = re.compile(r"^[ \t]*(CCSDS_OMM_VERS|EPOCH)[ \t]*=", re.MULTILINE | re.IGNORECASE)


def read_elements_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 GiB. Cut it down to the satellites and dates that you need.")
    return read_text(path)


def read_elements(path: Path) -> list[ElementSet]:
    return parse_elements(read_elements_text(path), str(path))


def parse_elements(text: str, source: str) -> list[ElementSet]:
    """All sets in a TLE or OMM text, in order. `source` names it in messages."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    opening = text.lstrip()[:200].lower()
    if opening.startswith(("<!doctype html", "<html")):
        raise InputError(f"{source}, line 1: this is a web page, not element sets. The download failed.")
    if opening.startswith("<"):
        sets = omm.parse_xml(text, source)
    elif _TLE_LINE.search(text):
        sets = tle.parse_tle(text, source)
    elif opening.startswith(("[", "{")):
        sets = omm.parse_json(text, source)
    elif _KVN_LINE.search(text):
        sets = omm.parse_kvn(text, source)
    elif re.search("epoch|norad|mean.?motion", text, re.IGNORECASE):
        sets = omm.parse_csv(text, source)
    elif opening:
        first_line = text.lstrip().partition("\n")[0][:80]
        raise InputError(f"{source}, line 1: {first_line!r} does not begin a TLE or OMM file.")
    else:
        sets = []
    if not sets:
        raise InputError(f"{source} holds no element sets.")
    return sets
