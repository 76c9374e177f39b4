"""`--device`, on each GPU that there is, and with PyTorch on the CPU standing in for one."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import command

from siamlda import SiameseLDA, _inputs, _native
from siamlda._compute import Compute, Listener, open_device

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")

from siamlda.torch import _device, _onnx, check  # noqa: E402

ON_CPU = Compute(1, "f32")
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
NEEDS_MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an MPS device")


@pytest.fixture(params=["torch-cpu", pytest.param("cuda", marks=NEEDS_CUDA), pytest.param("mps", marks=NEEDS_MPS)])
def device(request):
    return request.param


class Notes(Listener):
    def __init__(self):
        super().__init__(False)
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def on_device(device, precision="f32"):
    return Compute(1, "f32", Notes(), open_device(device, precision, 1))


def opened(folder):
    return _inputs.labelled(folder, None, ON_CPU)[0]


def train(data, compute, **settings):
    pairs = [(key, str(value)) for key, value in settings.items()]
    model, _, history = _native.Training(data, None, None, pairs, False).run(compute)
    return model, json.loads(history)


def embed(model, data, space, compute):
    return _native.Embedder.from_model(model, space).embed(data, compute)


def count_calls(monkeypatch, owner, method):
    calls = []
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: calls.append(method) or original(*arguments))
    return calls


def test_a_run_on_a_device_gives_the_model_of_our_own_kernels(device, photos, small_network, monkeypatch):
    """The rate is so low that both runs keep their first weights, and any difference is that of a batch or the fit."""
    steps = count_calls(monkeypatch, _device.Learner, "update")
    measured = count_calls(monkeypatch, _device.FixedNetwork, "measure")
    data = opened(photos)
    settings = {"arch": small_network, "epochs": 2, "batch_size": 48, "optimizer": "sgd", "lr": 1e-9, "dropout": 0}
    expected, expected_history = train(data, ON_CPU, **settings)
    assert not steps
    found, history = train(data, on_device(device), **settings)
    assert steps and len(measured) >= 3
    for key, tolerance in [("loss", 1e-3), ("validation_accuracy", 0.05)]:
        values = [[epoch[key] for epoch in epochs] for epochs in (history, expected_history)]
        np.testing.assert_allclose(*values, atol=tolerance)
    descriptors = [np.abs(embed(model, data, "discriminant", ON_CPU)) for model in (found, expected)]
    np.testing.assert_allclose(*descriptors, atol=0.02)


@pytest.mark.parametrize("space", ["discriminant", "features"])
def test_a_device_describes_images_as_our_own_kernels_do(space, device, photos, trained, monkeypatch):
    inferred = count_calls(monkeypatch, _device.FixedNetwork, "infer")
    model = _native.Model.load(trained)
    expected = embed(model, opened(photos), space, ON_CPU)
    np.testing.assert_allclose(embed(model, opened(photos), space, on_device(device)), expected, atol=2e-3)
    assert inferred


def write_backbone(path, activation):
    helper = onnx.helper
    weight = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["image", "weight"], ["map"], pads=[1, 1, 1, 1], strides=[2, 2]),
        helper.make_node(activation, ["map"], ["active"]),
        helper.make_node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2]),
        helper.make_node("GlobalAveragePool", ["pooled"], ["mean"]),
        helper.make_node("Flatten", ["mean"], ["features"]),
    ]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", 3, 12, 12])
    features = helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["n", 8])
    graph = helper.make_graph(nodes, "backbone", [image], [features], [onnx.numpy_helper.from_array(weight, "weight")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize(
    ("activation", "note"), [("Relu", None), ("Softplus", "no Softplus"), ("Sigmoid", "differ from those on the CPU")]
)
def test_a_backbone_runs_on_the_device_or_says_why_not(activation, note, device, photos, tmp_path, monkeypatch):
    monkeypatch.setitem(_onnx.OPERATORS, "Sigmoid", torch.tanh)
    batches = count_calls(monkeypatch, _onnx.Backbone, "features")
    data = opened(photos)
    model, _ = train(data, ON_CPU, backbone=write_backbone(tmp_path / "net.onnx", activation), arch="lda")
    # A backbone runs in f32 whatever the precision of training.
    compute = on_device(device, "bf16")
    np.testing.assert_allclose(model.inputs(data, compute), model.inputs(data, ON_CPU), atol=1e-4)
    if note is None:
        assert len(batches) == 2 and not compute.listener.notes
    else:
        assert note in compute.listener.notes[0] and "runs on the CPU" in compute.listener.notes[0]


@pytest.mark.parametrize(("positions", "axis"), [(2, 1), ([2, 0, 2, -1], 1), ([1], -1)])
def test_gather_takes_one_position_or_a_list(positions, axis):
    values = np.arange(24.0).reshape(2, 3, 4)
    found = _onnx.OPERATORS["Gather"](torch.tensor(values), positions, axis=axis)
    np.testing.assert_array_equal(found, np.take(values, positions, axis), strict=True)


def test_the_command_trains_on_a_device(device, photos, small_network, tmp_path):
    flags = ["--arch", small_network, "--epochs", 6, "--threads", 1, "--out", tmp_path]
    assert "through PyTorch" in command("train", photos, *flags, "--device", device).stderr
    assert json.loads(command("eval", tmp_path, photos, "--json").stdout)["accuracy"] > 0.8


def test_cross_validation_and_sweeps_take_the_flag(device, photos, small_network, tmp_path):
    (tmp_path / "grid.toml").write_text("[grid]\nlr = [0.1]")
    flags = [photos, "--arch", small_network, "--epochs", 1, "--threads", 1, "--device", device]
    program = (
        "import sys; from siamlda.__main__ import main; from siamlda.torch._loop import Learner;"
        "Learner.update = lambda *_: print('a step on the device'); sys.exit(main())"
    )
    for job in (["cv", "--folds", 2], ["sweep", "--grid", tmp_path / "grid.toml"]):
        arguments = [sys.executable, "-c", program, *job, *flags, "--out", tmp_path / job[0]]
        done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
        assert done.returncode == 0 and "a step on the device" in done.stdout, done.stderr


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_the_estimator_fits_and_predicts_on_its_device(precision, device, photos, small_network, monkeypatch, capsys):
    """bf16 is the device's, so it needs no such kernels on the host."""
    steps = count_calls(monkeypatch, _device.Learner, "update")
    model = SiameseLDA(arch=small_network, epochs=6, device=device, precision=precision, n_jobs=1, verbose=True)
    model.fit(photos)
    assert steps and capsys.readouterr().err.startswith("device: ")
    inferred = count_calls(monkeypatch, _device.FixedNetwork, "infer")
    assert pickle.loads(pickle.dumps(model)).score(photos) > 0.8 and inferred
    inferred.clear()
    assert model.set_params(device="cpu", precision="f32").score(photos) > 0.8 and not inferred


