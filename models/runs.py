"""A run's folder: weights, the mean map, curves, and a description of all it takes to use them."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from radioloom.errors import InputError
from radioloom.models.designs import Design
from radioloom.models.predictors import Learner, MeanMap
from radioloom.models.task import Scale, TaskSettings
from radioloom.settings import Settings

FORMAT = 1
_FORMAT_KEY = "radioloom_run_format"
_DESCRIPTION, _WEIGHTS, _MEAN_MAP, _CURVES = (
    "run.json",
    "weights.safetensors",
    "mean_map.safetensors",
    "curves.csv",
)


class Description(Settings):
    """Later releases read this as it is written now: they may add keys with defaults, and nothing else."""

    model: str
    design: Design
    task: TaskSettings
    layout: dict[str, Any]
    """What a store must share with the training stores."""
    scales: dict[str, Scale]
    seed: int
    trained_on: list[dict[str, Any]]
    """The ground or hours of the training split."""
    store_parameters: dict[str, Any] = Field(default_factory=dict)
    """The radio settings of the first training store, which `radioloom predict` starts from."""
    provenance: dict[str, Any]
    """How the run was made. Predictions do not depend on it."""


@dataclass(frozen=True)
class Run:
    description: Description
    learner: Learner
    mean_map: MeanMap


def save_run(folder: Path, run: Run, curves: Sequence[Mapping[str, float]]) -> None:
    description = {_FORMAT_KEY: FORMAT} | run.description.model_dump(mode="json")
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")
    for name, module in ((_WEIGHTS, run.learner), (_MEAN_MAP, run.mean_map)):
        (folder / name).write_bytes(
            save({key: value.contiguous() for key, value in module.state_dict().items()})
        )
    with (folder / _CURVES).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(
            file, list({key: 0 for point in curves for key in point}), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(curves)


def is_run(folder: Path) -> bool:
    """Whether the folder holds a run and nothing else."""
    return {path.name for path in folder.iterdir()} == {_DESCRIPTION, _WEIGHTS, _MEAN_MAP, _CURVES}


def load_run(folder: Path, sampling_steps: int | None = None) -> Run:
    """A trained run, on the CPU and ready to predict."""
    if not (folder / _DESCRIPTION).is_file():
        raise InputError(f"{folder} is not a run: it has no {_DESCRIPTION}. `radioloom train` writes one.")
    try:
        content = json.loads((folder / _DESCRIPTION).read_bytes())
        if (found := content.pop(_FORMAT_KEY)) > FORMAT:
            raise InputError(f"{folder} has run format {found}. Upgrade radioloom.")
        description = Description.model_validate(content)
        design = description.design
        if sampling_steps and not design.draws_samples:
            raise InputError(f"{folder} holds {description.model}, which has no sampling steps.")
        steps = sampling_steps or design.sampling_steps
        learner = design.model_copy(update={"sampling_steps": steps}).build().eval()
        learner.load_state_dict(load_file(folder / _WEIGHTS))
        return Run(description, learner, MeanMap(load_file(folder / _MEAN_MAP)["mean"]))
    except (
        json.JSONDecodeError,
        KeyError,
        TypeError,
        ValidationError,
        SafetensorError,
        RuntimeError,
    ) as error:
        raise InputError(f"The run {folder} is damaged: {error}") from None
