"""TransUNet: a convolutional encoder, Transformer layers on its coarsest features, and a U-Net decoder."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from radioloom.models import blocks
from radioloom.settings import Settings


class _Transformer(Settings):
    width: int
    heads: int
    layers: int

    def build(self) -> nn.Module:
        layers = (blocks.TransformerLayer(self.width, self.heads, 4 * self.width) for _ in range(self.layers))
        return nn.Sequential(*layers, nn.LayerNorm(self.width, eps=1e-6))


class TransUNetShape(_Transformer):
    network: Literal["transunet"] = "transunet"
    units: tuple[int, int, int]
    stem_width: int
    decoder_widths: tuple[int, int, int, int, int]
    tokens_across: int


class LightTransUNetShape(_Transformer):
    network: Literal["light_transunet"] = "light_transunet"
    stride: int
    widths: tuple[int, ...]
    """Of the levels above the Transformer's."""
    blocks: int
    head_width: int


class LightTransUNet(nn.Module):
    """The same three parts from the shared blocks, for a CPU.

    It has no position embedding, so it can learn from crops. Its inputs place each cell relative to the mast.
    """

    def __init__(self, shape: LightTransUNetShape, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = (*shape.widths, shape.width)
        self.multiple = shape.stride * 2 ** len(shape.widths)
        self.encoder = blocks.Encoder(inputs, widths, stride=shape.stride, blocks=shape.blocks, wraps=False)
        self.transformer = shape.build()
        self.decoder = blocks.Decoder(widths, blocks=shape.blocks, wraps=False)
        self.head = blocks.CellHead(inputs, widths[0], shape.head_width, outputs, wraps=False)

    def forward(self, inputs: Tensor) -> Tensor:
        maps = blocks.pad_to_multiple(inputs, self.multiple, wraps=False)
        *skips, deepest = self.encoder(maps)
        deepest = blocks.from_tokens(self.transformer(blocks.to_tokens(deepest)), deepest.shape)
        output: Tensor = self.head(maps, self.decoder([*skips, deepest]))
        return output[..., : inputs.shape[-2], : inputs.shape[-1]]


class _StandardisedConv(nn.Conv2d):
    """Each filter is scaled to zero mean and unit variance before use."""

    def forward(self, input: Tensor) -> Tensor:
        weight = functional.layer_norm(self.weight, self.weight.shape[1:])
        return functional.conv2d(input, weight, None, self.stride, self.padding)


def _normed_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = _StandardisedConv(inputs, outputs, size, stride=stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(min(32, outputs // 2), outputs, eps=1e-6))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        narrow = outputs // 4
        self.shortcut = nn.Identity() if inputs == outputs else _normed_conv(inputs, outputs, 1, stride)
        self.branch = nn.Sequential(
            _normed_conv(inputs, narrow, 1),
            nn.ReLU(inplace=True),
            _normed_conv(narrow, narrow, 3, stride),
            nn.ReLU(inplace=True),
            _normed_conv(narrow, outputs, 1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(self.shortcut(maps) + self.branch(maps))


def _decoder_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(blocks.Conv(inputs, outputs), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class TransUNet(nn.Module):
    """The published network: ResNetV2 down to 1/16, and a cascaded upsampler with two skips."""

    def __init__(self, shape: TransUNetShape, inputs: int, outputs: int) -> None:
        super().__init__()
        stem = shape.stem_width
        # The published network mixes its two inputs into three channels; more inputs keep their number.
        mixed = max(3, inputs)
        self.stem = nn.Sequential(
            nn.Conv2d(inputs, mixed, 1),
            _normed_conv(mixed, stem, 7, 2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        )
        widths = (stem, 4 * stem, 8 * stem, 16 * stem)
        self.stages = nn.ModuleList(
            nn.Sequential(
                _Bottleneck(widths[i], widths[i + 1], 2 if i else 1),
                *(_Bottleneck(widths[i + 1], widths[i + 1]) for _ in range(units - 1)),
            )
            for i, units in enumerate(shape.units)
        )
        self.embed = nn.Conv2d(widths[-1], shape.width, 1)
        self.position = nn.Parameter(0.02 * torch.randn(1, shape.width, *[shape.tokens_across] * 2))
        self.transformer = shape.build()
        decoder = shape.decoder_widths
        self.bridge = _decoder_conv(shape.width, decoder[0])
        self.decoder = nn.ModuleList(
            nn.Sequential(_decoder_conv(before + skip, width), _decoder_conv(width, width))
            for before, width, skip in zip(decoder, decoder[1:], (widths[2], widths[1], 0, 0), strict=False)
        )
        self.head = blocks.Conv(decoder[-1], outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.stem(blocks.pad_to_multiple(inputs, 16, wraps=False))
        skips = []
        for stage in self.stages:
            maps = stage(maps)
            skips.append(maps)
        maps = self.embed(skips.pop())
        maps = maps + functional.interpolate(self.position, maps.shape[-2:], mode="bilinear")
        maps = self.bridge(blocks.from_tokens(self.transformer(blocks.to_tokens(maps)), maps.shape))
        for level in self.decoder:
            maps = blocks.upsample(maps, 2)
            maps = level(torch.cat([maps, skips.pop()], dim=1) if skips else maps)
        output: Tensor = self.head(maps)
        return output[..., : inputs.shape[-2], : inputs.shape[-1]]
