"""A siamlda network description as a plain PyTorch module, and the KL loss: the peer and the oracle."""

from pathlib import Path
from typing import Any

import tomllib
import torch
from torch import Tensor, nn

NETWORKS = Path(__file__).parent.parent / "crates/siamlda/src/net/networks"
INPUTS = {"mnist": (1, 28, 28), "cifar10": (3, 32, 32), "stl10": (3, 96, 96)}


class HardGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (0.5 + x / 4).clamp(0, 1)


class FlattenChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def build(description: dict[str, Any], shape: tuple[int, int, int], outputs: int, dropout: bool) -> nn.Sequential:
    """`shape` is channels, height and width. Without `dropout`, the description's rates are ignored."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    for block in description["conv"]:
        layers += [nn.Conv2d(channels, block["channels"], 3, padding=1, bias=False), nn.BatchNorm2d(block["channels"])]
        layers.append(HardGelu() if block.get("activation") == "hard-gelu" else nn.ReLU(inplace=True))
        if dropout and block.get("dropout"):
            layers.append(nn.Dropout(block["dropout"]))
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


def paper_network(name: str, dropout: bool = False) -> nn.Sequential:
    return build(tomllib.loads((NETWORKS / f"{name}.toml").read_text()), INPUTS[name], 9, dropout)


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
