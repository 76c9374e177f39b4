"""The library's graph as PyTorch layers, and their weights as its one flat array."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from . import _plan, _precision

Flat = NDArray[np.float32]

# On these devices, PyTorch's batch norm gives wrong gradients for maps that lie channels last, and says nothing.
# See https://github.com/pytorch/pytorch/issues/175189.
CHANNELS_FIRST_DEVICES = {"mps"}


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that is right on every device, however its input lies in memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.contiguous() if maps.device.type in CHANNELS_FIRST_DEVICES else maps)


class HardGelu(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values * (0.5 + values / 4).clamp(0, 1)


ACTIVATIONS = {"relu": nn.ReLU, "hard-gelu": HardGelu, "none": nn.Identity}


class Layers(nn.Module):
    """From normalised N×C×H×W images to the network's outputs. A feature vector is an image of one pixel.

    The names under ``blocks`` and ``head`` are the keys of users' state dictionaries, so they must stay.
    """

    def __init__(self, layout: _plan.Layout) -> None:
        super().__init__()
        self.nodes = layout["nodes"]
        self.features_node = layout["features_node"]
        self.blocks = nn.Sequential()
        self.head = nn.Sequential()
        # The activations after the sums of two maps.
        self.joins = nn.Sequential()
        self._last_readers = {read: index for index, node in enumerate(self.nodes) for read in node["inputs"]}
        # For each node, the place of its module in `blocks`, `joins` or `head`.
        self._places = [self._add_modules(node) for node in self.nodes]

    def _add_modules(self, node: _plan.Node) -> int:
        if node["op"] == "conv":
            self.blocks.append(_block(node))
            return len(self.blocks) - 1
        if node["op"] == "add":
            self.joins.append(ACTIVATIONS[node["activation"]]())
            return len(self.joins) - 1
        place = len(self.head)
        if node["op"] == "dropout":
            self.head.append(nn.Dropout(node["rate"]))
        elif node["op"] == "linear":
            inputs, outputs = node["weight"]["shape"]
            self.head.append(nn.Linear(inputs, outputs))
            if node["relu"]:
                self.head.append(nn.ReLU())
        return place

    def prepare_for(self, device: torch.device) -> None:
        """Moves the layers to a device on which the library runs them."""
        layout = torch.contiguous_format if device.type in CHANNELS_FIRST_DEVICES else torch.channels_last
        self.to(device, memory_format=layout)  # type: ignore[call-overload]
        for norm in self.norms():
            # The library measures the statistics after training, so a step need not keep them.
            norm.track_running_stats = False

    def norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]

    def forward(self, images: Tensor) -> Tensor:
        return self._values(images)[len(self.nodes) - 1]

    def outputs_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features are those before whitening."""
        values = self._values(images)
        return values[len(self.nodes) - 1], _as_vectors(values[self.features_node])

    def _values(self, images: Tensor) -> dict[int, Tensor]:
        """Those of the last node and the features node. Every other is freed after its last reader."""
        values = {0: images}
        for index, node in enumerate(self.nodes[1:], start=1):
            values[index] = self._run(node, self._places[index], [values[read] for read in node["inputs"]])
            for read in node["inputs"]:
                if self._last_readers[read] == index and read != self.features_node:
                    del values[read]
        return values

    def _run(self, node: _plan.Node, place: int, inputs: list[Tensor]) -> Tensor:
        values = inputs[0]
        if values.ndim == 2 and node["op"] in ("conv", "global-pool"):
            values = values[:, :, None, None]
        if node["op"] == "conv":
            maps: Tensor = self.blocks[place](values)
            return maps
        if node["op"] == "add":
            joined: Tensor = self.joins[place](values + inputs[1])
            return joined
        if node["op"] == "max-pool":
            return nn.functional.max_pool2d(values, node["kernel"], stride=2, padding=(node["kernel"] - 1) // 2)
        # As in the library, only the convolutions run at a lower precision.
        with _precision.autocast(values.device, bf16=False):
            values = values.to(next(self.head.parameters()).dtype)
            if node["op"] == "flatten":
                return _as_vectors(values)
            if node["op"] == "global-pool":
                return values.mean((2, 3)) if node["pooling"] == "average" else values.flatten(2).max(2).values
            vectors: Tensor = self.head[place](values)
            if node["op"] == "linear" and node["relu"]:
                vectors = self.head[place + 1](vectors)
            return vectors

    def tensors(self) -> list[Tensor]:
        """Parameters and batch-norm statistics, in the order of the flat array."""
        return [tensor for tensor in self.state_dict(keep_vars=True).values() if tensor.is_floating_point()]


def _as_vectors(values: Tensor) -> Tensor:
    """Maps in the library's order: row, column, channel."""
    return values.permute(0, 2, 3, 1).flatten(1) if values.ndim == 4 else values


def _block(node: _plan.Conv) -> nn.Sequential:
    kernel, _, inputs_of_a_group, outputs = node["filter"]["shape"]
    groups = node["groups"]
    inputs = inputs_of_a_group * groups
    conv = nn.Conv2d(inputs, outputs, kernel, node["stride"], padding=kernel // 2, groups=groups, bias=False)
    is_trained = node["filter"]["role"] != "fixed"
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=conv.requires_grad_(is_trained),
        norm=BatchNorm(outputs, node["norm"]["epsilon"]),
        activation=ACTIVATIONS[node["activation"]](),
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
