"""The ways to go from a condition to a map: regression, flow matching and the mean map."""

from abc import ABC, abstractmethod
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from radioloom.models.loader import Condition
from radioloom.models.losses import map_loss
from radioloom.models.settings import RunSettings
from radioloom.models.transunet import LightTransUNet, LightTransUNetShape, TransUNet, TransUNetShape
from radioloom.models.unet import UNet, UNetShape
from radioloom.settings import Settings

Shape = TransUNetShape | LightTransUNetShape | UNetShape

_SMALL_UNET = UNetShape(stride=4, widths=(16, 24, 32), blocks=1, head_width=48, heads=2, layers=1, window=4)
_PAPER_UNET = UNetShape(
    stride=2, widths=(32, 64, 128, 192), blocks=2, head_width=32, heads=6, layers=9, window=None
)
SHAPES: dict[tuple[str, str], Shape] = {
    ("transunet", "small"): LightTransUNetShape(
        stride=4, widths=(16, 32, 48), blocks=1, head_width=24, width=64, heads=4, layers=2
    ),
    ("transunet", "paper"): TransUNetShape(
        units=(3, 4, 9),
        stem_width=64,
        width=768,
        heads=12,
        layers=12,
        decoder_widths=(512, 256, 128, 64, 16),
        tokens_across=16,
    ),
    ("srflow", "small"): _SMALL_UNET,
    ("srflow", "paper"): _PAPER_UNET,
    ("unet", "small"): _SMALL_UNET,
    ("unet", "paper"): _PAPER_UNET,
}


class Predictor(nn.Module, ABC):
    """Predicts normalised maps. It is given the condition alone, and reproduces its known cells."""

    @abstractmethod
    def predict(self, condition: Condition, noise: torch.Generator) -> Tensor: ...


class Learner(Predictor):
    @abstractmethod
    def loss(self, condition: Condition, target: Tensor, settings: RunSettings) -> Tensor: ...


class MeanMap(Predictor):
    """The training split's mean in each cell."""

    mean: Tensor

    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)

    def predict(self, condition: Condition, noise: torch.Generator) -> Tensor:
        return condition.inject(self.mean[None])


class Regression(Learner):
    """One pass of a network, through a sigmoid where the targets are `bounded` to [0, 1]."""

    def __init__(self, network: nn.Module, *, bounded: bool) -> None:
        super().__init__()
        self.network, self.bounded = network, bounded

    def forward(self, condition: Condition) -> Tensor:
        output = self.network(condition.inputs).float()
        return condition.inject(output.sigmoid() if self.bounded else output)

    def predict(self, condition: Condition, noise: torch.Generator) -> Tensor:
        return self.forward(condition)

    def loss(self, condition: Condition, target: Tensor, settings: RunSettings) -> Tensor:
        prediction = self.forward(condition)
        with torch.autocast(target.device.type, enabled=False):
            return map_loss(
                prediction,
                target,
                laplacian_weight=settings.laplacian_weight,
                edge_weight=settings.edge_weight,
            )


class Flow(Learner):
    """Conditional flow matching along x_t = (1 - t) x_0 + t x_1, from noise x_0 to the map x_1.

    The network estimates x_1, which gives the velocity (x_1 - x_t) / (1 - t). So it need not carry the noise
    through its strides. Measurements replace their cells of x_t in training and at each sampling
    step (Eq. 19).
    """

    def __init__(self, network: nn.Module, outputs: int, steps: int) -> None:
        super().__init__()
        self.network, self.outputs, self.steps = network, outputs, steps

    def forward(self, condition: Condition, x_t: Tensor, t: Tensor) -> Tensor:
        # Scaled by t, since what x_t tells of x_1 vanishes with t.
        x_t = condition.inject(x_t) * t[:, None, None, None]
        return condition.inject(self.network(condition.inputs, x_t, t).float())

    def predict(self, condition: Condition, noise: torch.Generator) -> Tensor:
        batch, _, rows, columns = condition.inputs.shape
        x_t = torch.randn(batch, self.outputs, rows, columns, generator=noise).to(condition.inputs.device)
        for step in range(self.steps):
            x_1 = self.forward(condition, x_t, x_t.new_full((batch,), step / self.steps))
            # Euler's step: dt / (1 - t) of the way to x_1.
            x_t = torch.lerp(x_t, x_1, 1 / (self.steps - step))
        return condition.inject(x_t)

    def loss(self, condition: Condition, target: Tensor, settings: RunSettings) -> Tensor:
        t = torch.rand(len(target), device=target.device)
        x_t = torch.lerp(torch.randn_like(target), target, t[:, None, None, None])
        return functional.mse_loss(self.forward(condition, x_t, t), target)


class Design(Settings):
    """All that it takes to build a learner. A run records it, so presets can change without breaking runs."""

    method: Literal["regression", "flow"]
    shape: Annotated[Shape, Field(discriminator="network")]
    inputs: int
    outputs: int
    wraps: bool
    bounded: bool
    sampling_steps: int

    def build(self) -> Learner:
        network: nn.Module
        match self.shape:
            case TransUNetShape():
                network = TransUNet(self.shape, self.inputs, self.outputs)
            case LightTransUNetShape():
                network = LightTransUNet(self.shape, self.inputs, self.outputs)
            case UNetShape():
                timed = self.method == "flow"
                network = UNet(self.shape, self.inputs, self.outputs, wraps=self.wraps, timed=timed)
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.method == "flow":
            return Flow(network, self.outputs, self.sampling_steps)
        return Regression(network, bounded=self.bounded)


def design_for(settings: RunSettings, *, inputs: int, outputs: int, wraps: bool, bounded: bool) -> Design:
    return Design(
        method="flow" if settings.model == "srflow" else "regression",
        shape=SHAPES[settings.model, settings.size],
        inputs=inputs,
        outputs=outputs,
        wraps=wraps,
        bounded=bounded,
        sampling_steps=settings.sampling_steps,
    )
