"""The one training loop."""

import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import lightning
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor

from radioloom.errors import RadioloomError
from radioloom.models.evaluation import Scoreboard, predict_each
from radioloom.models.loader import Batch, TrainingBatches
from radioloom.models.muon import Muon
from radioloom.models.predictors import Learner
from radioloom.models.settings import RunSettings
from radioloom.models.task import Key

CurvePoint = dict[str, float]

_FEWEST_POINTS = 10
_STEPS_PER_POINT = 1000
# Checking on whole maps must stay a small part of a short run.
_TRAINED_CELLS_PER_CHECKED = 12


def rate_factor(settings: RunSettings, progress: float) -> float:
    """The share of `learning_rate` in force when `progress` of the run is done."""
    if settings.schedule == "step":
        decay = 0.2 ** min(int(5 * progress), 4)
    else:
        decay = 0.01 + 0.99 * (1 + math.cos(math.pi * min(progress, 1))) / 2
    warming = 0.05 + 0.95 * progress / settings.warmup_share if progress < settings.warmup_share else 1
    return decay * warming


class _Loop(lightning.LightningModule):
    """Steps until the run's steps or minutes are spent, and adds a point to the curves at even intervals."""

    def __init__(
        self,
        learner: Learner,
        batches: TrainingBatches,
        val_keys: Sequence[Key],
        report: Callable[[CurvePoint], None],
    ) -> None:
        super().__init__()
        self.learner, self.batches, self.val_keys, self.report = learner, batches, val_keys, report
        self.settings = settings = batches.settings
        self.steps = settings.steps or math.ceil(
            (settings.epochs or 0) * len(batches.keys) / settings.batch_size
        )
        self.points = (
            _FEWEST_POINTS if settings.minutes else max(_FEWEST_POINTS, self.steps // _STEPS_PER_POINT)
        )
        self.curves: list[CurvePoint] = []
        self.losses: list[Tensor] = []
        self.progress = self.started_s = 0.0
        self.checked: Sequence[Key] = ()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        if self.settings.optimizer == "muon":
            return Muon(self.parameters(), rate, decay)
        return torch.optim.AdamW(self.parameters(), rate, weight_decay=decay, fused=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.settings.learning_rate * rate_factor(self.settings, self.progress)

    def on_train_start(self) -> None:
        self.started_s = time.monotonic()

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.learner.loss(*batch, self.settings)
        self.losses.append(loss.detach())
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        before, minutes = self.progress, self.settings.minutes
        spent = (
            (time.monotonic() - self.started_s) / (60 * minutes) if minutes else self.global_step / self.steps
        )
        self.progress = min(spent, 1)
        if int(self.progress * self.points + 1e-9) > int(before * self.points + 1e-9):
            self._add_point(batch[1][:, 0].numel())
        self.trainer.should_stop = self.progress == 1

    def _add_point(self, batch_cells: int) -> None:
        loss = float(torch.stack(self.losses).mean())
        if not math.isfinite(loss):
            raise RadioloomError(f"Training diverged by step {self.global_step}. Lower learning_rate.")
        task, scales = self.batches.task, self.batches.scales
        if not self.checked:
            affordable = len(self.losses) * batch_cells / _TRAINED_CELLS_PER_CHECKED
            count = max(1, int(affordable / math.prod(task.layout["grid"])))
            self.checked = self.val_keys[:: math.ceil(len(self.val_keys) / count)]
        board = Scoreboard(scales)
        predictors = {"model": self.learner.eval()}
        for outcome in predict_each(predictors, task, self.checked, scales, self.batches.seed, self.device):
            board.add(outcome)
        self.learner.train()
        scores = {f"val_{name}": value for name, value in board.result("model").items()}
        self.curves.append({"step": self.global_step, "train_loss": loss, **scores})
        self.losses.clear()
        self.report(self.curves[-1])


def _precision() -> Any:
    if not torch.cuda.is_available():
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


def fit(
    learner: Learner, batches: TrainingBatches, val_keys: Sequence[Key], report: Callable[[CurvePoint], None]
) -> list[CurvePoint]:
    """Train `learner` in place, on CUDA with mixed precision where there is one. Returns the curves."""
    loop = _Loop(learner, batches, val_keys, report)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        # Advice on loader workers and unused accelerators, and Lightning's use of a deprecated torch class.
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        trainer = lightning.Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=1,
            precision=_precision(),
            max_epochs=1,
            barebones=True,
            # One process, even inside a cluster's job.
            plugins=[LightningEnvironment()],
        )
        threads = torch.get_num_threads()
        torch.set_num_threads(batches.settings.threads or threads)
        try:
            trainer.fit(loop, batches.load(range(sys.maxsize if batches.settings.minutes else loop.steps)))
        except SIGTERMException:
            # Left alone, it would end the program with the status of a success.
            raise RadioloomError("Training was stopped before its end. Nothing was written.") from None
        finally:
            torch.set_num_threads(threads)
    learner.cpu().eval()
    return loop.curves
