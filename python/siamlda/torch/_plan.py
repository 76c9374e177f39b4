"""The structures in which the library describes a network and how to train it. Each mirrors a Rust type."""

from __future__ import annotations

from typing import Literal, TypedDict


class Slot(TypedDict):
    name: str
    shape: list[int]
    role: Literal["filter", "linear", "vector", "fixed"]


class BatchNorm(TypedDict):
    epsilon: float


class Dropout(TypedDict):
    rate: float


class _Node(TypedDict):
    inputs: list[int]
    # Height, width and channels.
    shape: list[int]


Activation = Literal["relu", "hard-gelu", "none"]


class Plain(_Node):
    op: Literal["input", "flatten"]


class Add(_Node):
    op: Literal["add"]
    activation: Activation


class MaxPool(_Node):
    op: Literal["max-pool"]
    kernel: int


class Conv(_Node):
    op: Literal["conv"]
    kernel: int
    stride: int
    groups: int
    filter: Slot
    norm: BatchNorm
    activation: Activation
    dropout: Dropout


class GlobalPool(_Node):
    op: Literal["global-pool"]
    pooling: Literal["average", "max"]


class VectorDropout(_Node, Dropout):
    op: Literal["dropout"]


class Linear(_Node):
    op: Literal["linear"]
    weight: Slot
    relu: bool


Node = Plain | Conv | Add | MaxPool | GlobalPool | VectorDropout | Linear


class Layout(TypedDict):
    nodes: list[Node]
    features_node: int


class BranchLayout(TypedDict):
    layout: Layout
    vectors: bool
    mirror_view: bool
    centre: list[float]
    scale: list[float]


class TensorRule(TypedDict):
    method: Literal["sgd", "adamw", "muon"]
    peak_lr: float
    weight_decay: float


class Constants(TypedDict):
    longest_gradient: float
    sgd_momentum: float
    adam_decays: list[float]
    adam_epsilon: float
    muon_momentum: float
    muon_polynomial: list[float]
    muon_iterations: int


class UpdateRule(TypedDict):
    tensors: list[TensorRule | None]
    first_averaged_step: int
    constants: Constants


class Blueprint(TypedDict):
    layout: Layout
    update_rule: UpdateRule
    seed: int
    batch_size: int


class Plan(Blueprint):
    settings: str
    data: int
    first_step: int
