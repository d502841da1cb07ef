"""Scoring predictors on whole maps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from radioloom.errors import InputError
from radioloom.models.loader import collate
from radioloom.models.metrics import SSIM_WINDOW, Scores
from radioloom.models.predictors import Predictor
from radioloom.models.task import Key, Scales, Task
from radioloom.seeds import derive_seed


@dataclass(frozen=True)
class Outcome:
    """One sample's normalised maps, as batches of one."""

    key: Key
    target: Tensor
    cell_weights: Tensor
    predictions: dict[str, Tensor]


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def predict_each(
    predictors: Mapping[str, Predictor],
    task: Task,
    keys: Sequence[Key],
    scales: Scales,
    seed: int,
    device: torch.device,
) -> Iterator[Outcome]:
    """Every predictor's map for each sample. The predictors are on `device`, in evaluation mode."""
    if min(task.layout["grid"]) < SSIM_WINDOW:
        raise InputError(
            f"Maps of {task.layout['grid']} cells are too small: SSIM needs {SSIM_WINDOW} a side."
        )
    for key in keys:
        sample = task.sample(key, scales)
        condition, target = collate([sample], device)
        noise_seed = derive_seed(seed, "noise", key.label, *key.position[1:])
        with torch.no_grad():
            predictions = {
                name: predictor.predict(condition, torch.Generator().manual_seed(noise_seed))
                for name, predictor in predictors.items()
            }
        yield Outcome(
            key, target, torch.tensor(task.cell_weights(key, sample)[None], device=device), predictions
        )


class Scoreboard:
    """Each predictor's scores on the same outcomes."""

    def __init__(self, scales: Scales) -> None:
        self._span_db = scales["target"].span
        self._scores: dict[str, Scores] = {}
        self._inside = self._cells = 0.0

    def add(self, outcome: Outcome) -> None:
        target, weights = outcome.target, outcome.cell_weights
        for name, prediction in outcome.predictions.items():
            self._scores.setdefault(name, Scores(self._span_db)).add(prediction, target, weights)
        self._inside += float((((target > 0) & (target < 1)) * weights).sum())
        self._cells += float(weights.expand_as(target).sum())

    def result(self, name: str) -> dict[str, float]:
        return self._scores[name].result()

    @property
    def share_in_window(self) -> float:
        """The weighted share of the targets' cells that lie strictly between 0 and 1."""
        return self._inside / self._cells
