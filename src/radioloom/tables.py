"""CSV tables as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from radioloom.errors import InputError

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20


def read_text(path: Path) -> str:
    """The contents of a user's UTF-8 text file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


@dataclass(frozen=True)
class Row:
    """One row's trimmed cells by column name. Empty cells are left out."""

    place: str
    """The file and line, for messages."""
    cells: Mapping[str, str]

    def number(self, column: str) -> float:
        """A finite number, written with a decimal point or a decimal comma."""
        if column not in self.cells:
            raise InputError(f"{self.place}: {column} is empty.")
        text = self.cells[column]
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.place}: {column} is {text!r}, which is not a number.")
        return value


def parse_table(
    text: str, source: str, columns: Mapping[str, Collection[str]], required: Collection[str]
) -> list[Row]:
    """The rows under the first line that names all `required` columns.

    `columns` maps each wanted column to its other spellings. Case, spaces and punctuation in a header do
    not matter. Title rows, empty rows and other columns are skipped.
    """
    names = {plain_name(spelling): name for name, others in columns.items() for spelling in (name, *others)}
    lines = io.StringIO(text, newline=None).readlines()
    fewest_missing = list(required)
    for start, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        for separator in _SEPARATORS:
            header = [names.get(plain_name(cell)) for cell in line.split(separator)]
            missing = [name for name in required if name not in header]
            if not missing:
                return _rows(lines, start, separator, names, source)
            fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(f"{source}: no header row has the column(s) {', '.join(fewest_missing)}.")


def plain_name(heading: str) -> str:
    """A key or column name without its case and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _rows(lines: list[str], start: int, separator: str, names: Mapping[str, str], source: str) -> list[Row]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = [names.get(plain_name(cell)) for cell in next(reader)]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{source}, line {start + 1}: two columns both mean {twice[0]}. Remove one.")
        for record in reader:
            place = f"{source}, line {start + reader.line_num}"
            cells = [cell.strip() for cell in record]
            if any(cells[len(header) :]):
                raise InputError(f"{place}: {len(cells)} cells under a header of {len(header)}.")
            if any(cells):
                named = zip(header, cells, strict=False)
                rows.append(Row(place, {name: cell for name, cell in named if name and cell}))
    except csv.Error as error:
        raise InputError(f"{source}, line {start + reader.line_num}: {error}.") from None
    return rows
