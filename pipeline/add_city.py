"""Adds a city to params.yaml, keeping its comments and layout."""

import io
import shutil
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

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = read_text(path)
    tree, head = yaml.load(text), ""
    if tree is None:
        tree, head = CommentedMap(), text.rstrip("\n") + "\n" if text else ""
    if tree.get("cities") is None:
        tree["cities"] = CommentedMap()
    _append(tree["cities"], key, _entry(city.model_dump(mode="json", exclude_unset=True)))
    out = io.StringIO()
    yaml.dump(tree, out)
    with staged_file(path.resolve()) as work:
        work.write_text(head + out.getvalue(), encoding="utf-8")
        shutil.copymode(path, work)
    return f"Added {key}{found} to {path}. Run `dvc repro` to build it."


def _entry(values: Mapping[str, Any]) -> CommentedMap:
    """With a centre or a box on one line."""
    entry = CommentedMap(values)
    for key, value in values.items():
        if isinstance(value, list | dict):
            entry[key] = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
            entry[key].fa.set_flow_style()
    return entry


def _append(cities: CommentedMap, key: str, entry: CommentedMap) -> None:
    """ruamel.yaml ties the lines that lead into the next section to the last value before them. Move them on."""
    holder = cities
    while holder:
        last = next(reversed(holder))
        notes = holder.ca.items.get(last)
        if notes and notes[2]:
            own, _, following = notes[2].value.partition("\n")
            if following:
                moved = type(notes[2])("\n" + following, notes[2].start_mark)
                entry.ca.items[next(reversed(entry))] = [None, None, moved, None]
                notes[2].value = own + "\n"
            break
        if not isinstance(holder[last], CommentedMap):
            break
        holder = holder[last]
    if not cities:
        cities.fa.set_block_style()
    cities[key] = entry
