"""Adds a city to params.yaml, keeping its comments and layout."""

import io
import re
import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from radioloom.errors import InputError
from radioloom.pipeline.outputs import staged_file
from radioloom.pipeline.params import load_params
from radioloom.scenes.gazetteer import find_place
from radioloom.scenes.settings import city_key
from radioloom.tables import read_text


def add_city(path: Path, name: str, given: Mapping[str, Any], key: str | None = None) -> str:
    """Append an entry to `cities`, and say what was added. `name` is looked up if `given` has no place."""
    key = key or city_key(name)
    if key in load_params(path).cities:
        raise InputError(
            f"{path} already has the city {key}. Edit that entry, or choose another key with --as."
        )
    given, found = dict(given), ""
    if not given.keys() & {"source", "center", "bbox"}:
        place = find_place(name)
        given["center"] = place.center
        found = f" ({place.name}, {place.country}, at {place.center[0]},{place.center[1]})"
    if "." in key:
        raise InputError(f"The key {key!r} has a dot. Use only letters, digits, _ and -.")
    city = load_params(path, flags={f"cities.{key}": given}).cities[key]
    for file in city.input_files():
        if not file.is_file():
            raise InputError(f"{file} is not a file. Give its path from the working directory.")

    text = _with_city(read_text(path), key, city.model_dump(mode="json", exclude_unset=True))
    with staged_file(path.resolve()) as work:
        work.write_text(text, encoding="utf-8")
        load_params(work)
        shutil.copymode(path, work)
    return f"Added {key}{found} to {path}. Run `dvc repro` to build it."


def _with_city(text: str, key: str, values: Mapping[str, Any]) -> str:
    """Insert lines after the last city. Dumping the whole file would indent it anew, and move comments."""
    tree = YAML().load(text) or CommentedMap()
    cities = tree.get("cities")
    if tree.fa.flow_style() or cities == {} or (cities and cities.fa.flow_style()):
        tree["cities"] = CommentedMap() if cities is None else cities
        tree["cities"].fa.set_block_style()
        tree["cities"][key] = _entry(values)
        return _dump(tree)
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n") if text]
    if "cities" not in tree:
        return "".join(lines) + _dump({"cities": {key: _entry(values)}})
    start = tree.lc.key("cities")[0]
    end = min((line for name in tree if (line := tree.lc.key(name)[0]) > start), default=len(lines))
    while not lines[end - 1].strip() or lines[end - 1].startswith("#"):
        end -= 1
    step = cities.lc.key(next(iter(cities)))[1] if cities else 2
    if cities is None:
        lines[start] = re.sub(r":\s*(null|~)", ":", lines[start], count=1)
    lines.insert(end, textwrap.indent(_dump({key: _entry(values)}, step), " " * step))
    return "".join(lines)


def _dump(tree: Mapping[str, Any], indent: int = 2) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.indent(mapping=indent)
    yaml.width = 4096
    yaml.dump(tree, out)
    return out.getvalue()


def _entry(values: Mapping[str, Any]) -> CommentedMap:
    """With a centre or a box on one line."""
    entry = CommentedMap(values)
    for key, value in values.items():
        if isinstance(value, list | dict):
            entry[key] = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
            entry[key].fa.set_flow_style()
    return entry
