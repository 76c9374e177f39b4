"""The library's networks as PyTorch layers, and their weights as its one flat array."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Flat = NDArray[np.float32]


class HardGelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values * (0.5 + values / 4).clamp(0, 1)


class Layers(nn.Module):
    """From normalised N×C×H×W images to the network's outputs. A feature vector is an image of one pixel."""

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__()
        architecture = layout["architecture"]
        self.global_pool: str = architecture["global_pool"]
        self.blocks = nn.Sequential()
        channels = layout["input"][2]
        for conv in architecture["conv"]:
            self.blocks.append(_block(channels, conv, layout["epsilon"]))
            channels = conv["channels"]
        self.head = nn.Sequential(nn.Dropout(architecture["head_dropout"]))
        for hidden, shape in zip(architecture["hidden"], layout["linear"], strict=False):
            self.head.extend([nn.Linear(*shape), nn.ReLU(), nn.Dropout(hidden["dropout"])])
        self.head.append(nn.Linear(*layout["linear"][-1]))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.blocks(images)
        # As in the library, only the convolutions run at a lower precision.
        with torch.autocast(images.device.type, enabled=False):
            maps = maps.to(next(self.head.parameters()).dtype)
            if self.global_pool == "none":
                features = maps.permute(0, 2, 3, 1).flatten(1)
            else:
                features = maps.mean((2, 3)) if self.global_pool == "average" else maps.flatten(2).max(2).values
            outputs: Tensor = self.head(features)
        return outputs

    def tensors(self) -> list[Tensor]:
        """Parameters and batch-norm statistics, in the order of the flat array."""
        return [tensor for tensor in self.state_dict(keep_vars=True).values() if tensor.is_floating_point()]


def _block(channels: int, conv: dict[str, Any], epsilon: float) -> nn.Sequential:
    activations = {"relu": nn.ReLU, "hard-gelu": HardGelu, "none": nn.Identity}
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=nn.Conv2d(channels, conv["channels"], 3, padding=1, bias=False).requires_grad_(not conv["whiten"]),
        norm=nn.BatchNorm2d(conv["channels"], epsilon),
        activation=activations[conv["activation"]](),
        dropout=nn.Dropout(conv["dropout"]),
        pool=nn.MaxPool2d(2) if conv["pool"] else nn.Identity(),
    )
    return nn.Sequential(layers)


def flatten(tensors: Sequence[Tensor]) -> Flat:
    parts = [_as_stored(tensor).flatten().float() for tensor in tensors]
    return torch.cat(parts).cpu().numpy() if parts else np.empty(0, np.float32)


def fill(tensors: Sequence[Tensor], flat: Flat) -> None:
    parts = torch.split(torch.from_numpy(flat), [tensor.numel() for tensor in tensors])
    for tensor, values in zip(tensors, parts, strict=True):
        view = _as_stored(tensor)
        view.copy_(values.view(view.shape))


def _as_stored(tensor: Tensor) -> Tensor:
    """A view with the library's axes: row, column, input, output."""
    return tensor.detach().permute({4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}[tensor.ndim])
