"""Muon (Jordan et al., 2024): momentum whose step has all singular values near 1."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
# The published quintic, which takes each singular value in (0, 1] close to 1 within five rounds.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
# The root mean square of a typical Adam step, so that both rules share a learning rate.
_ADAM_STEP = 0.2


def orthogonalise(matrix: Tensor) -> Tensor:
    """Roughly U V^T of the matrix's singular value decomposition, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-20)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix


class Muon(torch.optim.AdamW):
    """Muon for matrices and filters, and AdamW for biases and norms.

    torch's own Muon takes no filters, and computes in bfloat16, which most CPUs have to emulate.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, lr, betas=(0.9, 0.99), weight_decay=weight_decay, foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weights in group["params"]:
                    if weights.grad is not None and weights.ndim > 1 and len(weights) > 1:
                        self._step_matrix(weights, weights.grad, group["lr"], group["weight_decay"])
                        weights.grad = None  # AdamW passes over these.
        super().step()
        return loss

    def _step_matrix(self, weights: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weights]
        if not state:
            # AdamW cannot load a state that has no step.
            state.update(momentum=torch.zeros_like(gradient), step=torch.zeros(()))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        direction = orthogonalise(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        size = lr * _ADAM_STEP * max(direction.shape) ** 0.5
        weights.mul_(1 - lr * weight_decay).sub_(direction.reshape(weights.shape), alpha=size)
