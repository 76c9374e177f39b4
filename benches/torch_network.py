"""A siamlda network description as a plain PyTorch module, the KL loss and Muon: the peer and the oracle."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tomllib
import torch
from torch import Tensor, nn

NETWORKS = Path(__file__).parent.parent / "crates/siamlda/src/net/networks"
INPUTS = {"mnist": (1, 28, 28), "photo": (3, 64, 64)}
# What `siamlda train` builds for a few thousand photographs. `speed.py` checks that it still does.
# Hard GELU is hardswish(1.5 x) / 1.5, and the neighbouring layers can absorb both factors. So it is one operation.
PHOTO = {
    "conv": [{"channels": 24, "activation": "hardswish", "whiten": True}]
    + [
        {"channels": channels, "activation": "hardswish", "pool": pool}
        for channels in (32, 64, 128, 256)
        for pool in (True, False)
    ],
    "global_pool": "max",
}
MUON_MOMENTUM = 0.6
MUON_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
MUON_ITERATIONS = 3


class HardGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (0.5 + x / 4).clamp(0, 1)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "hard-gelu": HardGelu,
    "hardswish": nn.Hardswish,
}


class FlattenChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def build(description: dict[str, Any], shape: tuple[int, int, int], outputs: int) -> nn.Sequential:
    """`shape` is channels, height and width. The description's dropout is left out."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    for block in description["conv"]:
        convolution = nn.Conv2d(channels, block["channels"], 3, padding=1, bias=False)
        layers += [convolution.requires_grad_(not block.get("whiten")), nn.BatchNorm2d(block["channels"])]
        layers.append(ACTIVATIONS[block.get("activation", "relu")]())
        if block.get("pool"):
            layers.append(nn.MaxPool2d(2))
            height, width = height // 2, width // 2
        channels = block["channels"]
    if pool := {"average": nn.AdaptiveAvgPool2d, "max": nn.AdaptiveMaxPool2d}.get(description.get("global_pool", "")):
        layers.append(pool(1))
        height = width = 1
    layers.append(FlattenChannelsLast())
    inputs = channels * height * width
    for hidden in description.get("hidden", []):
        layers += [nn.Linear(inputs, hidden["units"]), nn.ReLU(inplace=True)]
        inputs = hidden["units"]
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


def named_network(name: str) -> nn.Sequential:
    description = PHOTO if name == "photo" else tomllib.loads((NETWORKS / f"{name}.toml").read_text())
    return build(description, INPUTS[name], 9)


class Muon:
    """siamlda's Muon for the filters, with the same saving of products, and AdamW for the other weights."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        trained = [weight for weight in network.parameters() if weight.requires_grad]
        self.filters = [weight for weight in trained if weight.dim() == 4]
        self.momenta = [torch.zeros_like(weight) for weight in self.filters]
        self.adam = torch.optim.AdamW([weight for weight in trained if weight.dim() != 4], fused=True)
        self.dtype = dtype

    def step(self) -> None:
        self.adam.step()
        for weight, momentum in zip(self.filters, self.momenta, strict=True):
            assert weight.grad is not None
            torch.add(weight.grad, momentum, alpha=MUON_MOMENTUM, out=momentum)
            nesterov = weight.grad.add_(momentum, alpha=MUON_MOMENTUM)
            # With channels last, these are views.
            direction = self._orthogonalise(nesterov.permute(0, 2, 3, 1).flatten(1).to(self.dtype))
            matrix = weight.detach().permute(0, 2, 3, 1).flatten(1)
            matrix.mul_(len(matrix) ** 0.5 / matrix.norm()).sub_(direction, alpha=0.01)

    def _orthogonalise(self, wide: Tensor) -> Tensor:
        a, b, c = MUON_POLYNOMIAL
        gram = wide @ wide.T
        squared_norm = gram.diagonal().sum()
        gram /= squared_norm
        product = None
        for iteration in range(MUON_ITERATIONS):
            factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal().add_(a)
            product = factor / squared_norm.sqrt() if product is None else factor @ product
            if iteration + 1 < MUON_ITERATIONS:
                gram = factor @ gram @ factor
        assert product is not None
        return product @ wide


def kl_loss(descriptors: Tensor, labels: Tensor) -> Tensor:
    """The harmonic-mean KL loss with its default shrinkage, by autograd. Labels run from 0 without gaps."""
    y = descriptors.double()
    members = nn.functional.one_hot(labels).double()
    (rows, dim), classes = y.shape, members.shape[1]
    means = members.T @ y / members.sum(0)[:, None]
    residuals = y - means[labels]
    within = residuals.T @ residuals / rows
    shrinkage = min(max(dim / (rows - classes), 0.01), 0.5)
    ridge = shrinkage * within.trace() / dim + 1e-6 * (y - y.mean(0)).square().mean()
    covariance = (1 - shrinkage) * within + ridge * torch.eye(dim)
    first, second = torch.triu_indices(classes, classes, 1)
    gaps = means[first] - means[second]
    divergences = 0.5 * (gaps * torch.linalg.solve(covariance, gaps.T).T).sum(1)
    loss: Tensor = (divergences + 1e-4).reciprocal().mean().log()
    return loss
