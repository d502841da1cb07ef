"""The beam paper's loss, and the baselines' terms, on maps of shape (batch, channel, row, column)."""

import torch
from torch import Tensor
from torch.nn import functional

from radioloom.models.blocks import cells_of
from radioloom.models.metrics import SSIM_WINDOW, ssim

_LEVEL_WEIGHTS = (1.0, 0.5, 0.25, 0.125)
_RADIANS_PER_CELL = 0.1


def laplacian_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Eq. 11: weighted mean absolute differences of four levels of the Laplacian pyramids."""
    # The pyramid is linear, so one pyramid of the difference does for both.
    level = prediction - target
    total = level.new_zeros(())
    for weight in _LEVEL_WEIGHTS:
        coarse = functional.avg_pool2d(level, 2, ceil_mode=True)
        detail = level - functional.interpolate(coarse, level.shape[-2:], mode="bilinear")
        total = total + weight * cells_of(detail).abs().mean()
        level = coarse
    return total


def _edge_strength(maps: Tensor) -> Tensor:
    """Eq. 12, from Sobel gradients with zeros beyond the map."""
    channels = maps.shape[1]
    sobel = maps.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    across, along = (
        functional.conv2d(maps, kernel.expand(channels, 1, 3, 3), padding=1, groups=channels)
        for kernel in (sobel, sobel.T)
    )
    return torch.addcmul(across * across, along, along).add_(1e-6).sqrt_()


def edge_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Eq. 13: the mean absolute difference in edge strength."""
    return cells_of(_edge_strength(prediction) - _edge_strength(target)).abs().mean()


def map_loss(prediction: Tensor, target: Tensor, *, laplacian_weight: float, edge_weight: float) -> Tensor:
    """Eq. 9: the mean squared error plus the two weighted terms."""
    total = functional.mse_loss(cells_of(prediction), cells_of(target))
    for weight, term in ((laplacian_weight, laplacian_loss), (edge_weight, edge_loss)):
        if weight:
            total = total + weight * term(prediction, target)
    return total


def total_variation(maps: Tensor) -> Tensor:
    return maps.diff(dim=2).abs().mean() + maps.diff(dim=3).abs().mean()


def multiscale_dissimilarity(prediction: Tensor, target: Tensor) -> Tensor:
    """1 - SSIM, averaged over up to five halvings of the maps: as many as hold its window."""
    terms: list[Tensor] = []
    while min(target.shape[2:]) >= SSIM_WINDOW and len(terms) < 5:
        terms.append(1 - ssim(prediction, target).mean())
        prediction, target = functional.avg_pool2d(prediction, 2), functional.avg_pool2d(target, 2)
    return torch.stack(terms).mean()


def helmholtz_penalty(maps: Tensor, free: Tensor) -> Tensor:
    """The mean square of (Laplacian + k^2) maps, in the inner cells that are `free`."""
    laplacian = maps.diff(2, dim=2)[..., 1:-1] + maps.diff(2, dim=3)[..., 1:-1, :]
    residual = laplacian + _RADIANS_PER_CELL**2 * maps[..., 1:-1, 1:-1]
    return (residual.square() * free[..., 1:-1, 1:-1]).mean()
