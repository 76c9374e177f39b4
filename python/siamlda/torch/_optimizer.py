"""The library's optimisers in PyTorch. Every rate and constant comes from the library's update rule.

Their state has the library's form, so either side can resume the other's checkpoint. Tensors that share a rule are
updated together, with the ``_foreach`` operations of PyTorch's own optimisers, and nothing here waits for the device.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ._layers import Flat, fill, flatten
from ._plan import TensorRule, UpdateRule


@dataclass
class _Bundle:
    """Tensors with one rule. Muon stacks its filters, so those also have one shape."""

    rule: TensorRule
    weights: list[Tensor] = field(default_factory=list)
    momentum: list[Tensor] = field(default_factory=list)
    squares: list[Tensor] = field(default_factory=list)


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
        self._bundles = self._bundled()

    def _bundled(self) -> list[_Bundle]:
        bundles: dict[object, _Bundle] = {}
        tensors = zip(self._rule["tensors"], self._weights, self._momentum, self._squares, strict=True)
        for rule, weight, momentum, squares in tensors:
            if rule is None:
                continue
            shape = weight.shape if rule["method"] == "muon" else None
            bundle = bundles.setdefault((*rule.values(), shape), _Bundle(rule))
            bundle.weights.append(weight)
            bundle.momentum.append(momentum)
            bundle.squares.append(squares)
        return list(bundles.values())

    def state(self) -> list[Flat]:
        """The weights, the two moments and the average."""
        return [flatten(part) for part in self._parts()]

    @torch.no_grad()
    def copy_weights(self) -> Sequence[Tensor]:
        """A copy on the device."""
        return torch._foreach_mul(self._weights, 1)

    @torch.no_grad()
    def step(self, step: int, schedule: float) -> None:
        """Takes step number ``step`` at the share ``schedule`` of the peak rates, and clears the gradients."""
        torch.nn.utils.clip_grad_norm_(self._weights, self._constants["longest_gradient"])
        for bundle in self._bundles:
            gradients = [weight.grad for weight in bundle.weights if weight.grad is not None]
            lr = schedule * bundle.rule["peak_lr"]
            if bundle.rule["method"] == "muon":
                self._muon(bundle, gradients, lr)
            elif bundle.rule["method"] == "sgd":
                self._sgd(bundle, gradients, lr)
            else:
                self._adamw(bundle, gradients, lr, step)
        for weight in self._weights:
            weight.grad = None
        averaged_steps = step + 1 - self._rule["first_averaged_step"]
        if averaged_steps > 0:
            self._average = self._average or self._zeros()
            torch._foreach_lerp_(self._average, self._weights, 1 / averaged_steps)

    def _sgd(self, bundle: _Bundle, gradients: list[Tensor], lr: float) -> None:
        torch._foreach_add_(gradients, bundle.weights, alpha=bundle.rule["weight_decay"])
        _add_nesterov_momentum(gradients, bundle.momentum, self._constants["sgd_momentum"])
        torch._foreach_sub_(bundle.weights, gradients, alpha=lr)

    def _adamw(self, bundle: _Bundle, gradients: list[Tensor], lr: float, step: int) -> None:
        beta1, beta2 = self._constants["adam_decays"]
        torch._foreach_lerp_(bundle.momentum, gradients, 1 - beta1)
        torch._foreach_mul_(bundle.squares, beta2)
        torch._foreach_addcmul_(bundle.squares, gradients, gradients, 1 - beta2)
        # The moments start at zero, which the divisions by 1 − βᵗ make up for.
        roots = torch._foreach_div(bundle.squares, 1 - beta2 ** (step + 1))
        torch._foreach_sqrt_(roots)
        torch._foreach_add_(roots, self._constants["adam_epsilon"])
        torch._foreach_mul_(bundle.weights, 1 - lr * bundle.rule["weight_decay"])
        torch._foreach_addcdiv_(bundle.weights, bundle.momentum, roots, -lr / (1 - beta1 ** (step + 1)))

    def _muon(self, bundle: _Bundle, gradients: list[Tensor], lr: float) -> None:
        _add_nesterov_momentum(gradients, bundle.momentum, self._constants["muon_momentum"])
        stacked = torch.stack(gradients)
        # Filters × outputs × the rest.
        directions = self._orthogonalised(stacked.flatten(2))
        weights = torch.stack(bundle.weights)
        # Batch norm ignores the length of a filter. Resetting it keeps the learning rate's meaning.
        lengths = torch.linalg.vector_norm(weights, dim=(1, 2, 3, 4), keepdim=True)
        weights *= math.sqrt(weights.shape[1]) / lengths.clamp(min=1e-12)
        weights.sub_(directions.reshape(weights.shape), alpha=lr)
        torch._foreach_copy_(bundle.weights, weights.unbind())

    def _orthogonalised(self, matrices: Tensor) -> Tensor:
        """The Newton-Schulz iteration, which moves each singular value towards 1."""
        matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-15)
        a, b, c = self._constants["muon_polynomial"]
        for _ in range(self._constants["muon_iterations"]):
            gram = matrices @ matrices.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
        return matrices

    def _parts(self) -> list[list[Tensor]]:
        return [self._weights, self._momentum, self._squares, self._average]

    def _zeros(self) -> list[Tensor]:
        return [torch.zeros_like(weight) for weight in self._weights]


def _add_nesterov_momentum(gradients: list[Tensor], momentum: list[Tensor], rate: float) -> None:
    torch._foreach_mul_(momentum, rate)
    torch._foreach_add_(momentum, gradients)
    torch._foreach_add_(gradients, momentum, alpha=rate)
