"""Runs a backbone's ONNX graph in PyTorch, in f32.

It knows the operators of the built-in backbones, and a few more that are common. The library compares its first
features with its own, and keeps to the CPU after an error or a difference.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import _precision, _transfer
from ._layers import Flat


class Constant(TypedDict):
    name: str
    dtype: str
    shape: list[int]


class Node(TypedDict):
    op: str
    # An empty name stands for an input that is left out.
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Graph(TypedDict):
    input: str
    output: str
    constants: list[Constant]
    nodes: list[Node]


class Backbone:
    def __init__(self, graph: Graph, contents: list[bytes], device: torch.device) -> None:
        unknown = {node["op"] for node in graph["nodes"]} - OPERATORS.keys()
        if unknown:
            raise NotImplementedError(f"siamlda has no {', '.join(sorted(unknown))} for it")
        self.graph = graph
        self.device = device
        self.constants: dict[str, Any] = {"": None}
        for constant, content in zip(graph["constants"], contents, strict=True):
            array = np.frombuffer(content, constant["dtype"]).reshape(constant["shape"])
            # Integers are shapes and positions. As Python's numbers they never cost a wait for the device.
            self.constants[constant["name"]] = (
                torch.from_numpy(array.copy()).to(device) if array.dtype.kind == "f" else array.tolist()
            )
        self.last_readers = {name: index for index, node in enumerate(graph["nodes"]) for name in node["inputs"]}

    @torch.no_grad()
    def features(self, pixels: Flat) -> Flat:
        with _precision.without_tf32(self.device), _precision.autocast(self.device, bf16=False):
            return self._run(_transfer.upload_images(pixels, self.device)).cpu().numpy()

    def _run(self, images: Tensor) -> Tensor:
        values = {**self.constants, self.graph["input"]: images}
        for index, node in enumerate(self.graph["nodes"]):
            inputs = [values[name] for name in node["inputs"]]
            values[node["outputs"][0]] = OPERATORS[node["op"]](*inputs, **node["attributes"])
            for name in set(node["inputs"]) - {self.graph["output"]}:
                if self.last_readers[name] == index:
                    del values[name]
        features: Tensor = values[self.graph["output"]]
        return features


def _even_padding(pads: list[int] | None) -> list[int]:
    """ONNX lists top, left, bottom and right."""
    pads = pads or [0, 0, 0, 0]
    if pads[:2] != pads[2:]:
        raise NotImplementedError("siamlda has no uneven padding for it")
    return pads[:2]


def _conv(maps: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    padding = _even_padding(given.get("pads"))
    strides = given.get("strides", 1)
    return functional.conv2d(maps, weight, bias, strides, padding, given.get("dilations", 1), given.get("group", 1))


def _max_pool(maps: Tensor, *, kernel_shape: list[int], ceil_mode: int = 0, **given: Any) -> Tensor:
    padding = _even_padding(given.get("pads"))
    strides = given.get("strides", 1)
    return functional.max_pool2d(maps, kernel_shape, strides, padding, given.get("dilations", 1), bool(ceil_mode))


def _gemm(left: Tensor, right: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    left = left.T if given.get("transA") else left
    right = right.T if given.get("transB") else right
    bias = left.new_zeros(()) if bias is None else bias
    return torch.addmm(bias, left, right, alpha=given.get("alpha", 1), beta=given.get("beta", 1))


def _reshape(values: Tensor, shape: list[int], *, allowzero: int = 0) -> Tensor:
    """A size of 0 copies that axis of the input."""
    return values.reshape([size if size or allowzero else values.shape[axis] for axis, size in enumerate(shape)])


def _pad(values: Tensor, pads: list[int]) -> Tensor:
    """ONNX lists all starts and then all ends. PyTorch takes pairs, from the last axis back."""
    axes = reversed(range(values.ndim))
    return functional.pad(values, [pads[side + axis] for axis in axes for side in (0, values.ndim)])


def _slice(values: Tensor, starts: list[int], ends: list[int], axes: list[int]) -> Tensor:
    ranges = [slice(None)] * values.ndim
    for start, end, axis in zip(starts, ends, axes, strict=True):
        ranges[axis] = slice(start, end)
    return values[tuple(ranges)]


def _gather(values: Tensor, positions: int | list[int], *, axis: int = 0) -> Tensor:
    """One position removes the axis, and a list keeps it."""
    index: list[Any] = [slice(None)] * values.ndim
    index[axis] = positions
    return values[tuple(index)]


def _layer_norm(values: Tensor, gain: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    shape = values.shape[given.get("axis", -1) :]
    return functional.layer_norm(values, shape, gain, bias, given.get("epsilon", 1e-5))


def _batch_norm(maps: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, **given: Any) -> Tensor:
    return functional.batch_norm(maps, mean, variance, gain, bias, eps=given.get("epsilon", 1e-5))


def _reduce_mean(values: Tensor, axes: list[int] | None = None, *, keepdims: int = 1, **_: Any) -> Tensor:
    return values.mean(axes, keepdim=bool(keepdims))


# Each takes a node's inputs in order, and its attributes by name.
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "BatchNormalization": _batch_norm,
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Div": torch.div,
    "Flatten": lambda values, axis=1: values.reshape(values.shape[:axis].numel(), -1),
    "Gather": _gather,
    "Gelu": functional.gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda maps: maps.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda maps: maps.amax((2, 3), keepdim=True),
    "HardSigmoid": lambda values, alpha=0.2, beta=0.5: (alpha * values + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda values: values,
    "LayerNormalization": _layer_norm,
    "MatMul": torch.matmul,
    "MaxPool": _max_pool,
    "Mul": torch.mul,
    "Pad": _pad,
    "ReduceMean": _reduce_mean,
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda values, axis=-1: values.softmax(axis),
    "Sub": torch.sub,
    "Transpose": lambda values, perm: values.permute(perm),
}
