"""Where tensors lie, and how often a step waits, with meta tensors standing in for a GPU's."""

import json

import numpy as np
import pytest

from siamlda import _inputs, _native
from siamlda._compute import Compute

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from siamlda.torch import _device, _layers, _transfer  # noqa: E402

META = torch.device("meta")
aten = torch.ops.aten


class Misplaced(Exception):
    pass


class StrictDevice(TorchDispatchMode):
    """Refuses what CUDA or MPS would, which meta tensors alone do only for some operations, and counts the waits."""

    waits = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_device = any(tensor.is_meta for tensor in tensors)
        if on_device and operation is aten._local_scalar_dense.default:
            self.waits += 1
            return 0
        if on_device and operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            self.waits += 1
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        # A number on the host may meet any tensor.
        on_host = any(not tensor.is_meta and tensor.ndim > 0 for tensor in tensors)
        if on_device and on_host and operation is not aten.copy_.default:
            raise Misplaced(f"{operation} mixes devices")
        result = operation(*args, **kwargs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor) and leaf.is_meta and leaf.dtype == torch.float64:
                raise Misplaced(f"{operation} gives float64 on the device")
        return result


@pytest.fixture
def start(photos, small_network):
    def start(optimizer="muon"):
        """A plan, the first state, and a batch."""
        compute = Compute(1)
        settings = {
            "arch": str(small_network),
            "optimizer": optimizer,
            "average": "0.9",
            "dropout": "0.1",
            "epochs": "1",
        }
        data = _inputs.labelled(photos, None, compute)[0]
        session = _native.Session.lead(_native.Training(data, None, None, list(settings.items()), False), compute)
        state = session.restore(compute)
        return session.plan(), state, session.batch(0, 0, 1)

    return start


def take_a_step(plan, state, batch):
    """Returns the number of waits in the step."""
    learner = _device.Device(META).learner(plan, state)
    with StrictDevice() as device:
        learner.snapshot()
        outputs, _ = learner.forward(0, *batch)
        learner.backward(np.ones(outputs.size))
        learner.update(json.loads(plan)["update_rule"]["first_averaged_step"], 1.0)
        learner.should_stop(False)
        waits = device.waits
        assert [len(part) for part in learner.state()] == [len(state[0])] * 4
    return waits


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_a_step_stays_on_the_device_and_waits_once(optimizer, start):
    assert take_a_step(*start(optimizer)) == 1


def test_validation_and_the_fit_stay_on_the_device(start):
    plan, state, (pixels, labels) = start()
    network = _device.Device(META).network(json.dumps(json.loads(plan)["layout"]), state[0])
    with StrictDevice():
        assert network.measure(pixels).shape == (24 + 16 + 16, 2)
        assert [len(part) for part in network.infer(pixels)] == [len(labels)] * 2


def test_a_backbone_stays_on_the_device():
    nodes = [
        {"op": "Conv", "inputs": ["image", "weight"], "outputs": ["map"], "attributes": {}},
        {"op": "Flatten", "inputs": ["map"], "outputs": ["features"], "attributes": {}},
    ]
    constants = [{"name": "weight", "dtype": "<f4", "shape": [4, 3, 1, 1]}]
    graph = {"input": "image", "output": "features", "constants": constants, "nodes": nodes}
    backbone = _device.Device(META).backbone(json.dumps(graph), [bytes(48)])
    with StrictDevice() as device:
        assert backbone.features(np.zeros((2, 5, 5, 3), np.float32)).shape == (2, 100)
    assert device.waits == 1


@pytest.mark.parametrize(
    ("owner", "name", "planted"),
    [
        (_transfer, "upload_images", lambda pixels, _: torch.from_numpy(pixels).permute(0, 3, 1, 2)),
        (_layers.HardGelu, "forward", lambda _, values: values * torch.ones(values.shape[-1])),
        (_layers.HardGelu, "forward", lambda _, values: values.double().float()),
    ],
    ids=["images on the host", "a constant on the host", "float64"],
)
def test_a_planted_fault_is_caught(owner, name, planted, start, monkeypatch):
    monkeypatch.setattr(owner, name, planted)
    with pytest.raises(Misplaced):
        take_a_step(*start())
