"""How many images a second the training loop can give a GPU: sampling, augmentation, the loss and the way to Python.

python benches/feeding.py mnist --threads 2
"""

import argparse
import contextlib
import json
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from siamlda import _inputs, _native
from siamlda._compute import Compute, Listener

Floats = NDArray[np.float32]


class InstantLearner:
    """It takes no time: its outputs are drawn once, and it learns nothing."""

    rank = 0
    world = 1

    def __init__(self, state: list[Floats], outputs: NDArray[np.float64], images_wanted: int) -> None:
        self._state = state
        self._outputs = outputs
        self._images_wanted = images_wanted
        self.images = 0

    def forward(self, step: int, pixels: Floats, labels: list[int]) -> tuple[NDArray[np.float64], list[int]]:
        self.images += len(pixels)
        return self._outputs[: len(labels)], labels

    def backward(self, gradient: NDArray[np.float64]) -> None:
        pass

    def update(self, step: int, schedule: float) -> None:
        pass

    def weights(self) -> Floats:
        return self._state[0]

    def snapshot(self) -> Callable[[], Floats]:
        return self.weights

    def state(self) -> list[Floats]:
        return self._state

    def should_stop(self, asked: bool) -> bool:
        return asked or self.images >= self._images_wanted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--images", type=int, default=500_000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    compute = Compute(options.threads, listener=Listener(False))
    data = _inputs.labelled(options.data, None, compute)[0]
    settings = [("val_fraction", "0"), ("epochs", "10000"), *(pair.partition("=")[::2] for pair in options.set)]
    session = _native.Session.lead(_native.Training(data, None, None, settings, False), compute)
    state = session.restore(compute)
    plan = json.loads(session.plan())
    outputs = np.random.default_rng(0).normal(size=(plan["batch_size"], plan["layout"]["nodes"][-1]["shape"][2]))
    learner = InstantLearner(state, outputs, options.images)

    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    # The loop reports the learner's wish to stop as an interruption.
    with contextlib.suppress(KeyboardInterrupt):
        session.train(learner, compute)
    wall_rate = learner.images / (time.perf_counter() - wall_start)
    cpu_rate = learner.images / (time.process_time() - cpu_start)
    augment = next(line for line in plan["settings"].splitlines() if line.startswith("augment"))
    print(f"batch {plan['batch_size']}, {augment}")
    print(f"{wall_rate:.0f} images a second on {options.threads} threads; {cpu_rate:.0f} a second of CPU time")


if __name__ == "__main__":
    main()
