"""The layers that the networks share. Maps are (batch, channel, row, column).

With `wraps`, the last column is the first one's neighbour, as on the globe.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def cells_of(maps: Tensor) -> Tensor:
    """A view as (batch, row, column, channel), which is the order in memory.

    Slices and means of this view get their gradients in that order too. Mixed orders are far slower.
    """
    return maps.permute(0, 2, 3, 1)


def maps_of(cells: Tensor) -> Tensor:
    return cells.permute(0, 3, 1, 2)


def join(*maps: Tensor) -> Tensor:
    """All their channels."""
    return maps_of(torch.cat([cells_of(part) for part in maps], dim=-1))


def _wrap_columns(maps: Tensor, times: int = 1) -> Tensor:
    cells = cells_of(maps)
    if times > cells.shape[2]:
        return maps[..., torch.arange(-times, cells.shape[2] + times) % cells.shape[2]]
    return maps_of(torch.cat([cells[:, :, -times:], cells, cells[:, :, :times]], dim=2))


def pad_to_multiple(maps: Tensor, multiple: int, *, wraps: bool) -> Tensor:
    """Extend the last rows and columns until a network's strides divide the map."""
    rows, columns = maps.shape[-2:]
    if rows % multiple:
        maps = functional.pad(maps, (0, 0, 0, -rows % multiple), mode="replicate")
    if columns % multiple:
        index = torch.arange(columns + -columns % multiple, device=maps.device)
        maps = maps[..., index % columns if wraps else index.clamp(max=columns - 1)]
    return maps.contiguous(memory_format=torch.channels_last)


def upsample(maps: Tensor, factor: int, *, wraps: bool = False) -> Tensor:
    """Bilinear interpolation to `factor` times the size."""
    if wraps:
        return maps_of(cells_of(upsample(_wrap_columns(maps), factor))[:, :, factor:-factor])
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear")


class Conv(nn.Conv2d):
    """Keeps the size of the map."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, *, wraps: bool = False) -> None:
        super().__init__(inputs, outputs, size, padding=(size // 2, 0 if wraps else size // 2))
        self.wrapped = size // 2 * wraps

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(_wrap_columns(input, self.wrapped) if self.wrapped else input)


class Doubling(nn.ConvTranspose2d):
    """A transposed convolution to twice the size."""

    def __init__(self, inputs: int, outputs: int, *, wraps: bool) -> None:
        super().__init__(inputs, outputs, 4, stride=2, padding=(1, 3 if wraps else 1))
        self.wraps = wraps

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return super().forward(_wrap_columns(input) if self.wraps else input)


class FourierFilter(nn.Module):
    """Adds each channel to itself, with a learned gain for each spatial frequency."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gains = nn.Parameter(torch.zeros(1, width, 8, 5))

    def forward(self, maps: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(maps.float())
        gains = functional.interpolate(self.gains, spectrum.shape[-2:], mode="bilinear")
        filtered: Tensor = torch.fft.irfft2(spectrum * gains, maps.shape[-2:])
        return maps + filtered


class CellNorm(nn.LayerNorm):
    """Normalises each cell's channels. Statistics over an area would differ between crops and whole maps."""

    def forward(self, input: Tensor) -> Tensor:
        return maps_of(super().forward(cells_of(input)))


class Residual(nn.Module):
    """Two convolutions that are added to their input."""

    def __init__(self, width: int, *, wraps: bool = False) -> None:
        super().__init__()
        self.norm = CellNorm(width)
        self.first = Conv(width, width, wraps=wraps)
        self.second = Conv(width, width, wraps=wraps)
        nn.init.kaiming_normal_(self.first.weight)

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(self.norm(maps)).relu_())
        return maps + change


