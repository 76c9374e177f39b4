"""Model files as PyTorch modules, and back."""

import json

import numpy as np
import pytest
from support import CLASSES, blobs, command, pictures

from siamlda import SiameseLDA

torch = pytest.importorskip("torch")

from siamlda.torch import KLLoss, Network  # noqa: E402


def native(path, X):
    return SiameseLDA.load(path).set_params(precision="f32").transform(X)


def test_a_module_gives_the_native_descriptors(trained):
    images, network = pictures(CLASSES, 10, seed=1)[0], Network(trained)
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    assert network.mirror_view
    torch.testing.assert_close(network.prepare(images), inputs)
    np.testing.assert_allclose(network(inputs).detach(), native(trained, images), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("pool", ["average", "max"])
def test_global_pooling_and_deep_pixels(pool, tmp_path):
    (tmp_path / "net.toml").write_text(f'global_pool = "{pool}"\nconv = [{{ channels = 8 }}, {{ channels = 16 }}]')
    images, labels = pictures(CLASSES, 40)
    images = 16 * images[..., 0].astype(np.uint16)
    SiameseLDA(arch=tmp_path / "net.toml", epochs=3, img_size=9).fit(images, labels).save(tmp_path / "model")
    network = Network(tmp_path / "model")
    found = network(network.prepare(images)).detach()
    np.testing.assert_allclose(found, native(tmp_path / "model", images), atol=1e-4, rtol=1e-5)


def test_a_head_on_vectors_loads_and_refits(tmp_path):
    X, y = blobs()
    SiameseLDA(epochs=10).fit(X, y).save(tmp_path / "model")
    network = Network(tmp_path / "model")
    np.testing.assert_allclose(network(torch.tensor(X).float()).detach(), native(tmp_path / "model", X), atol=1e-4)
    network.save(tmp_path / "again", X, y)
    assert SiameseLDA.load(tmp_path / "again").score(*blobs(seed=1)) > 0.95


def test_an_untouched_module_saves_the_same_file(trained, tmp_path):
    Network(trained).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (trained / "model.safetensors").read_bytes()
    with pytest.raises(FileExistsError, match="force=True"):
        Network(trained).save(tmp_path / "copy")


def test_a_module_learns_a_new_class_and_runs_in_the_command(trained, tmp_path):
    kinds, network, path = (*CLASSES, "crack"), Network(trained).train(), tmp_path / "tuned.safetensors"
    images, labels = pictures(kinds, 30, seed=1)
    inputs, stem = network.prepare(images), network.layers.blocks[0].conv.weight.clone()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-2)
    for _ in range(30):
        optimizer.zero_grad()
        KLLoss()(network(inputs), torch.arange(len(labels)) % 4).backward()
        optimizer.step()
    assert torch.equal(stem, network.layers.blocks[0].conv.weight)
    with pytest.raises(ValueError, match="give the training data"):
        network.save(path)

    network.save(path, images, labels, validation=pictures(kinds, 20, seed=2))
    info = json.loads(command("info", path, "--json").stdout)
    assert (info["classes"], info["calibration_images"]) == (sorted(kinds), 80)
    assert SiameseLDA.load(path).score(*pictures(kinds, 20, seed=3)) > 0.9


def test_the_wrong_input_is_explained(trained):
    with pytest.raises(ValueError, match="N×3×12×14 floats"):
        Network(trained)(torch.zeros(2, 12, 14, 3))
