"""What the PyTorch learner gets from sharing the library's loop."""

import numpy as np
import pytest
from support import command

from siamlda import SiameseLDA

torch = pytest.importorskip("torch")

from siamlda.torch import Network, train  # noqa: E402
from siamlda.torch._loop import Run  # noqa: E402


@pytest.fixture
def flags(photos, small_network, tmp_path):
    return [str(photos), "--arch", str(small_network), "--out", str(tmp_path), "--device", "cpu", "--threads", "1"]


def test_a_diverged_run_keeps_the_last_good_weights(flags, photos, tmp_path, capsys):
    assert train.main([*flags, "--optimizer", "sgd", "--lr", "1e30", "--set", "checkpoint_seconds=0"]) == 1
    message = capsys.readouterr().err
    assert "lower --lr" in message and "last-good.safetensors" in message
    assert np.isfinite(SiameseLDA.load(tmp_path / "last-good.safetensors").transform(photos)).all()


def test_weights_that_are_not_finite_are_never_saved(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "update", lambda run, *_: run.layers.tensors()[-1].detach().fill_(float("nan")))
    assert train.main([*flags, "--set", "checkpoint_seconds=0"]) == 1
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_a_collapse_is_reported(flags, monkeypatch, capsys):
    monkeypatch.setattr(Run, "update", lambda run, *_: run.layers.tensors()[-2].detach().zero_())
    assert train.main([*flags, "--epochs", "1", "--loss", "softmax"]) == 1
    assert capsys.readouterr().err.count("warning: the network has collapsed") == 1


def test_an_exception_of_the_learner_reaches_the_user(flags, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Run, "backward", fail)
    assert train.main(flags) == 1
    assert capsys.readouterr().err.endswith("error: out of memory\n")


def test_it_has_every_flag_of_the_command(capsys):
    with pytest.raises(SystemExit) as stop:
        train.main(["--help"])

    def flags_in(text):
        return {word.strip("[],.;") for word in text.split() if word.lstrip("[").startswith("--")}

    assert stop.value.code == 0
    assert flags_in(capsys.readouterr().out) >= flags_in(command("train", "--help").stdout)


def test_the_keys_of_a_state_dictionary_stay(trained):
    keys = [key for key in Network(trained).state_dict() if key.endswith("weight")]
    blocks = [f"layers.blocks.{index}.{part}.weight" for index in range(3) for part in ("conv", "norm")]
    assert keys == [*blocks, "layers.head.1.weight", "layers.head.4.weight"]
