"""The evaluate stage: a run's scores beside the mean map's, and a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from radioloom.errors import InputError
from radioloom.models.evaluation import Scoreboard, default_device, predict_each
from radioloom.models.loader import open_task
from radioloom.models.memory import reuse_freed_memory
from radioloom.models.predictors import Flow, Predictor
from radioloom.models.runs import Description, load_run
from radioloom.models.task import labels_of
from radioloom.pipeline.outputs import staged_file, write_json
from radioloom.pipeline.params import Params
from radioloom.pipeline.splits import (
    Stores,
    fingerprint,
    make_splits,
    open_stores,
    read_splits,
    require_own_json,
)

_PICTURE_ROWS = {"beam_maps": 4, "spectrum": 2}


def evaluate(
    run_folder: Path,
    paths: Sequence[Path],
    output: Path,
    params: Params,
    *,
    split: Literal["test", "all"] = "test",
    splits_file: Path | None = None,
    picture: Path | None = None,
    sampling_steps: int | None = None,
) -> dict[str, Any]:
    """Score a run on these stores or, given none, the workspace's. Returns what it writes to `output`."""
    require_own_json(output, "mean_map", "a run's metrics")
    if picture and picture.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"The picture {picture} must end in .png, .pdf or .svg.")
    run = load_run(run_folder)
    description = run.description
    if sampling_steps:
        if not isinstance(run.learner, Flow):
            raise InputError(f"{run_folder} holds {description.model}, which has no sampling steps.")
        run.learner.steps = sampling_steps
    stores = open_stores(paths, params, description.task.data)
    task = open_task(description.task, stores)
    task.require_layout(description.layout, f"the run {run_folder}")

    if split == "all":
        keys = task.keys({name: labels_of(store) for name, store in stores.items()})
    else:
        keys = task.keys(_test_labels(description, stores, params, splits_file))
    if not keys:
        raise InputError(f"The {split} split of {', '.join(stores)} has no samples.")
    seen = task.within(keys, description.trained_on)
    if seen and split == "test":
        raise InputError(
            f"{len(seen)} of {len(keys)} test samples overlap what {run_folder} trained on, such as "
            f"{seen[0].label} of the store {seen[0].store}. Use the stores and splits of the training, or "
            "--split all to score them as not held out."
        )

    reuse_freed_memory()
    device = default_device()
    predictors: dict[str, Predictor] = {
        description.model: run.learner.to(device),
        "mean_map": run.mean_map.to(device),
    }
    rows = _PICTURE_ROWS[description.task.data]
    # Evenly spaced, never chosen by their scores.
    shown = {keys[(2 * row + 1) * len(keys) // (2 * rows)] for row in range(rows)}
    board, outcomes = Scoreboard(description.scales), []
    for outcome in predict_each(predictors, task, keys, description.scales, description.seed, device):
        board.add(outcome)
        if outcome.key in shown:
            outcomes.append(outcome)

    metrics: dict[str, Any] = board.result(description.model)
    metrics |= {
        "mean_map": board.result("mean_map"),
        "share_in_window": board.share_in_window,
        "samples": len(keys),
        "samples_trained_on": len(seen),
        "held_out": not seen,
    }
    if picture:
        from radioloom.models.pictures import draw_predictions

        with staged_file(picture) as work:
            draw_predictions(work, outcomes, description.model, description.scales["target"], task.view())
    write_json(output, metrics)
    return metrics


def _test_labels(
    description: Description, stores: Stores, params: Params, splits_file: Path | None
) -> Mapping[str, Sequence[str]]:
    """A store that the run knows keeps the test split that it had in training. Others are split afresh."""
    kind = description.task.data
    if splits_file:
        return read_splits(splits_file, stores, kind).labels("test")
    recorded = description.provenance["test_splits"]
    labels = {
        name: recorded[key] for name, store in stores.items() if (key := fingerprint(store)) in recorded
    }
    if len(labels) == len(stores):
        return labels
    try:
        return make_splits(stores, kind, params.splits, params.seed).labels("test") | labels
    except InputError as error:
        raise InputError(f"{error}\nTo score whole stores, pass --split all.") from None
