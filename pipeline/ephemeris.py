"""The `ephemeris` command: one STK .e file per satellite."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from radioloom.errors import InputError
from radioloom.orbits.earth import States, fixed_from_teme, icrf_from_teme
from radioloom.orbits.fleet import Fleet, batches
from radioloom.orbits.settings import Scenario, SpectrumSettings
from radioloom.orbits.stk import OPENING, ephemeris_text
from radioloom.orbits.times import after
from radioloom.pipeline.elements import load_fleets
from radioloom.pipeline.links import both_ends, run_seconds
from radioloom.pipeline.outputs import staged_folder

_STK_FRAMES = {"icrf": "ICRF", "fixed": "Fixed", "teme": "TEMEOfDate"}
_MAX_POINTS = 1e8
_SHORTEST_STEP_S = 0.001


def _is_ours(names: set[str], folder: Path) -> bool:
    """Other satellites' files would be lost with the folder, or be stale beside the new ones."""

    def written_here(path: Path) -> bool:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(len(OPENING)) == OPENING

    return all(path.name in names and path.is_file() and written_here(path) for path in folder.iterdir())


def export_ephemerides(
    scenario: Scenario,
    settings: SpectrumSettings,
    output: Path,
    *,
    hours: float,
    frame: Literal["icrf", "fixed", "teme"],
    observers: bool,
    seed: int,
) -> int:
    """Write NUMBER.e for each emitter, or each observer, up to its decay. Returns how many were written."""
    seconds = run_seconds(hours, scenario.step_s)
    if hours * 3600 - seconds[-1] >= _SHORTEST_STEP_S:
        seconds = np.append(seconds, hours * 3600)
    if seconds.size < 2:
        raise InputError("An ephemeris needs two points: raise --hours.")
    if observers:
        start, _, fleet = both_ends(scenario, settings, None, seconds[-1], seed)
        assert isinstance(fleet, Fleet)
    else:
        start, fleets, _ = load_fleets(scenario.model_copy(update={"observers": None}), seconds[-1])
        fleet = fleets["emitters"]
    if len(fleet) * seconds.size > _MAX_POINTS:
        raise InputError(
            f"{len(fleet)} satellites x {seconds.size} points is more than {_MAX_POINTS:.0e} points."
        )
    times, written = after(start, seconds), 0
    names = {f"{number}.e" for number in fleet.numbers}
    kind = "radioloom's ephemerides of these satellites"
    with staged_folder(output, kind, partial(_is_ours, names)) as work:
        for some in batches(len(fleet), times.size):
            part = fleet.part(some)
            states = part.teme(times)
            if frame != "teme":
                states = (icrf_from_teme if frame == "icrf" else fixed_from_teme)(states, times)
            for column, (number, name) in enumerate(zip(part.numbers, part.names, strict=True)):
                if (flying := np.isfinite(states.position_km[:, column, 0])).sum() > 1:
                    own = States(*(vectors[flying, column] for vectors in states))
                    text = ephemeris_text(name, start, seconds[flying], own, _STK_FRAMES[frame])
                    (work / f"{number}.e").write_text(text, encoding="utf-8")
                    written += 1
    return written
