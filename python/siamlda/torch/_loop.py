"""PyTorch as a learner of the library's training loop, on one process or several."""

from __future__ import annotations

import contextlib
import json
import signal
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import _native
from .._compute import Compute
from . import _group
from ._layers import Flat, Layers, flatten
from ._optimizer import Optimizer
from ._plan import Plan


class Run:
    """One process's part in a run. Only the first process touches the run folder, so no disk need be shared."""

    def __init__(self, training: _native.Training, compute: Compute, device: torch.device, bf16: bool) -> None:
        self.compute = compute
        self.device = device
        self.bf16 = bf16
        self.rank, self.world = _group.rank_and_world()
        self.session, self.plan, state = self._start(training)
        if self.plan["batch_size"] < 2 * self.world:
            raise ValueError(
                f"a batch of {self.plan['batch_size']} is too small for {self.world} processes; use fewer, or start "
                "again with `force=True` and a larger `batch_size=`"
            )
        self.layers = Layers(self.plan["layout"]).to(device)
        self.optimizer = Optimizer(self.layers.tensors(), self.plan["update_rule"], state)
        self.module: nn.Module = self.layers
        if _group.is_joined():
            self.module = nn.parallel.DistributedDataParallel(self.layers)
        # The whole batch's outputs, from a forward pass until its backward pass.
        self._outputs = torch.empty(0)
        self._signals: list[int] = []

    def _start(self, training: _native.Training) -> tuple[_native.Session, Plan, list[Flat]]:
        if self.rank == 0:
            session = _native.Session.lead(training, self.compute)
            state = session.restore(self.compute)
            plan: Plan = json.loads(session.plan())
            _group.from_leader((plan, state))
            return session, plan, state
        handed_over: tuple[Plan, list[Flat]] | None = _group.from_leader(None)
        assert handed_over is not None
        plan, state = handed_over
        session = _native.Session.follow(training, plan["settings"], plan["data"], plan["first_step"], self.compute)
        return session, plan, state

    def train(self) -> None:
        """Takes the remaining steps. After a signal it saves the run and raises ``KeyboardInterrupt``."""
        with _noting_signals(self._signals):
            try:
                self.session.train(self, self.compute)
            except KeyboardInterrupt:
                # torchrun ends every process once one has left, so none leaves before the checkpoint is written.
                _group.from_leader(None)
                raise

    def differentiate(self, step: int, pixels: Flat, labels: list[int]) -> float:
        """A step without its update, to check a device by: leaves the gradient in the layers, and returns the loss."""
        loss, gradient = self.session.loss(step, *self.forward(step, pixels, labels))
        self.backward(gradient)
        return loss

    def forward(self, step: int, pixels: Flat, labels: list[int]) -> tuple[NDArray[np.float64], list[int]]:
        if self.device.type == "cuda":
            # Each thread has its own current GPU, and the loop calls from one of the library's.
            torch.cuda.set_device(self.device)
        # Seeding each step makes dropout the same after a resume.
        torch.manual_seed(hash((self.plan["seed"], step, self.rank)))
        images = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            outputs: Tensor = self.module(images)
        own_labels = torch.tensor(labels, dtype=torch.int64, device=self.device)
        self._outputs, all_labels = _group.global_batch(outputs, own_labels)
        return self._outputs.detach().cpu().double().numpy(), all_labels.tolist()

    def backward(self, gradient: NDArray[np.float64]) -> None:
        outputs = self._outputs
        torch.autograd.backward(outputs, torch.from_numpy(gradient).view_as(outputs).to(outputs))

    def update(self, step: int, schedule: float) -> None:
        self.optimizer.step(step, schedule)

    def weights(self) -> Flat:
        return flatten(self.layers.tensors())

    def state(self) -> list[Flat]:
        return self.optimizer.state()

    def should_stop(self, asked: bool) -> bool:
        return _group.any_process(asked or bool(self._signals), self.device)


@contextlib.contextmanager
def _noting_signals(received: list[int]) -> Iterator[None]:
    """Ctrl-C and a scheduler's SIGTERM must wait for the end of a step, where all processes can stop together."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
