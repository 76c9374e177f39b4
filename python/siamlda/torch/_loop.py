"""PyTorch as a learner of the library's training loop, on one process or several."""

from __future__ import annotations

import contextlib
import json
import signal
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from .. import _native
from .._compute import Compute
from . import _group, _precision, _transfer
from ._layers import Flat, Layers, flatten
from ._optimizer import Optimizer
from ._plan import Blueprint, Plan


class Learner:
    """The library's ``Learner`` on one device. A step waits for the device once, when the loss needs the outputs."""

    rank = 0
    world = 1

    def __init__(self, blueprint: Blueprint, state: list[Flat], device: torch.device, bf16: bool) -> None:
        self.device = device
        self.bf16 = bf16
        self.seed = blueprint["seed"]
        self.layers = Layers(blueprint["layout"])
        self.layers.prepare_for(device)
        self.optimizer = Optimizer(self.layers.tensors(), blueprint["update_rule"], state)
        self.module: nn.Module = self.layers
        self._has_dropout = any(isinstance(module, nn.Dropout) and module.p for module in self.layers.modules())
        # From a forward pass until its backward pass.
        self._outputs = torch.empty(0)

    def forward(self, step: int, pixels: Flat, labels: list[int]) -> tuple[NDArray[np.float64], list[int]]:
        if self._has_dropout:
            # Seeding each step makes dropout the same after a resume.
            torch.manual_seed(hash((self.seed, step, self.rank)))
        images = _transfer.upload_images(pixels, self.device)
        with _precision.without_tf32(self.device), _precision.autocast(self.device, self.bf16):
            self._outputs = self.module(images)
        # MPS has no float64, so the values are widened on the host, and narrowed there on their way back.
        return self._outputs.detach().cpu().double().numpy(), labels

    def backward(self, gradient: NDArray[np.float64]) -> None:
        narrowed = torch.from_numpy(gradient).reshape(self._outputs.shape).to(self._outputs.dtype)
        with _precision.without_tf32(self.device):
            torch.autograd.backward(self._outputs, _transfer.upload(narrowed, self.device))

    def update(self, step: int, schedule: float) -> None:
        with _precision.without_tf32(self.device):
            self.optimizer.step(step, schedule)

    def weights(self) -> Flat:
        return flatten(self.layers.tensors())

    def snapshot(self) -> Callable[[], Flat]:
        copies = self.optimizer.copy_weights()
        return lambda: flatten(copies)

    def state(self) -> list[Flat]:
        return self.optimizer.state()

    def should_stop(self, asked: bool) -> bool:
        return asked


class Run(Learner):
    """One process's part in a run. Only the first process touches the run folder, so no disk need be shared.

    The processes exchange outputs and the wish to stop between their hosts, so these cost no wait for a device.
    """

    def __init__(self, training: _native.Training, compute: Compute, device: torch.device, bf16: bool) -> None:
        self.compute = compute
        self.rank, self.world = _group.rank_and_world()
        self.session, self.plan, state = self._start(training)
        if self.plan["batch_size"] < 2 * self.world:
            raise ValueError(
                f"a batch of {self.plan['batch_size']} is too small for {self.world} processes; use fewer, or start "
                "again with `force=True` and a larger `batch_size=`"
            )
        super().__init__(self.plan, state, device, bf16)
        if _group.is_joined():
            self.module = nn.parallel.DistributedDataParallel(self.layers)
        # This process's part of the whole batch.
        self._own_rows = slice(None)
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
        own_outputs, _ = super().forward(step, pixels, labels)
        outputs, all_labels, self._own_rows = _group.joined_batch(torch.from_numpy(own_outputs), torch.tensor(labels))
        return outputs.numpy(), all_labels.tolist()

    def backward(self, gradient: NDArray[np.float64]) -> None:
        own = gradient.reshape(-1, self._outputs.shape[1])[self._own_rows]
        # The processes' gradients should add up, and DistributedDataParallel averages them.
        super().backward(self.world * own)

    def should_stop(self, asked: bool) -> bool:
        return _group.any_process(asked or bool(self._signals))


@contextlib.contextmanager
def _noting_signals(received: list[int]) -> Iterator[None]:
    """A signal to stop must wait for the end of a step, where all processes can stop together."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    handlers = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
