"""A U-Net with cross-attention to its inputs: SRFlow's network and, without time, the plain baseline."""

from typing import Literal

from torch import Tensor, nn

from radioloom.models import blocks
from radioloom.settings import Settings


class UNetShape(Settings):
    network: Literal["unet"] = "unet"
    stride: int
    widths: tuple[int, ...]
    blocks: int
    head_width: int
    heads: int
    layers: int
    window: int | None
    """Attention stays in squares of this many tokens a side, so that crops and whole maps behave alike."""
    fourier: bool = False
    """RadioDiff's filter, on the coarsest features."""


class UNet(nn.Module):
    """Maps the condition to the target. A `timed` one also takes a point x_t of the flow, and t."""

    def __init__(self, shape: UNetShape, inputs: int, outputs: int, *, wraps: bool, timed: bool) -> None:
        super().__init__()
        self.shape, self.wraps = shape, wraps
        widths, deepest = shape.widths, shape.widths[-1]
        reduction = 2 ** (len(widths) - 1)
        self.multiple = shape.stride * reduction * (shape.window or 1)
        channels = inputs + outputs * timed
        self.encoder = blocks.Encoder(channels, widths, stride=shape.stride, blocks=shape.blocks, wraps=wraps)
        self.time = blocks.TimeEmbedding(deepest) if timed else None
        self.filter = blocks.FourierFilter(deepest) if shape.fourier else nn.Identity()
        self.extractor = nn.Sequential(
            nn.Conv2d(inputs, widths[0], shape.stride, stride=shape.stride),
            nn.ReLU(inplace=True),
            nn.Conv2d(widths[0], deepest, reduction, stride=reduction),
        )
        self.context_norm = nn.LayerNorm(deepest)
        self.attention = nn.ModuleList(
            blocks.TransformerLayer(deepest, shape.heads, 2 * deepest) for _ in range(shape.layers)
        )
        self.decoder = blocks.Decoder(widths, blocks=shape.blocks, wraps=wraps)
        self.head = blocks.CellHead(channels, widths[0], shape.head_width, outputs, wraps=wraps)

    def forward(self, condition: Tensor, x_t: Tensor | None = None, t: Tensor | None = None) -> Tensor:
        rows, columns = condition.shape[-2:]
        maps = condition = blocks.pad_to_multiple(condition, self.multiple, wraps=self.wraps)
        if x_t is not None:
            x_t = blocks.pad_to_multiple(x_t, self.multiple, wraps=self.wraps)
            maps = blocks.join(condition, x_t)
        *skips, deepest = self.encoder(maps)
        if self.time:
            deepest = deepest + self.time(t)
        window = self.shape.window
        tokens = blocks.to_tokens(self.filter(deepest), window)
        context = self.context_norm(blocks.to_tokens(self.extractor(condition), window))
        for layer in self.attention:
            tokens = layer(tokens, context)
        features = self.decoder([*skips, blocks.from_tokens(tokens, deepest.shape, window)])
        output: Tensor = self.head(maps, features)
        return output[..., :rows, :columns]
