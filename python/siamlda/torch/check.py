"""``python -m siamlda.torch.check``: checks a GPU against the CPU's results, and then benchmarks it."""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import _inputs, _native
from .._compute import Compute, Listener
from . import _device, _precision, _transfer
from ._layers import Layers, flatten
from ._loop import Run

# Limits of the relative difference from the CPU. A gradient differs most, since rounding flips ReLUs near zero.
LOSS_LIMIT = 1e-3
GRADIENT_LIMIT = 0.02
DESCRIPTOR_LIMIT = 1e-3
# Two runs of one epoch draw different dropout masks, so they agree only this well.
ACCURACY_LIMIT = 0.03
# The steps that are not timed, since they compile and allocate.
WARM_UP_STEPS = 5
MOST_EPOCHS = 20
# A step of the library should take at most this many bare steps.
STEP_RATIO_GOAL = 1.3


class _TimedRun(Run):
    """Stops after a number of steps, and notes when each ended."""

    def time_steps(self, count: int) -> float:
        """The median seconds of a step. Each step waits for its outputs, so the device cannot fall behind."""
        self._count = WARM_UP_STEPS + count
        self._ends: list[float] = []
        with contextlib.suppress(KeyboardInterrupt):
            self.train()
        if len(self._ends) < self._count:
            raise KeyboardInterrupt
        return float(np.median(np.diff(self._ends[WARM_UP_STEPS - 1 :])))

    def should_stop(self, asked: bool) -> bool:
        self._ends.append(time.perf_counter())
        return super().should_stop(asked or len(self._ends) == self._count)


class _Check:
    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        self.options = options
        self.device = device
        self.failures = 0
        self.on_cpu = Compute(options.threads, "f32", Listener(False))
        self.data = _inputs.labelled(options.data, None, self.on_cpu)[0]

    def on_device(self, precision: str) -> Compute:
        return Compute(self.options.threads, "f32", Listener(False), _device.Device(self.device, precision))

    def training(self, **settings: object) -> _native.Training:
        pairs = [tuple(pair.partition("=")[::2]) for pair in self.options.set]
        pairs += [(key, str(value)) for key, value in settings.items()]
        return _native.Training(self.data, None, None, pairs, False)

    def judge(self, what: str, difference: float, limit: float) -> None:
        passed = difference <= limit
        self.failures += not passed
        _say(f"{'ok    ' if passed else 'FAILED'} {what}: differs by {difference:.1e}, and the limit is {limit:g}")

    def compare_a_step(self) -> None:
        """In f32, against PyTorch on the CPU, which the project's tests compare with its own kernels."""
        losses = []
        gradients = []
        for device in (self.device, torch.device("cpu")):
            run = Run(self.training(epochs=1), self.on_device("f32"), device, bf16=False)
            for module in run.layers.modules():
                if isinstance(module, torch.nn.Dropout):
                    module.eval()
            losses.append(run.differentiate(0, *run.session.batch(0, 0, 1)))
            gradients.append(flatten([weight.grad for weight in run.layers.parameters() if weight.grad is not None]))
        self.judge("the loss of a step", _relative_difference(*losses), LOSS_LIMIT)
        self.judge("the gradient of a step", _relative_difference(*gradients), GRADIENT_LIMIT)

    def compare_an_epoch(self) -> float:
        """Against the library's own kernels. Returns the seconds of the epoch on the device."""
        model, expected, _ = self.training(epochs=1).run(self.on_cpu)
        images = self.data.preferring(["test"])
        embedder = _native.Embedder.from_model(model, "discriminant")
        descriptors = [embedder.embed(images, where) for where in (self.on_device("f32"), self.on_cpu)]
        self.judge("the descriptors of one model", _relative_difference(*descriptors), DESCRIPTOR_LIMIT)
        _, found, _ = self.training(epochs=1).run(self.on_device(self.options.precision))
        what = f"the accuracy after one epoch ({_accuracy(found):.4f}, and {_accuracy(expected):.4f} on the CPU)"
        self.judge(what, abs(_accuracy(found) - _accuracy(expected)), ACCURACY_LIMIT)
        return float(json.loads(found)["training_seconds"])

    def train_longer(self, epoch_seconds: float) -> None:
        epochs = int(np.clip(self.options.seconds / epoch_seconds, 1, MOST_EPOCHS))
        _, scores, _ = self.training(epochs=epochs).run(self.on_device(self.options.precision))
        _say(
            f"accuracy {_accuracy(scores):.4f} after {epochs} epochs in {json.loads(scores)['training_seconds']:.1f} s"
        )

    def benchmark(self) -> None:
        steps = self.options.steps
        bf16 = _device.Device(self.device, self.options.precision).bf16
        training = self.training(epochs=WARM_UP_STEPS + steps)
        run = _TimedRun(training, self.on_device(self.options.precision), self.device, bf16)
        ours = run.time_steps(steps)
        _say(f"siamlda:   {1e3 * ours:.2f} ms a step, {run.plan['batch_size'] / ours:.0f} images/s")
        bare = _time_bare_loop(run, steps, compiled=self.options.compile)
        _say(f"bare loop: {1e3 * bare:.2f} ms a step, {'compiled' if self.options.compile else 'not compiled'}")
        _say(f"a step takes {ours / bare:.2f} times the bare loop's, and the goal is {STEP_RATIO_GOAL}")


