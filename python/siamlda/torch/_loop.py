"""The steps of a run, on one process or several. The library supplies batches and the loss, and keeps the folder."""

from __future__ import annotations

import contextlib
import json
import signal
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import _native
from .._compute import Compute
from . import _group
from ._layers import Flat, Layers, flatten
from ._optimizer import Optimizer


class Run:
    """One process's part in a run. Only the first process touches the run folder, so no disk need be shared."""

    def __init__(self, training: _native.Training, compute: Compute, device: torch.device, bf16: bool) -> None:
        self.compute, self.device, self.bf16 = compute, device, bf16
        self.rank, self.world = _group.rank_and_world()
        self.session, self.first_step, state = self._start(training)
        self.plan: dict[str, Any] = json.loads(self.session.plan())
        if self.plan["batch_size"] < 2 * self.world:
            raise ValueError(
                f"a batch of {self.plan['batch_size']} is too small for {self.world} processes; use fewer, or start "
                "again with --force and a larger --batch-size"
            )
        self.layers = Layers(self.plan["layout"]).to(device)
        self.optimizer = Optimizer(self.layers.tensors(), self.plan, state)
        self.module: nn.Module = self.layers
        if _group.is_joined():
            self.module = nn.parallel.DistributedDataParallel(self.layers)

    def _start(self, training: _native.Training) -> tuple[_native.Session, int, list[Flat]]:
        start = None
        if self.rank == 0:
            session = _native.Session(training, None, self.compute)
            start = json.loads(session.plan()), *session.restore(self.compute)
        start = _group.from_leader(start)
        assert start is not None
        plan, step, state = start
        if self.rank > 0:
            session = _native.Session(training, plan["settings"], self.compute)
            if json.loads(session.plan())["data"] != plan["data"]:
                raise ValueError(f"process {self.rank} has other images or labels than the first; give all the same")
        return session, step, state

    def differentiate(self, step: int, pixels: Flat, labels: list[int]) -> float:
        """Leaves the gradient of the global batch's loss in the layers, and returns that loss."""
        # Seeding each step makes dropout the same after a resume.
        torch.manual_seed(hash((self.plan["seed"], step, self.rank)))
        images = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            outputs: Tensor = self.module(images)
        rows, classes = _group.global_batch(outputs, torch.tensor(labels, dtype=torch.int64, device=self.device))
        loss, gradient = self.session.loss(step, rows.detach().cpu().double().numpy(), classes.tolist())
        torch.autograd.backward(rows, torch.from_numpy(gradient).to(rows))
        return loss

    def train(self) -> bool:
        """Takes the remaining steps. Returns false if a signal stopped the run, which is then saved."""
        plan, session = self.plan, self.session
        saved = last = time.monotonic()
        with _noting_signals() as signals:
            for step in range(self.first_step, plan["steps"]):
                loss = self.differentiate(step, *session.batch(step, self.rank, self.world))
                self.optimizer.step(step, session.schedule(step))
                stopping, done, now = _group.any_process(bool(signals), self.device), step + 1, time.monotonic()
                session.record(loss, now - last)
                last = now
                if self.rank == 0:
                    size = plan["batch_size"]
                    self.compute.listener.progress("training", "images", done * size, plan["steps"] * size)
                    if done % plan["steps_per_epoch"] == 0:
                        session.close_epoch(flatten(self.layers.tensors()), self.compute)
                    if stopping or done == plan["steps"] or now - saved >= plan["checkpoint_seconds"]:
                        session.save(self.optimizer.state(), self.compute)
                        saved = time.monotonic()
                if stopping:
                    # torchrun ends every process once one has left, so none leaves before the checkpoint is written.
                    return _group.from_leader(False)
        return True

    def finish(self) -> dict[str, Any]:
        """Completes the run folder, and returns the scores. Only for the first process."""
        return dict(json.loads(self.session.finish(self.optimizer.final_weights(), self.compute)[1]))


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Ctrl-C and a scheduler's SIGTERM must wait for the end of a step, where all processes can stop together."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
