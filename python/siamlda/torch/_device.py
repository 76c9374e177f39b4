"""A PyTorch device as the place where the library runs its networks."""

from __future__ import annotations

import json
import os

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from . import _plan, _precision, _transfer
from ._layers import Flat, Layers, fill
from ._loop import Learner
from ._onnx import Backbone


def find(name: str) -> torch.device | None:
    """The device of this name. ``None`` means that ``auto`` found no GPU."""
    if name == "torch-cpu":
        return torch.device("cpu")
    if name == "cuda" or (name == "auto" and torch.cuda.is_available()):
        return _own_gpu()
    if torch.backends.mps.is_available():
        return torch.device("mps")
    if name == "mps":
        raise ValueError("PyTorch sees no Apple GPU, which needs Apple silicon and a recent macOS; use `device=cpu`")
    return None


def _own_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise ValueError(
            f"PyTorch {torch.__version__} sees no CUDA GPU; check the driver with `nvidia-smi` and install a CUDA "
            "build of PyTorch, or use `device=cpu`"
        )
    index = int(os.environ.get("LOCAL_RANK", "0"))
    count = torch.cuda.device_count()
    if index >= count:
        raise ValueError(f"process {index} needs a GPU of its own, and PyTorch sees {count}; use fewer or `device=cpu`")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


class Device:
    """The library's ``Device``. Nothing that it makes uses a process group, so one process may use it alone."""

    def __init__(self, device: torch.device, precision: str = "auto", processes: int = 1) -> None:
        self.device = device
        self.processes = processes
        self.name = device.type
        # Only CUDA has memory of its own.
        self.memory: int | None = None
        self.bf16 = precision == "bf16"
        if device.type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            self.name = properties.name
            self.memory = properties.total_memory
            if precision == "auto":
                self.bf16 = torch.cuda.is_bf16_supported(including_emulation=False)

    def learner(self, blueprint: str, state: list[Flat]) -> Learner:
        return Learner(json.loads(blueprint), state, self.device, self.bf16)

    def network(self, layout: str, weights: Flat) -> FixedNetwork:
        return FixedNetwork(json.loads(layout), weights, self.device, self.bf16)

    def backbone(self, graph: str, constants: list[bytes]) -> Backbone:
        return Backbone(json.loads(graph), constants, self.device)


class FixedNetwork:
    """A network that validates, or that the final fit runs."""

    def __init__(self, layout: _plan.Layout, weights: Flat, device: torch.device, bf16: bool) -> None:
        self.device = device
        self.bf16 = bf16
        self.layers = Layers(layout)
        fill(self.layers.tensors(), weights)
        self.layers.prepare_for(device)
        self.layers.eval()

    @torch.no_grad()
    def infer(self, pixels: Flat) -> list[Flat]:
        """The outputs, and the features before whitening."""
        outputs, features = self._run(pixels)
        return [outputs.cpu().numpy(), features.cpu().numpy()]

    @torch.no_grad()
    def measure(self, pixels: Flat) -> NDArray[np.float64]:
        """A row for each channel of each convolution: its mean and biased variance in this batch."""
        moments = []

        def record(_: nn.Module, inputs: tuple[Tensor]) -> None:
            variance, mean = torch.var_mean(inputs[0].float(), dim=(0, 2, 3), correction=0)
            moments.append(torch.stack([mean, variance], dim=1))

        hooks = [norm.train().register_forward_pre_hook(record) for norm in self.layers.norms()]
        try:
            self._run(pixels)
        finally:
            self.layers.eval()
            for hook in hooks:
                hook.remove()
        return torch.cat(moments).cpu().double().numpy()

    def _run(self, pixels: Flat) -> tuple[Tensor, Tensor]:
        images = _transfer.upload_images(pixels, self.device)
        with _precision.without_tf32(self.device), _precision.autocast(self.device, self.bf16):
            return self.layers.outputs_and_features(images)
