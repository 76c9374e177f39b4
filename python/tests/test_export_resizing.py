"""An export resizes images as the library does, for one branch or several."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import CLASSES, ROOT, command, pictures
from test_export_runtimes import in_onnxruntime, in_opencv, in_openvino

from siamlda import SiameseLDA

onnx = pytest.importorskip("onnx")

STORED = ROOT / "crates/cli/tests/fixtures/v2/joined.safetensors"
CAMERA = [(30, 41)]
# Tall, wide and square, so that training chooses to pad. Scaled to 12×14, the third is 10.5 pixels wide.
MIXED_SIZES = [(30, 9), (10, 33), (24, 21), (12, 14)]
# Each sees what the other cannot: the pixels' LDA where the light falls, and the pooled network a spot.
TWO_BRANCHES = """
val_fraction = 0.3
[[candidates]]
arch = "lda"
img_size = "5x4"
[[candidates]]
epochs = 10
augment = "none"
img_size = "12x14"
network = { global_pool = "max", conv = [{ channels = 4 }] }
"""

pytestmark = pytest.mark.parametrize("run", [in_onnxruntime, in_opencv, in_openvino])


def write_images(folder, sizes, count, seed):
    """Fine grain, which shows any difference between two resizes, in four classes."""
    rng = np.random.default_rng(seed)
    paths = []
    for index in range(count):
        height, width = sizes[rng.integers(len(sizes))]
        pixels = rng.integers(0, 120, (height, width, 3)) + rng.integers(0, 40, 3)
        pixels[:, :: 1 if index % 2 else -1][:, : width // 2] += 25
        top, left = rng.integers(height - 3), rng.integers(width - 3)
        pixels[top : top + 4, left : left + 4, index // 2 % 2 * 2] = 255
        paths.append(folder / str(index % 4) / f"{index}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(paths[-1])
    return paths


def train_joined(folder, sizes):
    write_images(folder / "data", sizes, 240, seed=0)
    (folder / "two.toml").write_text(TWO_BRANCHES)
    command("train", folder / "data", "--config", folder / "two.toml", "--out", folder / "run")
    model = SiameseLDA.load(folder / "run").set_params(precision="f32")
    assert len(model.info_["branches"]) == 2
    return model


@pytest.fixture(scope="module")
def of_a_camera(tmp_path_factory):
    return train_joined(tmp_path_factory.mktemp("camera"), CAMERA)


@pytest.fixture(scope="module")
def padding(tmp_path_factory):
    return train_joined(tmp_path_factory.mktemp("padding"), MIXED_SIZES)


@pytest.fixture
def stored():
    return SiameseLDA.load(STORED).set_params(precision="f32")


def input_shapes(path):
    inputs = onnx.load(path).graph.input
    return {given.name: [size.dim_value for size in given.type.tensor_type.shape.dim[1:]] for given in inputs}


def as_they_are(paths):
    return np.ascontiguousarray(np.stack([Image.open(path) for path in paths]).transpose(0, 3, 1, 2) / np.float32(255))


def by_the_manual(paths, monkeypatch, folder):
    """The inputs of model.onnx in `folder`, as the manual's sample prepares them."""
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(folder)
    shutil.copy(paths[0], "a.png")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(encoding="utf-8"), re.DOTALL)
    sample = {}
    exec(next(block for block in blocks if "def prepare" in block), sample)
    return {
        name: np.ascontiguousarray([sample["prepare"](path, *shape) for path in paths])
        for name, shape in input_shapes("model.onnx").items()
    }


def assert_agrees(run, model, paths, batch, folder, share=0.003):
    """The error is under this share of the descriptors' spread. A rare pixel may round the other way."""
    descriptors, features, *_ = run(folder / "model.onnx", batch)
    for found, space in [(descriptors, "discriminant"), (features, "features")]:
        expected = model.transform(paths, space=space)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))
        assert error < share


def test_the_cameras_own_images_need_no_resize(run, of_a_camera, tmp_path):
    of_a_camera.export(tmp_path / "model.onnx")
    assert input_shapes(tmp_path / "model.onnx") == {"image": [3, *CAMERA[0]]}
    paths = write_images(tmp_path, CAMERA, 20, seed=1)
    assert_agrees(run, of_a_camera, paths, as_they_are(paths), tmp_path)


@pytest.mark.parametrize("name", ["of_a_camera", "padding", "stored"])
@pytest.mark.parametrize("size", [(50, 17), (7, 9)])
def test_another_camera(run, name, size, request, tmp_path):
    model = request.getfixturevalue(name)
    model.export(tmp_path / "model.onnx", img_size=size)
    paths = write_images(tmp_path, [size], 20, seed=1)
    assert_agrees(run, model, paths, as_they_are(paths), tmp_path)


def test_images_of_many_sizes_are_resized_once(run, padding, tmp_path, monkeypatch):
    padding.export(tmp_path / "model.onnx")
    assert input_shapes(tmp_path / "model.onnx") == {"image": [3, 12, 14]}
    paths = write_images(tmp_path, MIXED_SIZES, 20, seed=1)
    # Pillow's weights have more bits than the library's, so a few pixels in a thousand differ by a grey level.
    assert_agrees(run, padding, paths, by_the_manual(paths, monkeypatch, tmp_path), tmp_path, share=0.01)


def test_a_stored_model_without_a_frame_has_an_input_for_each_size(run, stored, tmp_path, monkeypatch):
    stored.export(tmp_path / "model.onnx")
    assert input_shapes(tmp_path / "model.onnx") == {"image": [3, 12, 12], "image_2": [3, 4, 6]}
    paths = write_images(tmp_path, MIXED_SIZES, 20, seed=1)
    # It resizes down the columns first and the sample along the rows, so many pixels differ by a grey level.
    assert_agrees(run, stored, paths, by_the_manual(paths, monkeypatch, tmp_path), tmp_path, share=0.05)


def test_sixteen_bit_grey_images_of_a_camera(run, tmp_path):
    images, labels = pictures(CLASSES, 40, size=(21, 26))
    images = 16 * images[..., 0].astype(np.uint16) + 5
    model = SiameseLDA(arch="lda", img_size=5, precision="f32").fit(images, labels)
    model.export(tmp_path / "model.onnx")
    assert_agrees(run, model, images, images[:, None] / np.float32(65535), tmp_path)
