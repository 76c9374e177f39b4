"""A model of several branches works wherever a model of one does."""

import pickle

import numpy as np
import pytest
from PIL import Image
from support import CLASSES, ROOT, command, pictures

from siamlda import SiameseLDA

FIXTURES = ROOT / "crates/cli/tests/fixtures/v2"
MODEL = FIXTURES / "joined.safetensors"
QUERIES = np.load(FIXTURES / "queries.npy")


@pytest.fixture
def model():
    return SiameseLDA.load(MODEL).set_params(precision="f32")


def test_it_pickles_and_enrolls(model):
    assert len(model.info_["branches"]) == 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(QUERIES), model.transform(QUERIES))
    bright = np.random.default_rng(0).integers(200, 256, (10, 12, 12, 3), np.uint8)
    model.enroll(bright[:5], ["bright"] * 5)
    assert model.predict(np.concatenate([bright[5:], QUERIES])).tolist() == ["bright"] * 5 + ["0", "1", "2", "3"]


def test_pytorch_runs_it_and_saves_it_again(model, tmp_path):
    torch = pytest.importorskip("torch")
    from siamlda.torch import Network

    network = Network(MODEL)
    descriptors = network(network.prepare(QUERIES))
    np.testing.assert_allclose(descriptors.detach(), model.transform(QUERIES), atol=1e-3)
    torch.autograd.backward(descriptors.square().sum())
    assert all(tensor.grad is not None for tensor in network.parameters())

    network.save(tmp_path / "again", *pictures(CLASSES, 60), validation=pictures(CLASSES, 30, seed=1))
    again = SiameseLDA.load(tmp_path / "again")
    assert (len(again.info_["branches"]), again.classes_.tolist()) == (2, list(CLASSES))


def test_offline_the_default_stops_for_photographs_and_needs_no_download_for_thumbnails(tmp_path, monkeypatch):
    for index, (image, label) in enumerate(zip(*pictures(CLASSES, 12, size=(44, 44)), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / label / f"{index}.png")
    for name, value in [("HF_HUB_OFFLINE", 1), ("SIAMLDA_CACHE", tmp_path), ("HF_HUB_CACHE", tmp_path)]:
        monkeypatch.setenv(name, str(value))
    with pytest.raises(OSError, match="backbone=none"):
        SiameseLDA(epochs=1).fit(tmp_path / "data")
    small = command("train", tmp_path / "data", "--epochs", 1, "--img-size", 16, "--out", tmp_path / "small")
    assert "plan:" not in small.stderr
