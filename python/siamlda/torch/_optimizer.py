"""The library's optimisers, as in ``crates/siamlda/src/train/optimizer.rs`` and ``muon.rs``.

Their state has the library's form, so either side can resume the other's checkpoint.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._layers import Flat, fill, flatten

_LONGEST_GRADIENT = 5.0
_SGD_MOMENTUM = 0.9
_ADAM_DECAYS = (0.9, 0.99)
_MUON_MOMENTUM = 0.6
_MUON_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_MUON_ITERATIONS = 3


class Optimizer:
    """Clips the gradient, takes a step of SGD, AdamW or Muon, and averages the last weights of a run."""

    def __init__(self, tensors: list[Tensor], plan: dict[str, Any], state: Sequence[Flat]) -> None:
        self._plan, self._weights = plan, tensors
        self._momentum, self._squares = self._zeros(), self._zeros()
        self._average = self._zeros() if len(state[3]) else []
        for part, flat in zip(self._parts(), state, strict=True):
            if part:
                fill(part, flat)

    def state(self) -> list[Flat]:
        """The weights, the two moments and the average."""
        return [flatten(part) for part in self._parts()]

    def final_weights(self) -> Flat:
        return flatten(self._average or self._weights)

    @torch.no_grad()
    def step(self, step: int, schedule: float) -> None:
        """Takes step number ``step`` at the share ``schedule`` of the peak rates, and clears the gradients."""
        plan = self._plan
        torch.nn.utils.clip_grad_norm_(self._weights, _LONGEST_GRADIENT)
        for weight, momentum, squares in zip(self._weights, self._momentum, self._squares, strict=True):
            gradient, weight.grad = weight.grad, None
            if gradient is None:
                continue
            is_filter = weight.ndim == 4
            lr = schedule * plan["lr" if is_filter else "head_lr"]
            decay = plan["weight_decay"] if weight.ndim > 1 else 0.0
            if plan["optimizer"] == "muon" and is_filter:
                _muon(weight, gradient, momentum, lr)
            elif plan["optimizer"] == "sgd":
                weight.sub_(_nesterov(gradient.add(weight, alpha=decay), momentum, _SGD_MOMENTUM), alpha=lr)
            else:
                weight.mul_(1 - lr * decay).sub_(_adam(gradient, momentum, squares, step), alpha=lr)
        if (averaged := step + 1 - (plan["steps"] - plan["averaged_steps"])) > 0:
            self._average = self._average or self._zeros()
            for mean, weight in zip(self._average, self._weights, strict=True):
                mean.lerp_(weight, 1 / averaged)

    def _parts(self) -> list[list[Tensor]]:
        return [self._weights, self._momentum, self._squares, self._average]

    def _zeros(self) -> list[Tensor]:
        return [torch.zeros_like(weight) for weight in self._weights]


def _nesterov(gradient: Tensor, momentum: Tensor, rate: float) -> Tensor:
    return gradient.add(momentum.mul_(rate).add_(gradient), alpha=rate)


def _adam(gradient: Tensor, mean: Tensor, squares: Tensor, step: int) -> Tensor:
    first, second = _ADAM_DECAYS
    mean.lerp_(gradient, 1 - first)
    squares.lerp_(gradient.square(), 1 - second)
    first_bias, second_bias = 1 - first ** (step + 1), 1 - second ** (step + 1)
    return mean / first_bias / ((squares / second_bias).sqrt() + 1e-8)


def _muon(weight: Tensor, gradient: Tensor, momentum: Tensor, lr: float) -> None:
    direction = _nesterov(gradient, momentum, _MUON_MOMENTUM).flatten(1)
    direction = direction / (direction.norm() + 1e-15)
    a, b, c = _MUON_POLYNOMIAL
    for _ in range(_MUON_ITERATIONS):
        gram = direction @ direction.T
        direction = a * direction + (b * gram + c * gram @ gram) @ direction
    # Batch norm ignores the length of a filter. Resetting it keeps the learning rate's meaning.
    weight.mul_(math.sqrt(len(weight)) / weight.norm().clamp(min=1e-12)).sub_(direction.view(weight.shape), alpha=lr)
