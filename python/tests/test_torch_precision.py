"""PyTorch's traps: TF32 in place of f32 on CUDA, and batch norm on maps that lie channels last on MPS."""

import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from siamlda.torch import Network, _layers, _onnx  # noqa: E402

USERS_SETTINGS = [
    "pass",
    "torch.set_float32_matmul_precision('high')",
    "torch.backends.fp32_precision = 'tf32'",
]
SWITCHING = """
import torch
from siamlda.torch._precision import without_tf32

def switches():
    return [torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision]

for setting in {settings}:
    exec(setting)
    before = switches()
    with without_tf32(torch.device("cuda")):
        assert "tf32" not in switches(), setting
    assert switches() == before and "tf32" in before, setting
"""


def test_tf32_is_off_while_we_work_and_the_users_settings_come_back():
    """In a process of its own, since PyTorch's settings cannot all be undone."""
    program = SWITCHING.format(settings=USERS_SETTINGS)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("op", "shape"), [("Conv", (64, 64, 3, 3)), ("MatMul", (64, 64))])
def test_a_backbone_on_cuda_has_the_accuracy_of_f32(op, shape):
    """TF32 would be wrong by about 3e-4, and bf16 by ten times that."""
    rng = np.random.default_rng(0)
    pixels = rng.normal(size=(16, 64, 64, 64)).astype(np.float32)
    weight = rng.normal(size=shape).astype(np.float32)
    nodes = [{"op": op, "inputs": ["image", "weight"], "outputs": ["out"], "attributes": {}}]
    constants = [{"name": "weight", "dtype": "<f4", "shape": shape}]
    graph = {"input": "image", "output": "out", "constants": constants, "nodes": nodes}
    backbone = _onnx.Backbone(graph, [weight.tobytes()], torch.device("cuda", 0))
    images = torch.tensor(pixels).permute(0, 3, 1, 2)
    expected = _onnx.OPERATORS[op](images.double(), torch.tensor(weight).double()).numpy()

    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            found = backbone.features(pixels)
        assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
    assert np.linalg.norm(found - expected) < 1e-5 * np.linalg.norm(expected)


class BatchNormLayouts(TorchDispatchMode):
    """Notes, for each backward pass of batch norm, whether its maps lie channels first."""

    def __init__(self):
        super().__init__()
        self.are_channels_first = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.native_batch_norm_backward.default:
            self.are_channels_first.append(args[1].is_contiguous())
        return operation(*args, **(kwargs or {}))


def test_batch_norm_never_gets_channels_last_where_its_gradient_would_be_wrong(trained, photos, monkeypatch):
    """The CPU stands in for MPS. The input is that of `prepare`, which lies channels last."""
    network = Network(trained).train()
    inputs = network.prepare(photos)[::8]

    def differentiate(module):
        with BatchNormLayouts() as layouts:
            module(inputs).square().sum().backward()
        gradients = [weight.grad.flatten() for weight in module.parameters() if weight.requires_grad]
        return layouts.are_channels_first, torch.cat(gradients)

    assert "mps" in _layers.CHANNELS_FIRST_DEVICES
    usual_layouts, expected = differentiate(Network(trained).train())
    monkeypatch.setattr(_layers, "CHANNELS_FIRST_DEVICES", {"cpu"})
    layouts, found = differentiate(network)
    assert (usual_layouts, layouts) == ([False] * 3, [True] * 3)
    assert (found - expected).norm() < 1e-3 * expected.norm()
