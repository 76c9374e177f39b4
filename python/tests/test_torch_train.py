"""`python -m siamlda.torch.train` against the native trainer, and under torchrun."""

import csv
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import blobs, command, finish, start_offline

from siamlda import SiameseLDA, _native
from siamlda._compute import Compute

torch = pytest.importorskip("torch")

from siamlda.torch import KLLoss, train  # noqa: E402
from siamlda.torch._layers import Layers  # noqa: E402
from siamlda.torch._loop import Run  # noqa: E402

# The port is free, since the namespace is the run's own.
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def losses(run):
    with open(run / "history.csv") as file:
        return [float(row["loss"]) for row in csv.DictReader(file)]


class LayersInFloat64(Layers):
    """Training amplifies the rounding of PyTorch's f32 batch norm until it would hide a wrong recipe."""

    def __init__(self, layout):
        super().__init__(layout)
        self.double()

    def forward(self, images):
        return super().forward(images.double())


@pytest.mark.parametrize("recipe", ["--optimizer muon --set average=0.5", "--optimizer adamw", "--optimizer sgd"])
def test_it_follows_the_native_recipe(recipe, photos, small_network, tmp_path, monkeypatch):
    """If this fails after a change to the library's optimisers, make the same change in `_optimizer.py`."""
    monkeypatch.setattr("siamlda.torch._loop.Layers", LayersInFloat64)
    flags = [str(photos), "--arch", str(small_network), "--epochs", "4", "--batch-size", "192", "--precision", "f32"]
    flags += recipe.split()
    ours, theirs = tmp_path / "native", tmp_path / "torch"
    command("train", *flags, "--out", ours)
    assert train.main([*flags, "--out", str(theirs), "--device", "cpu", "--threads", "1"]) == 0
    assert sorted(os.listdir(theirs)) == sorted(os.listdir(ours))
    for name in ("config.toml", "split.csv"):
        assert (theirs / name).read_text() == (ours / name).read_text()
    np.testing.assert_allclose(losses(theirs), losses(ours), atol=1e-3)
    expected, found = (SiameseLDA.load(run).set_params(precision="f32").transform(photos) for run in (ours, theirs))
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=0.05)


def test_a_baseline_loss_trains_in_bf16(photos, small_network, tmp_path):
    flags = ["--arch", str(small_network), "--epochs", "4", "--loss", "softmax", "--precision", "bf16"]
    assert train.main([str(photos), *flags, "--out", str(tmp_path), "--device", "cpu", "--threads", "1"]) == 0
    assert losses(tmp_path)[-1] < losses(tmp_path)[0]


def test_errors_are_those_of_the_command(photos, trained, capsys):
    assert train.main([str(photos), "--out", str(trained)]) == 1
    assert capsys.readouterr().err == command("train", photos, "--out", trained, status=1).stderr


def step_of_the_trainer():
    """The loss and gradients of a head, which has no batch norm. Its 63 rows do not divide between two processes."""
    X, y = blobs(count=21)
    data = _native.Dataset.from_vectors(X.astype(np.float32)).with_labels([str(label) for label in y])
    run = Run(_native.Training(data, None, None, [], False), Compute(1, "f32"), torch.device("cpu"), bf16=False)
    pixels, labels = run.session.batch(0, run.rank, run.world)
    assert len(labels) == len(range(run.rank, 63, run.world))
    return [torch.tensor(run.differentiate(0, pixels, labels)), *(weight.grad for weight in run.layers.parameters())]


def step_with_kl_loss(rank=None):
    """The shares differ in size, and the first has only one class."""
    rows, labels = map(torch.tensor, blobs(count=7))
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.Tanh(), torch.nn.Linear(6, 2)).double()
    if rank is not None:
        mine = (labels == 0) == (rank == 0)
        net, rows, labels = torch.nn.parallel.DistributedDataParallel(net), rows[mine], labels[mine]
    loss = KLLoss(distributed=True)(net(rows), labels)
    loss.backward()
    return [loss.detach(), *(weight.grad for weight in net.parameters())]


def test_two_processes_give_the_loss_and_gradients_of_one(tmp_path):
    finish(start_offline([*TORCHRUN, __file__], tmp_path))
    for rank in range(2):
        of_trainer, with_kl_loss = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(of_trainer, step_of_the_trainer(), rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(with_kl_loss, step_with_kl_loss(), rtol=0, atol=1e-12)


def wait_for_epoch(process, run, epoch):
    while not ((run / "history.csv").exists() and len(losses(run)) >= epoch):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)


def test_a_run_that_is_stopped_and_then_killed_resumes_to_the_same_model(photos, small_network, tmp_path):
    flags = [photos, "--arch", small_network, "--epochs", 15, "--dropout", 0.1, "--device", "cpu"]

    def start(name, *more):
        return start_offline([*TORCHRUN, "-m", "siamlda.torch.train", *flags, "--out", name, *more], tmp_path)

    finish(start("straight"))
    run, process = tmp_path / "broken", start("broken")
    wait_for_epoch(process, run, 2)
    process.send_signal(signal.SIGTERM)
    assert "add --resume to go on" in finish(process, succeeds=False)

    process = start("broken", "--resume", "--set", "checkpoint_seconds=0")
    wait_for_epoch(process, run, len(losses(run)) + 2)
    for worker in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        os.kill(int(worker), signal.SIGKILL)
    finish(process, succeeds=False)
    assert not (run / "model.safetensors").exists()
    shutil.copytree(run, tmp_path / "copy")

    assert "resuming at step" in finish(start("broken", "--resume"))
    assert (run / "model.safetensors").read_bytes() == (tmp_path / "straight/model.safetensors").read_bytes()
    assert losses(run) == losses(tmp_path / "straight")
    assert json.loads(command("eval", run, photos, "--json").stdout)["accuracy"] > 0.9
    assert "resuming at step" in command("train", photos, "--out", tmp_path / "copy", "--resume").stderr


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    torch.save([step_of_the_trainer(), step_with_kl_loss(rank)], f"{rank}.pt")
    torch.distributed.destroy_process_group()