def test_an_estimator_pickled_before_it_had_a_device_runs_on_the_cpu(trained, photos):
    model = SiameseLDA.load(trained)
    del model.device
    assert model.get_params()["device"] == "cpu" and model.score(photos) > 0.8


def test_a_full_device_is_an_error_with_the_cure(photos, small_network, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(_device.Learner, "backward", fail)
    with pytest.raises(OSError, match="lower `batch_size=`"):
        train(opened(photos), on_device("torch-cpu"), arch=small_network)


@pytest.mark.skipif(_device.find("auto") is not None, reason="there is a GPU")
def test_a_missing_gpu_is_an_error_unless_any_device_will_do():
    assert open_device("auto") is None
    for name in ("cuda", "mps", "tpu"):
        with pytest.raises(ValueError, match="cpu"):
            SiameseLDA(device=name).fit([[0], [1], [1]], [0, 1, 1])


def test_without_pytorch_the_default_trains_and_a_gpu_is_refused(photos, tmp_path):
    def train_without_pytorch(*flags):
        program = "import sys; sys.modules['torch'] = None; from siamlda.__main__ import main; sys.exit(main())"
        arguments = [sys.executable, "-c", program, "train", photos, "--arch", "lda", "--out", tmp_path, *flags]
        return subprocess.run(arguments, capture_output=True, text=True)

    refused = train_without_pytorch("--device", "cuda")
    assert refused.returncode == 1 and "pip install torch" in refused.stderr and "--device cpu" in refused.stderr
    assert not os.listdir(tmp_path)
    assert train_without_pytorch().returncode == 0


@pytest.mark.parametrize("is_sound", [True, False])
def test_the_check_fails_only_a_faulty_device(is_sound, device, photos, small_network, monkeypatch, capsys):
    if not is_sound:
        infer = _device.FixedNetwork.infer
        monkeypatch.setattr(_device.FixedNetwork, "infer", lambda *both: [1.01 * part for part in infer(*both)])
    small = ["--set", f"arch={small_network}", "--set", "dropout=0", "--seconds", "0", "--steps", "3", "--no-compile"]
    status = check.main([str(photos), "--device", device, "--threads", "1", *small])
    printed = capsys.readouterr().out
    assert status == (0 if is_sound else 1), printed
    assert ("FAILED the descriptors" in printed) != is_sound
    assert "times the bare loop's" in printed
