"""The library's optimisers in PyTorch. Every rate and constant comes from the library's update rule.

Their state has the library's form, so either side can resume the other's checkpoint.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._layers import Flat, fill, flatten
from ._plan import UpdateRule


class Optimizer:
    """Clips the gradient, takes a step of SGD, AdamW or Muon, and averages the last weights of a run."""

    def __init__(self, tensors: list[Tensor], rule: UpdateRule, state: Sequence[Flat]) -> None:
        self._rule = rule
        self._constants = rule["constants"]
        self._weights = tensors
        self._momentum = self._zeros()
        self._squares = self._zeros()
        self._average = self._zeros() if len(state[3]) else []
        for part, flat in zip(self._parts(), state, strict=True):
            if part:
                fill(part, flat)

    def state(self) -> list[Flat]:
        """The weights, the two moments and the average."""
        return [flatten(part) for part in self._parts()]

    @torch.no_grad()
    def step(self, step: int, schedule: float) -> None:
        """Takes step number ``step`` at the share ``schedule`` of the peak rates, and clears the gradients."""
        torch.nn.utils.clip_grad_norm_(self._weights, self._constants["longest_gradient"])
        tensors = zip(self._rule["tensors"], self._weights, self._momentum, self._squares, strict=True)
        for rule, weight, momentum, squares in tensors:
            gradient = weight.grad
            weight.grad = None
            if rule is None or gradient is None:
                continue
            lr = schedule * rule["peak_lr"]
            if rule["method"] == "muon":
                self._muon(weight, gradient, momentum, lr)
            elif rule["method"] == "sgd":
                decayed = gradient.add(weight, alpha=rule["weight_decay"])
                weight.sub_(_nesterov(decayed, momentum, self._constants["sgd_momentum"]), alpha=lr)
            else:
                weight.mul_(1 - lr * rule["weight_decay"])
                weight.sub_(self._adam(gradient, momentum, squares, step), alpha=lr)
        averaged_steps = step + 1 - self._rule["first_averaged_step"]
        if averaged_steps > 0:
            self._average = self._average or self._zeros()
            for mean, weight in zip(self._average, self._weights, strict=True):
                mean.lerp_(weight, 1 / averaged_steps)

    def _adam(self, gradient: Tensor, mean: Tensor, squares: Tensor, step: int) -> Tensor:
        beta1, beta2 = self._constants["adam_decays"]
        mean.lerp_(gradient, 1 - beta1)
        squares.lerp_(gradient.square(), 1 - beta2)
        root = (squares / (1 - beta2 ** (step + 1))).sqrt() + self._constants["adam_epsilon"]
        return mean / (1 - beta1 ** (step + 1)) / root

    def _muon(self, weight: Tensor, gradient: Tensor, momentum: Tensor, lr: float) -> None:
        direction = _nesterov(gradient, momentum, self._constants["muon_momentum"]).flatten(1)
        direction = direction / (direction.norm() + 1e-15)
        a, b, c = self._constants["muon_polynomial"]
        for _ in range(self._constants["muon_iterations"]):
            gram = direction @ direction.T
            direction = a * direction + (b * gram + c * gram @ gram) @ direction
        # Batch norm ignores the length of a filter. Resetting it keeps the learning rate's meaning.
        weight.mul_(math.sqrt(len(weight)) / weight.norm().clamp(min=1e-12))
        weight.sub_(direction.view(weight.shape), alpha=lr)

    def _parts(self) -> list[list[Tensor]]:
        return [self._weights, self._momentum, self._squares, self._average]

    def _zeros(self) -> list[Tensor]:
        return [torch.zeros_like(weight) for weight in self._weights]


def _nesterov(gradient: Tensor, momentum: Tensor, rate: float) -> Tensor:
    return gradient.add(momentum.mul_(rate).add_(gradient), alpha=rate)