def _time_bare_loop(run: Run, steps: int, compiled: bool) -> float:
    """The seconds of a step with the same layers, cross-entropy, AdamW, and one batch that stays on the device."""
    pixels, labels = run.session.batch(0, 0, 1)
    images = _transfer.upload_images(pixels, run.device)
    layers = Layers(run.plan["layout"])
    layers.prepare_for(run.device)
    targets = torch.tensor(labels, device=run.device) % run.plan["layout"]["nodes"][-1]["shape"][2]
    optimizer = torch.optim.AdamW(layers.parameters(), fused=run.device.type == "cuda")

    def loss_of_batch() -> Tensor:
        with _precision.autocast(run.device, run.bf16):
            return torch.nn.functional.cross_entropy(layers(images), targets)

    forward: Callable[[], Tensor] = torch.compile(loss_of_batch) if compiled else loss_of_batch

    def time_steps(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            torch.autograd.backward(forward())
            optimizer.step()
        # Reading a weight waits for the last step.
        next(layers.head.parameters()).sum().item()
        return (time.perf_counter() - started) / count

    time_steps(WARM_UP_STEPS)
    return statistics.median(time_steps(max(steps // 3, 1)) for _ in range(3))


def _relative_difference(found: ArrayLike, expected: ArrayLike) -> float:
    return float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(np.asarray(expected)))


def _accuracy(scores: str) -> float:
    """On the test images, or else on the validation images."""
    parsed = json.loads(scores)
    metrics = parsed["test"] or parsed["validation"]
    if metrics is None:
        raise ValueError("the check needs data with test or validation images")
    return float(metrics["accuracy"])


def _say(line: str) -> None:
    print(line, flush=True)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m siamlda.torch.check", description=__doc__)
    parser.add_argument("data", nargs="?", default="mnist", help="a folder with MNIST's files (default: download it)")
    parser.add_argument("--device", choices=["auto", "cuda", "mps", "torch-cpu"], default="auto")
    parser.add_argument("--precision", choices=["auto", "f32", "bf16"], default="auto", help="of training on the GPU")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in `siamlda train`")
    parser.add_argument("--seconds", type=float, default=45, help="the most time for the longer training")
    parser.add_argument("--steps", type=int, default=60, help="the steps to time")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave the bare loop uncompiled")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command. The exit status is 1 if the device's results differ from the CPU's; speed has no part in it."""
    options = _parse(arguments)
    try:
        device = _device.find(options.device)
        if device is None:
            raise ValueError("PyTorch sees no GPU to check; install a build of it for this machine's GPU")
        _say(f"siamlda {_native.__version__}, PyTorch {torch.__version__}, {_device.Device(device).name}")
        check = _Check(options, device)
        check.compare_a_step()
        check.train_longer(check.compare_an_epoch())
        check.benchmark()
    except (ValueError, OSError, FloatingPointError, RuntimeError) as error:
        print(f"error: {_native.with_flags(str(error))}", file=sys.stderr)
        return 1
    return 1 if check.failures else 0


if __name__ == "__main__":
    sys.exit(main())
