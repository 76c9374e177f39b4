"""PyTorch: the KL loss, models as modules, and ``python -m siamlda.torch.train``."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("siamlda.torch needs PyTorch; install it with `pip install torch`", name="torch")

from .loss import KLLoss
from .network import Network

__all__ = ["KLLoss", "Network"]
