"""The commands for satellites: elements, spectrum, access, link, design and ephemeris."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from radioloom.pipeline.cli.options import Assignments, Output, ParamsFile, Scheduler, WorkerCount

if TYPE_CHECKING:
    from radioloom.orbits.settings import Scenario
    from radioloom.pipeline.params import Params

commands = typer.Typer()

_DEFAULT = "default"
_SOURCE_HELP = (
    "A TLE or OMM file, celestrak:GROUP, celestrak:NUMBER,..., or a folder from `radioloom elements`."
)

Emitters = Annotated[str | None, typer.Argument(help=f"{_SOURCE_HELP} By default the scenario's emitters.")]
ScenarioName = Annotated[
    str | None,
    typer.Option(
        "--scenario", help="An entry of `scenarios`. Without it, --set scenarios.default.KEY=VALUE applies."
    ),
]
Start = Annotated[
    str | None, typer.Option(metavar="TIME", help="UTC. By default the newest epoch in the file.")
]
MaxAge = Annotated[float | None, typer.Option(help="Refuse elements further than this from the run (30).")]
Selection = Annotated[str | None, typer.Option(metavar="NUMBER,...", help="Only these catalogue numbers.")]


def _load(
    params: Path | None,
    assignments: list[str] | None,
    name: str | None,
    sources: tuple[str | None, str | None] = (None, None),
    selections: tuple[str | None, str | None] = (None, None),
    **flags: Any,
) -> "tuple[Params, Scenario]":
    """The parameters, and the scenario as the command's arguments and flags change it."""
    from pydantic import ValidationError

    from radioloom.errors import InputError
    from radioloom.orbits.settings import Scenario, Source
    from radioloom.pipeline.params import describe_invalid, entry, load_params

    if name:
        entry(load_params(params, assignments or ()).scenarios, name, "scenarios")
    dotted = {f"scenarios.{name or _DEFAULT}.{key.replace('__', '.')}": value for key, value in flags.items()}
    loaded = load_params(params, assignments or (), dotted)
    from radioloom.pipeline.elements import with_sources

    try:
        scenario = with_sources(loaded.scenarios.get(name or _DEFAULT, Scenario()), *sources)
        for role, numbers in zip(("emitters", "observers"), selections, strict=True):
            if numbers:
                if role not in scenario.sources():
                    raise InputError(
                        f"There are no {role} to select {numbers} from: name a file of elements."
                    )
                keys = scenario.sources()[role].model_dump() | {"select": numbers.replace(",", " ").split()}
                scenario = scenario.model_copy(update={role: Source.model_validate(keys)})
    except ValidationError as error:
        raise InputError(describe_invalid(error)) from None
    return loaded, scenario


@commands.command()
def elements(
    output: Output,
    emitters: Emitters = None,
    scenario: ScenarioName = None,
    params: ParamsFile = None,
    assignments: Assignments = None,
) -> None:
    """Download or copy element sets into a folder, so that a run can be repeated.

    Example: radioloom elements celestrak:geo -o elements/geo
    """
    _, chosen = _load(params, assignments, scenario, (emitters, None))
    from radioloom.pipeline.elements import gather_elements

    counts = [f"{count} element sets of {role}" for role, count in gather_elements(chosen, output).items()]
    typer.echo(f"{output}: {', '.join(counts) or 'no element sets, as all orbits are in the parameters'}.")


@commands.command()
def spectrum(
    output: Output,
    emitters: Emitters = None,
    start: Start = None,
    frames: Annotated[int | None, typer.Option(help="How many frames (60).")] = None,
    observers: Annotated[
        str | None, typer.Option(metavar="FILE", help="A real constellation's elements.")
    ] = None,
    select: Selection = None,
    max_age_days: MaxAge = None,
    scenario: ScenarioName = None,
    params: ParamsFile = None,
    assignments: Assignments = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Compute global maps of the power that satellites radiate, and what observers measure of it.

    Example: radioloom spectrum samples/paper_targets.csv -o spectrum.zarr --frames 30
    """
    flags = {"start": start, "frames": frames, "max_age_days": max_age_days}
    loaded, chosen = _load(params, assignments, scenario, (emitters, observers), (select, None), **flags)
    from radioloom.pipeline.spectrum import build_spectrum
    from radioloom.pipeline.workers import Workers

    pool = Workers(workers, scheduler)
    summary = build_spectrum(
        chosen, loaded.spectrum, output, seed=loaded.seed, workers=pool, name=scenario or _DEFAULT
    )
    typer.echo(f"{output}: {summary}.")