class Encoder(nn.Module):
    """Features at 1/stride of the size, and at half the size again for each further width."""

    def __init__(self, inputs: int, widths: Sequence[int], *, stride: int, blocks: int, wraps: bool) -> None:
        super().__init__()
        strides = [stride] + [2] * (len(widths) - 1)
        self.levels = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(before, width, step, stride=step),
                *(Residual(width, wraps=wraps) for _ in range(blocks)),
            )
            for before, width, step in zip([inputs, *widths], widths, strides, strict=False)
        )

    def forward(self, maps: Tensor) -> list[Tensor]:
        features = []
        for level in self.levels:
            maps = level(maps)
            features.append(maps)
        return features


class Decoder(nn.Module):
    """The way back up through an `Encoder`'s features, to the size of its first."""

    def __init__(self, widths: Sequence[int], *, blocks: int, wraps: bool) -> None:
        super().__init__()
        self.wraps = wraps
        self.narrow = nn.ModuleList(nn.Conv2d(widths[i + 1], widths[i], 1) for i in range(len(widths) - 1))
        self.levels = nn.ModuleList(
            nn.Sequential(*(Residual(width, wraps=wraps) for _ in range(blocks))) for width in widths[:-1]
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        maps = features[-1]
        for i in reversed(range(len(self.levels))):
            maps = self.levels[i](features[i] + upsample(self.narrow[i](maps), 2, wraps=self.wraps))
        return maps


class CellHead(nn.Module):
    """A perceptron for each cell, on its own inputs and the decoder's features.

    It restores the detail that a strided encoder leaves out, at a fraction of a convolution's cost.
    """

    def __init__(self, inputs: int, features: int, width: int, outputs: int, *, wraps: bool) -> None:
        super().__init__()
        self.wraps = wraps
        self.own = nn.Linear(inputs, width, bias=False)
        self.context = nn.Sequential(CellNorm(features), nn.Conv2d(features, width, 1))
        self.hidden = nn.Linear(width, width)
        self.out = nn.Linear(width, outputs)
        nn.init.kaiming_normal_(self.own.weight, nonlinearity="linear")
        nn.init.kaiming_normal_(self.hidden.weight)

    def forward(self, inputs: Tensor, features: Tensor) -> Tensor:
        context = upsample(self.context(features), inputs.shape[-1] // features.shape[-1], wraps=self.wraps)
        cells = cells_of(inputs)
        mixed = self.own(cells.flatten(0, 2)).add_(cells_of(context).flatten(0, 2)).relu_()
        return maps_of(self.out(self.hidden(mixed).relu_()).unflatten(0, cells.shape[:3]))


class TransformerLayer(nn.Module):
    """Attention and a perceptron, each after a layer norm, on (batch, token, width).

    Tokens attend to `context` (cross-attention) or, without it, to each other.
    """

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width, eps=1e-6), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        normed = self.norm(tokens)
        parts = (self.query(normed), *self.key_value(normed if context is None else context).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        output: Tensor = tokens + self.perceptron(tokens)
        return output


def to_tokens(maps: Tensor, window: int | None = None) -> Tensor:
    """One sequence of tokens for each map, or for each square window of it."""
    rows, columns = (window, window) if window else maps.shape[-2:]
    batch, width, height, length = maps.shape
    tiles = cells_of(maps).reshape(batch, height // rows, rows, length // columns, columns, width)
    return tiles.transpose(2, 3).reshape(-1, rows * columns, width)


def from_tokens(tokens: Tensor, shape: Sequence[int], window: int | None = None) -> Tensor:
    """The inverse of `to_tokens` for maps of this shape."""
    batch, width, height, length = shape
    rows, columns = (window, window) if window else (height, length)
    tiles = tokens.reshape(batch, height // rows, length // columns, rows, columns, width)
    return maps_of(tiles.transpose(2, 3).reshape(batch, height, length, width))


class TimeEmbedding(nn.Module):
    """A shift of every channel, from a time in [0, 1] for each map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, t: Tensor) -> Tensor:
        phase = t[:, None] * (math.pi / 2) * 2 ** torch.arange(4, device=t.device)
        shift: Tensor = self.layers(torch.cat([phase.sin(), phase.cos()], dim=1))
        return shift[..., None, None]
