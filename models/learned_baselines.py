"""How the papers' learned baselines train and predict, where that is more than regression."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from radioloom.models import blocks
from radioloom.models.loader import Condition
from radioloom.models.losses import helmholtz_penalty, multiscale_dissimilarity, total_variation
from radioloom.models.predictors import Learner, Regression
from radioloom.models.radiounet import Autoencoder
from radioloom.models.settings import RunSettings

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Estimates the data from a noisy x_t and its time t."""

_ADVERSARIAL_WEIGHT, _VARIATION_WEIGHT, _SSIM_WEIGHT, _HELMHOLTZ_WEIGHT = 2e-4, 1e-3, 0.05, 0.01
_SECOND_PHASE_FROM = 0.5


class Refinement(Regression):
    """RadioWNet: a second U-Net corrects the first one's output. Each has its own loss."""

    def __init__(self, network: nn.Module, second: nn.Module, *, bounded: bool) -> None:
        super().__init__(network, bounded=bounded)
        self.second = second

    def _both(self, condition: Condition) -> tuple[Tensor, Tensor]:
        output = self.network(condition.inputs).float()
        first = self.finish(condition, output)
        change = self.second(blocks.join(condition.inputs, first.detach())).float()
        return first, self.finish(condition, output.detach() + change)

    def forward(self, condition: Condition) -> Tensor:
        return self._both(condition)[1]

    def loss(
        self, condition: Condition, target: Tensor, settings: RunSettings, progress: float = 0
    ) -> Tensor:
        first, second = self._both(condition)
        return self.distance(first, target, settings) + self.distance(second, target, settings)


class Adversarial(Regression):
    """RME-GAN. The generator and the critic step together, each on its own part of the loss."""

    def __init__(self, network: nn.Module, critic: nn.Module, *, bounded: bool) -> None:
        super().__init__(network, bounded=bounded)
        self.critic = critic

    def loss(
        self, condition: Condition, target: Tensor, settings: RunSettings, progress: float = 0
    ) -> Tensor:
        made = self.forward(condition)

        def disbelief(maps: Tensor, sign: int, weights: dict[str, Tensor]) -> Tensor:
            shown = blocks.pad_to_multiple(blocks.join(condition.inputs, maps), 16, wraps=False)
            return functional.softplus(-sign * torch.func.functional_call(self.critic, weights, shown)).mean()

        live: dict[str, Tensor] = dict(self.critic.named_parameters())
        frozen = {name: weights.detach() for name, weights in live.items()}
        contest = disbelief(made, 1, frozen) + disbelief(target, 1, live) + disbelief(made.detach(), -1, live)
        with torch.autocast(target.device.type, enabled=False):
            if progress < _SECOND_PHASE_FROM:
                fit = functional.mse_loss(made, target) + _VARIATION_WEIGHT * total_variation(made)
            else:
                fit = functional.l1_loss(made, target) + _SSIM_WEIGHT * multiscale_dissimilarity(made, target)
        return fit + _ADVERSARIAL_WEIGHT * contest.float()


def diffusion_loss(denoise: Denoiser, data: Tensor) -> Tensor:
    """DDPM with a cosine schedule, x_t = sin(pi t / 2) data + cos(pi t / 2) noise, predicting the data."""
    t = torch.rand(len(data), device=data.device)
    angle = t[:, None, None, None] * math.pi / 2
    x_t = angle.sin() * data + angle.cos() * torch.randn_like(data)
    return functional.mse_loss(denoise(x_t * angle.sin(), t).float(), data)


def diffusion_sample(denoise: Denoiser, noise: Tensor, steps: int) -> Tensor:
    """DDIM's deterministic steps."""
    x_t = noise
    for step in range(steps):
        now, then = (math.pi / 2 * done / steps for done in (step, step + 1))
        data = denoise(x_t * math.sin(now), x_t.new_full((len(x_t),), step / steps)).float()
        x_t = math.sin(then) * data + math.cos(then) * (x_t - math.sin(now) * data) / math.cos(now)
    return x_t


class LatentDiffusion(Learner):
    """RadioDiff. The autoencoder learns beside the denoiser, from its own error alone."""

    def __init__(
        self, network: nn.Module, autoencoder: Autoencoder, latents: int, steps: int, *, wraps: bool
    ) -> None:
        super().__init__()
        self.network, self.autoencoder = network, autoencoder
        self.latents, self.steps, self.wraps = latents, steps, wraps

    def _padded(self, maps: Tensor) -> Tensor:
        return blocks.pad_to_multiple(maps, Autoencoder.REDUCTION, wraps=self.wraps)

    def predict(self, condition: Condition, noise: torch.Generator) -> Tensor:
        inputs = functional.pixel_unshuffle(self._padded(condition.inputs), Autoencoder.REDUCTION)
        start = torch.randn(len(inputs), self.latents, *inputs.shape[2:], generator=noise).to(inputs.device)
        latents = diffusion_sample(lambda x_t, t: self.network(inputs, x_t, t), start, self.steps)
        rows, columns = condition.inputs.shape[2:]
        return condition.inject(self.autoencoder.decoder(latents)[..., :rows, :columns].float())

    def loss(
        self, condition: Condition, target: Tensor, settings: RunSettings, progress: float = 0
    ) -> Tensor:
        inputs = functional.pixel_unshuffle(self._padded(condition.inputs), Autoencoder.REDUCTION)
        target = self._padded(target)
        latents = self.autoencoder.encode(target).float()
        # A little noise makes the decoder tolerate the denoiser's errors.
        restored = self.autoencoder.decoder(latents + 0.05 * torch.randn_like(latents)).float()
        denoising = diffusion_loss(lambda x_t, t: self.network(inputs, x_t, t), latents.detach())
        return functional.mse_loss(restored, target) + denoising


class GuidedDiffusion(Regression):
    """RMDM: a coarse map, learned under a Helmholtz penalty, conditions a diffusion model."""

    def __init__(self, network: nn.Module, denoiser: nn.Module, steps: int, *, bounded: bool) -> None:
        super().__init__(network, bounded=bounded)
        self.denoiser, self.steps = denoiser, steps

    def _guided(self, condition: Condition, coarse: Tensor) -> Denoiser:
        inputs = blocks.join(condition.inputs, coarse)
        return lambda x_t, t: condition.inject(coarse + self.denoiser(inputs, x_t, t).float())

    def predict(self, condition: Condition, noise: torch.Generator) -> Tensor:
        coarse = self.forward(condition)
        start = torch.randn(coarse.shape, generator=noise).to(coarse.device)
        return condition.inject(diffusion_sample(self._guided(condition, coarse), start, self.steps))

    def loss(
        self, condition: Condition, target: Tensor, settings: RunSettings, progress: float = 0
    ) -> Tensor:
        coarse = self.forward(condition)
        physical = _HELMHOLTZ_WEIGHT * helmholtz_penalty(coarse, ~condition.known)
        denoising = diffusion_loss(self._guided(condition, coarse.detach()), target)
        return self.distance(coarse, target, settings) + physical + denoising
