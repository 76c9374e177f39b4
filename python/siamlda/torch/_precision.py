"""The precision that a device works at: f32 in full, but for convolutions in bf16 where that is asked for."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

# The switches of TF32 belong to the whole process, so threads take turns with them.
_TURN = threading.RLock()


def autocast(device: torch.device, bf16: bool) -> contextlib.AbstractContextManager[Any]:
    """Turns bf16 on or off for this thread. It belongs around a forward pass, and never around a backward pass."""
    if bf16:
        return torch.autocast(device.type, torch.bfloat16)
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


@contextlib.contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Makes f32 exact, and then restores the user's settings.

    TF32 keeps 10 of the 23 bits of each factor. On CUDA, PyTorch uses it for convolutions by default, and for matrix
    products if the user's program says so.
    """
    if device.type != "cuda":
        yield
        return
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        # From PyTorch 2.9 on. Its old switches do not override these, and it refuses a mix of the two.
        owners = [backends.cudnn.conv, backends.cuda.matmul]
        name, on, off = "fp32_precision", "tf32", "ieee"
    else:
        owners = [backends.cudnn, backends.cuda.matmul]
        name, on, off = "allow_tf32", True, False  # type: ignore[assignment]
    with _TURN, contextlib.ExitStack() as restore:
        for owner in owners:
            if getattr(owner, name) == on:
                restore.callback(setattr, owner, name, on)
                setattr(owner, name, off)
        yield
