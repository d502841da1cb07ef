"""Runs that differ in one thing, each with several seeds: the papers' ablations, and plain repeats."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from radioloom.errors import InputError
from radioloom.models.settings import RunSettings
from radioloom.models.task import Task
from radioloom.pipeline.outputs import require_own_json, write_json
from radioloom.pipeline.params import Params
from radioloom.pipeline.splits import Splits
from radioloom.pipeline.train import job_hash, prepare, train_on

Kind = Literal["seeds", "loss", "steps"]
Summary = dict[str, dict[str, float | None]]

_STEPS = (1, 4, 50, 100)
_USES_THE_LOSS_TERMS = ("transunet", "unet", "radiounet", "radiownet", "deepae")


def trained(task: Task, splits: Splits, folder: Path, name: str, settings: RunSettings, seed: int) -> Path:
    """A run in `folder`. One that is already there, from the same stores, settings and code, is kept."""
    run = folder / f"{name}-seed{seed}-{job_hash(task, splits, settings, seed)[:8]}"
    if not run.exists():
        train_on(task, splits, run, settings, seed)
    return run


def summarise(results: Sequence[Mapping[str, Any]]) -> Summary:
    """Each score's mean over the seeds, and half its 95% confidence interval."""
    from radioloom.models.metrics import mean_and_interval

    scores = [name for name, value in results[0].items() if isinstance(value, float)]
    pairs = {name: mean_and_interval([result[name] for result in results]) for name in scores}
    return {name: {"mean": mean, "ci95": half} for name, (mean, half) in pairs.items()}


def _variants(kind: Kind, settings: RunSettings) -> dict[str, dict[str, Any]]:
    if kind == "steps":
        if settings.model != "srflow":
            raise InputError(f"The steps study is of srflow, not {settings.model}.")
        return {"injection": {"injection": True}, "no_injection": {"injection": False}}
    if kind == "loss":
        if settings.model not in _USES_THE_LOSS_TERMS:
            raise InputError(f"The loss study is of {', '.join(_USES_THE_LOSS_TERMS)}, not {settings.model}.")
        if not (settings.laplacian_weight and settings.edge_weight):
            raise InputError("The loss study needs a laplacian_weight and an edge_weight above 0.")
        return {
            "l2": {"laplacian_weight": 0.0, "edge_weight": 0.0},
            "l2_laplacian": {"edge_weight": 0.0},
            "l2_edge": {"laplacian_weight": 0.0},
            "l2_laplacian_edge": {},
        }
    return {settings.model: {}}


def study(
    kind: Kind,
    paths: Sequence[Path],
    folder: Path,
    params: Params,
    settings: RunSettings,
    *,
    seeds: int = 3,
    splits_file: Path | None = None,
    report: Callable[[Path], None] = lambda run: None,
) -> dict[str, Summary]:
    """Train and score each variant on one split, and write `folder`/study.json. `report` gets each run."""
    variants, output = _variants(kind, settings), folder / "study.json"
    require_own_json(output, "variants", "a study's results")
    task, splits = prepare(paths, params, settings, splits_file)
    from radioloom.models.runs import load_run
    from radioloom.pipeline.evaluate import score

    keys, results = task.keys(splits.labels("test")), dict[str, list[dict[str, Any]]]()
    for name, changes in variants.items():
        for seed in range(params.seed, params.seed + seeds):
            report(run := trained(task, splits, folder, name, settings.model_copy(update=changes), seed))
            for steps in _STEPS if kind == "steps" else (None,):
                board, _ = score(load_run(run, steps), task, keys, baselines=False)
                label = f"{name}, {steps} steps" if steps else name
                results.setdefault(label, []).append(board.result(settings.model))
    summaries = {label: summarise(own) for label, own in results.items()}
    write_json(output, {"study": kind, "seeds": seeds, "samples": len(keys), "variants": summaries})
    return summaries
