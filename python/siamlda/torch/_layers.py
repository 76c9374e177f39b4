"""The library's graph as PyTorch layers, and their weights as its one flat array."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from . import _plan

Flat = NDArray[np.float32]


class HardGelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values * (0.5 + values / 4).clamp(0, 1)


class Layers(nn.Module):
    """From normalised N×C×H×W images to the network's outputs. A feature vector is an image of one pixel.

    The names under ``blocks`` and ``head`` are the keys of users' state dictionaries, so they must stay.
    """

    def __init__(self, layout: _plan.Layout) -> None:
        super().__init__()
        self.nodes = layout["nodes"]
        self.blocks = nn.Sequential()
        self.head = nn.Sequential()
        # For each node, the place of its module in `blocks` or in `head`.
        self._places = [self._add_modules(node) for node in self.nodes]

    def _add_modules(self, node: _plan.Node) -> int:
        if node["op"] == "conv":
            self.blocks.append(_block(node))
            return len(self.blocks) - 1
        place = len(self.head)
        if node["op"] == "dropout":
            self.head.append(nn.Dropout(node["rate"]))
        elif node["op"] == "linear":
            inputs, outputs = node["weight"]["shape"]
            self.head.append(nn.Linear(inputs, outputs))
            if node["relu"]:
                self.head.append(nn.ReLU())
        return place

    def forward(self, images: Tensor) -> Tensor:
        values = {0: images}
        for index, node in enumerate(self.nodes[1:], start=1):
            # A value has one reader, so it is freed once it is read.
            values[index] = self._run(node, self._places[index], values.pop(node["inputs"][0]))
        return values[len(self.nodes) - 1]

    def _run(self, node: _plan.Node, place: int, values: Tensor) -> Tensor:
        if node["op"] == "conv":
            values = self.blocks[place](values)
            return values
        if node["op"] == "max-pool":
            return nn.functional.max_pool2d(values, 2)
        # As in the library, only the convolutions run at a lower precision.
        with torch.autocast(values.device.type, enabled=False):
            values = values.to(next(self.head.parameters()).dtype)
            if node["op"] == "flatten":
                return values.permute(0, 2, 3, 1).flatten(1)
            if node["op"] == "global-pool":
                return values.mean((2, 3)) if node["pooling"] == "average" else values.flatten(2).max(2).values
            values = self.head[place](values)
            if node["op"] == "linear" and node["relu"]:
                values = self.head[place + 1](values)
            return values

    def tensors(self) -> list[Tensor]:
        """Parameters and batch-norm statistics, in the order of the flat array."""
        return [tensor for tensor in self.state_dict(keep_vars=True).values() if tensor.is_floating_point()]


def _block(node: _plan.Conv) -> nn.Sequential:
    _, _, inputs, outputs = node["filter"]["shape"]
    is_trained = node["filter"]["role"] != "fixed"
    activations = {"relu": nn.ReLU, "hard-gelu": HardGelu, "none": nn.Identity}
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=nn.Conv2d(inputs, outputs, 3, padding=1, bias=False).requires_grad_(is_trained),
        norm=nn.BatchNorm2d(outputs, node["norm"]["epsilon"]),
        activation=activations[node["activation"]](),
        dropout=nn.Dropout(node["dropout"]["rate"]),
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
