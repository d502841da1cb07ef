"""RadioUNet (Levie et al., 2021), and the other plain convolutional networks of the learned baselines."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from radioloom.models import blocks
from radioloom.settings import Settings


class RadioUNetShape(Settings):
    network: Literal["radiounet"] = "radiounet"
    widths: tuple[int, ...]
    """Each level's. A level with the width of the one before it keeps its size, and the others halve it."""
    head_width: int
    kernel: int
    outer_kernel: int
    """At full resolution, where a convolution costs most."""
    skips: bool = True
    """Without them it is the autoencoder DeepAE."""


def _rectified(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.LeakyReLU(0.1, inplace=True))


class RadioUNet(nn.Module):
    def __init__(self, shape: RadioUNetShape, inputs: int, outputs: int, *, wraps: bool) -> None:
        super().__init__()
        self.wraps, self.skips = wraps, shape.skips
        widths = (shape.head_width, *shape.widths)
        self.halves = [level == 0 or widths[level + 1] != widths[level] for level in range(len(shape.widths))]
        self.stem = _rectified(blocks.Conv(inputs, widths[0], min(shape.outer_kernel, 3), wraps=wraps))
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, halves in enumerate(self.halves):
            above, below = widths[level : level + 2]
            kernel = shape.outer_kernel if level == 0 else shape.kernel if halves else 3
            self.down.append(_rectified(blocks.Conv(above, below, kernel, wraps=wraps)))
            joined = below * (1 + (shape.skips and level < len(self.halves) - 1))
            back = (
                blocks.Doubling(joined, above, wraps=wraps)
                if halves
                else blocks.Conv(joined, above, 3, wraps=wraps)
            )
            self.up.append(_rectified(back))
        joined = widths[0] + shape.skips * (widths[0] + inputs)
        self.head = nn.Sequential(
            _rectified(blocks.Conv(joined, 2 * widths[0], shape.outer_kernel, wraps=wraps)),
            blocks.Conv(2 * widths[0], outputs, shape.outer_kernel, wraps=wraps),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        padded = blocks.pad_to_multiple(inputs, 2 ** sum(self.halves), wraps=self.wraps)
        maps = self.stem(padded)
        features = [blocks.join(maps, padded)]
        for layer, halves in zip(self.down, self.halves, strict=True):
            maps = functional.max_pool2d(layer(maps), 2) if halves else layer(maps)
            features.append(maps)
        for level in reversed(range(len(self.up))):
            maps = self.up[level](maps)
            if self.skips:
                maps = blocks.join(maps, features[level])
        output: Tensor = self.head(maps)
        return output[..., : inputs.shape[-2], : inputs.shape[-1]]


class CriticShape(Settings):
    network: Literal["critic"] = "critic"
    widths: tuple[int, int, int, int]

    def build(self, inputs: int) -> nn.Module:
        """RME-GAN's discriminator: five convolutions that judge each patch."""
        layers = (
            _rectified(nn.Conv2d(before, width, 4, stride=2, padding=1))
            for before, width in zip((inputs, *self.widths), self.widths, strict=False)
        )
        return nn.Sequential(*layers, nn.Conv2d(self.widths[-1], 1, 3, padding=1))


class AutoencoderShape(Settings):
    network: Literal["autoencoder"] = "autoencoder"
    width: int
    blocks: int
    latents: int


class Autoencoder(nn.Module):
    """RadioDiff's: between maps and latents in (-1, 1) at a quarter of their size."""

    REDUCTION = 4

    def __init__(self, shape: AutoencoderShape, channels: int, *, wraps: bool) -> None:
        super().__init__()

        def body() -> list[nn.Module]:
            return [blocks.Residual(shape.width, wraps=wraps) for _ in range(shape.blocks)]

        step, width = self.REDUCTION, shape.width
        self.encoder = nn.Sequential(
            nn.Conv2d(channels, width, step, stride=step), *body(), nn.Conv2d(width, shape.latents, 1)
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(shape.latents, width, 1),
            *body(),
            nn.Conv2d(width, channels * step**2, 1),
            nn.PixelShuffle(step),
        )

    def encode(self, maps: Tensor) -> Tensor:
        return torch.tanh(self.encoder(maps))
