"""The `elements` stage, and the way every other space stage gets its satellites."""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

from radioloom.errors import InputError
from radioloom.orbits.element_set import ElementSet
from radioloom.orbits.elements import parse_elements, read_elements_text
from radioloom.orbits.fleet import Fleet, Sgp4Fleet
from radioloom.orbits.kepler import KeplerFleet
from radioloom.orbits.settings import KeplerianOrbit, Scenario, Source
from radioloom.pipeline.outputs import staged_folder, write_json

MANIFEST = "radioloom_elements.json"
CELESTRAK_CREDIT = "Element sets: US Space Force GP data, through CelesTrak"

Member = TypeVar("Member", ElementSet, KeplerianOrbit)


def _fetch(source: Source) -> tuple[str, str]:
    """The text of a file or a download, and what to call it in messages."""
    if source.file:
        return read_elements_text(source.file), str(source.file)
    from radioloom.orbits.celestrak import download

    return download(source.celestrak or (), source.url), "CelesTrak's reply"


def _credit(source: Source) -> str:
    if source.celestrak:
        return CELESTRAK_CREDIT
    return (
        f"Element sets: {source.file.name}" if source.file else "Orbits: Keplerian elements in the parameters"
    )


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError):
        raise InputError(f"{folder} is not a folder that `radioloom elements` wrote.") from None


def _is_ours(folder: Path) -> bool:
    if not (folder / MANIFEST).exists():
        return False
    own = {MANIFEST, *(entry["file"] for entry in _manifest(folder).values())}
    return all(path.name in own for path in folder.iterdir())


def gather_elements(scenario: Scenario, output: Path) -> dict[str, int]:
    """Copy or download a scenario's element sets into a folder. Returns how many each role has."""
    _require_emitters(scenario)
    manifest, counts = {}, {}
    with staged_folder(output, "element sets from radioloom", _is_ours) as work:
        for role, source in scenario.sources().items():
            if source.orbits:
                continue
            text, label = _fetch(source)
            counts[role] = len(parse_elements(text, label))
            name = role + (source.file.suffix if source.file else ".csv")
            (work / name).write_text(text, encoding="utf-8")
            manifest[role] = {"file": name, "attribution": _credit(source)}
        write_json(work / MANIFEST, manifest)
    return counts


def _require_emitters(scenario: Scenario) -> None:
    if scenario.emitters is None:
        raise InputError("No satellites: name a file of elements, or a --scenario that has `emitters`.")


def with_sources(scenario: Scenario, emitters: str | None, observers: str | None = None) -> Scenario:
    """The scenario with other places to read from. Its selections still apply.

    Each is a file, a `celestrak:` query, or a folder from `gather_elements`, which serves both roles.
    """
    sources = scenario.sources()

    def redirect(role: str, place: str | Path, credit: str | None = None) -> None:
        old = sources[role].model_dump(exclude={"file", "celestrak", "orbits"}) if role in sources else {}
        new = Source.model_validate(place).model_dump(include={"file", "celestrak"})
        sources[role] = Source.model_validate(old | new | {"attribution": old.get("attribution") or credit})

    for role, place in (("emitters", emitters), ("observers", observers)):
        if place and Path(place).is_dir():
            saved = _manifest(Path(place))
            wanted = [name for name, source in sources.items() if not source.orbits]
            if role == "emitters" and (missing := [name for name in wanted if name not in saved]):
                raise InputError(f"{place} has no {missing[0]}. Run `radioloom elements` for this scenario.")
            if role == "observers":
                if not saved:
                    raise InputError(f"{place} holds no element sets.")
                saved = {role: saved.get(role) or saved["emitters"]}
            for name, entry in saved.items():
                redirect(name, Path(place) / entry["file"], entry["attribution"])
        elif place:
            redirect(role, place)
    return scenario.model_copy(update=sources)


@dataclass(frozen=True)
class Catalogue:
    """The selected satellites of one source, before a run's times are known."""

    sets: Sequence[ElementSet]
    orbits: Sequence[KeplerianOrbit]
    sha256: str | None
    attribution: str

    @classmethod
    def load(cls, source: Source) -> "Catalogue":
        credit = source.attribution or _credit(source)
        if source.orbits:
            numbered = [
                orbit.model_copy(update={"number": place}) if orbit.number is None else orbit
                for place, orbit in enumerate(source.orbits, 1)
            ]
            [(number, uses)] = Counter(orbit.number for orbit in numbered).most_common(1)
            if uses > 1:
                raise InputError(f"Two orbits have the number {number}.")
            return cls((), _select(numbered, source, "The list of orbits"), None, credit)
        text, label = _fetch(source)
        sets = _select(parse_elements(text, label), source, label)
        return cls(sets, (), hashlib.sha256(text.encode()).hexdigest(), credit)

    def newest_epoch(self) -> datetime:
        """Real catalogues hold a few sets dated days ahead, which would make all the others stale."""
        members: list[ElementSet | KeplerianOrbit] = [*self.sets, *self.orbits]
        newest = {one.number: one.epoch for one in sorted(members, key=lambda one: one.epoch)}
        epochs = sorted(newest.values())
        return max(epoch for epoch in epochs if epoch <= epochs[len(epochs) // 2] + timedelta(days=1))

    def fleet(self, start: datetime, stop: datetime, max_age_days: float) -> Fleet:
        """The satellites for a run. Those that miss part of it are reported on standard error."""
        if self.orbits:
            return KeplerFleet.from_orbits(self.orbits)
        fleet = Sgp4Fleet.for_run(self.sets, start, stop, max_age_days)
        names = dict(zip(fleet.numbers, fleet.names, strict=True))
        for number, since, until in fleet.outages():
            if until == datetime.max:
                what = f"decays, and stays gone from {since:%Y-%m-%d %H:%M}"
            else:
                what = f"has no orbit from {since:%Y-%m-%d %H:%M} until {until:%Y-%m-%d %H:%M}"
            print(f"{names[number]} ({number}) {what} UTC.", file=sys.stderr)
        return fleet


def load_fleets(
    scenario: Scenario, duration_s: float
) -> tuple[datetime, dict[str, Fleet], dict[str, Catalogue]]:
    """When a run starts, and the satellites of each role that the scenario has a source for."""
    _require_emitters(scenario)
    catalogues = {role: Catalogue.load(source) for role, source in scenario.sources().items()}
    start = scenario.start or catalogues["emitters"].newest_epoch()
    stop = start + timedelta(seconds=duration_s)
    fleets = {role: one.fleet(start, stop, scenario.max_age_days) for role, one in catalogues.items()}
    return start, fleets, catalogues


def _select(members: list[Member], source: Source, label: str) -> list[Member]:
    if source.select:
        order: dict[int | None, int] = {number: place for place, number in enumerate(source.select)}
        found = {one.number for one in members}
        if missing := [str(number) for number in order if number not in found]:
            raise InputError(
                f"{label} has no satellite {', '.join(missing[:10])}. Select by catalogue number; "
                "TLE downloads leave out six-digit numbers, and OMM files have them."
            )
        members = sorted((one for one in members if one.number in order), key=lambda one: order[one.number])
    if prefix := source.name_prefix:
        members = [one for one in members if (one.name or "").casefold().startswith(prefix.casefold())]
        if not members:
            raise InputError(f"{label} has no satellite whose name starts with {prefix!r}.")
    return members
