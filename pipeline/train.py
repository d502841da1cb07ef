"""The train stage: stores in, a run's folder out."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from radioloom.errors import InputError
from radioloom.models.memory import reuse_freed_memory
from radioloom.models.settings import RunSettings
from radioloom.pipeline.outputs import staged_folder
from radioloom.pipeline.params import Params
from radioloom.pipeline.splits import PARTS, fingerprint, make_splits, open_stores, read_splits
from radioloom.seeds import derive_seed


def train(
    paths: Sequence[Path],
    output: Path,
    params: Params,
    settings: RunSettings,
    *,
    splits_file: Path | None = None,
    report: Callable[[dict[str, float]], None] = lambda point: None,
) -> None:
    """Train on these stores or, given none, the workspace's. `report` gets each point of the curves."""
    stores = open_stores(paths, params, settings.data)
    if splits_file:
        splits = read_splits(splits_file, stores, settings.data)
    else:
        splits = make_splits(stores, settings.data, params.splits, params.seed)

    # Only now, so that wrong stores and splits fail without waiting for torch.
    import torch

    from radioloom.models import loader, predictors, runs, training
    from radioloom.models.task import TaskSettings

    reuse_freed_memory()
    target = "path_gain_db" if settings.data == "beam_maps" else settings.spectrum_target
    task = loader.open_task(TaskSettings(data=settings.data, inputs=settings.inputs, target=target), stores)
    keys = {part: task.keys(splits.labels(part)) for part in PARTS}
    if empty := [part for part in PARTS if not keys[part]]:
        raise InputError(f"The {empty[0]} split of {', '.join(stores)} has no samples.")

    with staged_folder(output, "a radioloom run", runs.is_run) as work:
        scales = task.fit_scales(keys["train"])
        mean_map = predictors.MeanMap(torch.from_numpy(task.mean_map(keys["train"], scales)))
        first = task.sample(keys["train"][0], scales)
        design = predictors.design_for(
            settings,
            inputs=len(first.inputs),
            outputs=len(first.target),
            wraps=task.wraps,
            bounded=task.bounded,
        )
        torch.manual_seed(derive_seed(params.seed, "training"))
        learner = design.build()
        batches = loader.TrainingBatches(task, keys["train"], scales, settings, params.seed)
        curves = training.fit(learner, batches, keys["val"], report)
        description = runs.Description(
            model=settings.model,
            design=design,
            task=task.settings,
            layout=task.layout,
            scales=scales,
            seed=params.seed,
            trained_on=task.coverage(keys["train"]),
            provenance={
                "parameters": settings.model_dump(mode="json"),
                "steps": curves[-1]["step"],
                "samples": {part: len(keys[part]) for part in PARTS},
                "versions": {name: version(name) for name in ("radioloom", "torch", "lightning")},
                "attribution": {name: store.attrs.get("attribution") for name, store in stores.items()},
                "test_splits": {fingerprint(stores[name]): splits.stores[name].test for name in stores},
            },
        )
        runs.save_run(work, runs.Run(description, learner, mean_map), curves)
