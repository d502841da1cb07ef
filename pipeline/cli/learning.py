"""split, train and evaluate."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from radioloom.errors import InputError
from radioloom.pipeline.cli.options import Assignments, Output, ParamsFile

commands = typer.Typer()


class Data(StrEnum):
    beam_maps = "beam_maps"
    spectrum = "spectrum"


class Split(StrEnum):
    test = "test"
    all = "all"


Stores = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[STORE]...", help="Without any, those of the parameters' cities or scenarios."),
]
SplitsFile = Annotated[Path | None, typer.Option("--splits", help="A file from `radioloom split`.")]


@commands.command()
def split(
    output: Output,
    stores: Stores = None,
    data: Annotated[Data | None, typer.Option(case_sensitive=False, help="Needed without STORE.")] = None,
    params: ParamsFile = None,
    assignments: Assignments = None,
) -> None:
    """Assign the stores' scenes or frames to training, validation and testing.

    Example: radioloom split helsinki.zarr -o splits.json
    """
    from radioloom.pipeline.params import load_params

    resolved = load_params(params, assignments or ())
    from radioloom.pipeline.splits import PARTS, kind_of, write_splits

    if data:
        splits = write_splits(
            stores or (), output, resolved, "spectrum" if data == "spectrum" else "beam_maps"
        )
    elif stores:
        splits = write_splits(stores, output, resolved, kind_of(stores[0]))
    else:
        raise InputError("Name the stores, or pass --data beam_maps or --data spectrum with --params.")
    counts = ", ".join(f"{sum(map(len, splits.labels(part).values()))} {part}" for part in PARTS)
    typer.echo(f"{output}: {counts} {'scenes' if splits.data == 'beam_maps' else 'frames'}")


@commands.command()
def train(
    output: Output,
    stores: Stores = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="transunet, srflow or unet.")] = None,
    size: Annotated[str | None, typer.Option(metavar="NAME", help="small (the default) or paper.")] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Train this long, not a fixed number of steps.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="An entry of `runs`. Without it, the model's name.")
    ] = None,
    splits: SplitsFile = None,
    params: ParamsFile = None,
    assignments: Assignments = None,
) -> None:
    """Train a model, and write its weights and curves to a folder.

    Example: radioloom train helsinki.zarr -o run --model transunet --set runs.transunet.steps=2000
    """
    from radioloom.pipeline.params import entry, load_params

    model, size = model and model.lower(), size and size.lower()
    name = run or model
    if not name:
        raise InputError("Pass --model transunet, srflow or unet, or --run with an entry of the parameters.")
    flags = {
        f"runs.{name}.{key}": value for key, value in (("model", model), ("size", size), ("minutes", minutes))
    }
    if not model:
        entry(load_params(params, assignments or ()).runs, name, "runs")
    resolved = load_params(params, assignments or (), flags)
    from radioloom.pipeline.splits import kind_of
    from radioloom.pipeline.train import train

    if stores and resolved.runs[name].model == "unet" and not run:
        resolved = load_params(params, assignments or (), flags | {f"runs.{name}.data": kind_of(stores[0])})

    def report(point: dict[str, float]) -> None:
        line = "step {step}: loss {train_loss:.3g}, validation RMSE {val_rmse:.4f} ({val_rmse_db:.2f} dB)"
        typer.echo(line.format_map(point))

    train(stores or (), output, resolved, resolved.runs[name], splits_file=splits, report=report)
    typer.echo(f"Wrote {output}")


@commands.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A folder from `radioloom train`.")],
    output: Output,
    stores: Stores = None,
    split: Annotated[Split, typer.Option(case_sensitive=False, help="The samples to score.")] = Split.test,
    splits: SplitsFile = None,
    picture: Annotated[Path | None, typer.Option(help="Also draw predictions, truth and error.")] = None,
    sampling_steps: Annotated[int | None, typer.Option(min=1, help="For srflow; the run's if unset.")] = None,
    params: ParamsFile = None,
    assignments: Assignments = None,
) -> None:
    """Score a trained model beside the mean map of its training split.

    Example: radioloom evaluate run helsinki.zarr -o metrics.json --picture predictions.png
    """
    from radioloom.pipeline.params import load_params

    resolved = load_params(params, assignments or ())
    from radioloom.pipeline.evaluate import evaluate

    metrics = evaluate(
        run,
        stores or (),
        output,
        resolved,
        split="all" if split == "all" else "test",
        splits_file=splits,
        picture=picture,
        sampling_steps=sampling_steps,
    )
    count, seen = metrics["samples"], metrics["samples_trained_on"]
    typer.echo(
        f"NOT held out: {seen} of {count} samples were trained on." if seen else f"{count} held-out samples."
    )
    typer.echo(f"{'':8}{'model':>10}{'mean map':>10}")
    for key, baseline in metrics["mean_map"].items():
        typer.echo(f"{key:8}{metrics[key]:10.4g}{baseline:10.4g}")
