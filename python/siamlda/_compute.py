"""How a native call runs, and how its progress, notes and warnings reach the user."""

from __future__ import annotations

import importlib.util
import operator
import os
import sys
import time
import warnings
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from . import _native

Device: TypeAlias = Literal["auto", "cpu", "cuda", "mps"]
Precision: TypeAlias = Literal["auto", "f32", "bf16", "int8"]

_DEVICES = get_args(Device)
_BAR_WIDTH = 24
_REDRAW_SECONDS = 0.2


class Listener:
    """Shows notes and a progress bar on standard error. With ``verbose=None``, only if somebody is watching."""

    def __init__(self, verbose: bool | None = None) -> None:
        self._interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._verbose = self._interactive if verbose is None else verbose
        self._task = ""
        self._started = 0.0
        self._drawn = 0.0
        self._done_at_start = 0
        self._line_length = 0

    def progress(self, task: str, unit: str, done: int, total: int) -> None:
        if not (self._verbose and self._interactive):
            return
        now = time.monotonic()
        if done >= total or task != self._task:
            self._draw("")
            self._task = task if done < total else ""
            self._started = now
            self._drawn = now
            self._done_at_start = done
        elif now - self._drawn >= _REDRAW_SECONDS and done > self._done_at_start:
            self._drawn = now
            rate = (done - self._done_at_start) / (now - self._started)
            bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
            self._draw(f"{task} {bar} {done / total:4.0%}  {rate:.0f} {unit}/s  {(total - done) / rate:.0f}s left")

    def note(self, text: str) -> None:
        if self._verbose:
            self._draw("")
            print(_native.printable(text), file=sys.stderr, flush=True)

    def warning(self, text: str) -> None:
        self._draw("")
        warnings.warn(_native.printable(text), UserWarning, stacklevel=_depth_of_caller())

    def _draw(self, line: str) -> None:
        if line or self._line_length:
            print(f"\r{line.ljust(self._line_length)}", end="" if line else "\r", file=sys.stderr, flush=True)
            self._line_length = len(line)


@dataclass(frozen=True)
class Compute:
    """What the native module reads before each long call."""

    threads: int | None = None
    precision: str = "auto"
    listener: Listener = field(default_factory=Listener)
    # Where networks run, unless that is on the library's own kernels.
    device: _native.Device | None = None


def open_device(name: str, precision: str = "auto", threads: int | None = None) -> _native.Device | None:
    """The device of this name, or ``None`` for the library's own kernels. ``"cpu"`` never imports PyTorch.

    ``"torch-cpu"`` is PyTorch on the CPU with ``threads``, which tests the way to a GPU where there is none.
    """
    if name not in (*_DEVICES, "torch-cpu"):
        raise ValueError(f"unknown device {name!r}; use one of {', '.join(_DEVICES)}")
    if name == "cpu":
        return None
    if importlib.util.find_spec("torch") is None:
        if name == "auto":
            return None
        raise ValueError(f"`device={name}` needs PyTorch; install it with `pip install torch`, or use `device=cpu`")

    import torch

    from .torch import _device

    device = _device.find(name)
    if device is None:
        return None
    if device.type == "cpu" and threads is not None:
        torch.set_num_threads(threads)
    # Only the CPU's own kernels have integer products.
    return _device.Device(device, "auto" if precision == "int8" else precision)


def available_cores() -> int:
    """The cores that this process may use, given its affinity and its container's CPU quota."""
    return _native.available_cores()


def thread_count(n_jobs: int | None) -> int | None:
    """joblib's convention for negative numbers. ``None`` is every core, or what joblib allows each of its workers."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        return min(int(limit), available_cores()) if limit.isdecimal() and int(limit) > 0 else None
    count = operator.index(n_jobs)
    return max(available_cores() + 1 + count, 1) if count < 0 else count


def _depth_of_caller() -> int:
    """The ``stacklevel`` of the first frame outside this package."""
    frame = sys._getframe(1)
    depth = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "siamlda":
        frame = frame.f_back
        depth += 1
    return depth
