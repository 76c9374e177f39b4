"""Moving values to a device."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    """On CUDA this only queues the copy. PyTorch keeps the pinned buffer until the copy is done, and then reuses it."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def upload_images(pixels: NDArray[np.float32], device: torch.device) -> Tensor:
    """N×H×W×C pixels as N×C×H×W. No value moves, so the tensor is channels last, which convolutions are fastest on."""
    if device.type == "cuda":
        # Each thread has its own current GPU, and the library calls from any of its threads.
        torch.cuda.set_device(device)
    return upload(torch.from_numpy(pixels), device).permute(0, 3, 1, 2)
