"""Batches of tensors from any task."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from radioloom.arrays import IntArray
from radioloom.models.beam_task import BeamTask
from radioloom.models.settings import RunSettings
from radioloom.models.spectrum_task import SpectrumTask
from radioloom.models.task import Key, Sample, Scales, Task, TaskSettings
from radioloom.seeds import rng_for


class Condition(NamedTuple):
    """What a predictor is given: a batch of `Sample`s without their targets."""

    inputs: Tensor
    known: Tensor
    measured: Tensor

    def inject(self, maps: Tensor) -> Tensor:
        """The maps, with each known cell set to its value."""
        return torch.where(self.known, self.measured, maps)


Batch = tuple[Condition, Tensor]


def open_task(settings: TaskSettings, stores: Mapping[str, xr.Dataset]) -> Task:
    return (BeamTask if settings.data == "beam_maps" else SpectrumTask)(settings, stores)


def collate(samples: Sequence[Sample], device: torch.device | str = "cpu") -> Batch:
    """Stack samples with their channels innermost, which is the order that convolutions run fastest in."""
    tensors = []
    for parts in zip(*samples, strict=True):
        channels, rows, columns = parts[0].shape
        stacked = np.empty((len(parts), rows, columns, channels), parts[0].dtype)
        np.stack([part.transpose(1, 2, 0) for part in parts], out=stacked)
        tensors.append(torch.from_numpy(stacked).permute(0, 3, 1, 2).to(device))
    return Condition(*tensors[:3]), tensors[3]


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> IntArray:
    return rng_for(seed, "order", epoch).permutation(count)


@dataclass(frozen=True)
class TrainingBatches(Dataset[Batch]):
    """Each step's batch. It depends on the seed and the step alone, never on the worker that builds it."""

    task: Task
    keys: Sequence[Key]
    scales: Scales
    settings: RunSettings
    seed: int

    def __getitem__(self, step: int) -> Batch:
        size, rng = self.settings.batch_size, rng_for(self.seed, "variants", step)
        count, crop_cells, whole_every = size, self.settings.crop_cells, self.settings.whole_every
        if crop_cells and whole_every and (step + 1) % whole_every == 0:
            share = min(crop_cells**2 / math.prod(self.task.layout["grid"]), 1)
            count, crop_cells = math.ceil(size * share), None
        samples = []
        for drawn in range(step * size, step * size + count):
            epoch, place = divmod(drawn, len(self.keys))
            key = self.keys[_shuffled(len(self.keys), self.seed, epoch)[place]]
            samples.append(self.task.sample(key, self.scales, rng, crop_cells))
        return collate(samples)

    def load(self, steps: range) -> Iterable[Batch]:
        workers = self.settings.loader_workers
        return DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),
        )
