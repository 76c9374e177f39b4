"""Makes the version-1 models and finished runs that the tests open, and records their answers.

It must run with the package of the first release (commit 77f90c2), since its answers are what later releases keep.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from siamlda import SiameseLDA

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT / "crates/cli/tests/fixtures/v1"
RUNS = ROOT / "crates/siamlda/src/train/fixtures"
SIDE = 8
# The default network's layers, made narrow so that the file stays small.
NARROW_DEFAULT = """global_pool = "max"
conv = [
    { channels = 24, activation = "hard-gelu", whiten = true },
    { channels = 6, activation = "hard-gelu", pool = true },
    { channels = 6, activation = "hard-gelu" },
]
"""
SMALL_HEAD = "hidden = [{ units = 8 }]\n"
# Dropout in each place that has a random stream of its own.
DROPOUT_EVERYWHERE = """head_dropout = 0.1
conv = [{ channels = 4, dropout = 0.1 }, { channels = 5, pool = true }, { channels = 4, dropout = 0.2 }]
hidden = [{ units = 8, dropout = 0.1 }, { units = 6, dropout = 0.2 }]
"""


def siamlda(words: str, folder: Path) -> str:
    command = [sys.executable, "-m", "siamlda", *words.split(), "--precision", "f32"]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def bright_rows(classes: list[int], count: int, seed: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Noisy colour images, in which each class has its own colour of row. The left half is darker."""
    labels = np.array(classes * count)
    images = np.random.default_rng(seed).integers(0, 150, (len(labels), SIDE, SIDE, 3))
    for image, label in zip(images, labels, strict=True):
        image[2 * label] += np.array([[100, 0, 0], [0, 100, 0], [0, 0, 100], [100, 100, 0]])[label]
        image[:, : SIDE // 2] //= 2
    return images.astype(np.uint8), labels


def write_backbone(path: Path) -> None:
    filters = np.random.default_rng(0).normal(size=(6, 3, 3, 3)).astype(np.float32)
    convolution = helper.make_node("Conv", ["image", "filters"], ["raw"], kernel_shape=[3, 3])
    nodes = [convolution, helper.make_node("Relu", ["raw"], ["maps"])]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, SIDE, SIDE])
    maps = helper.make_tensor_value_info("maps", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "tiny", [image], [maps], [numpy_helper.from_array(filters, "filters")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def make_models(work: Path) -> None:
    for name, classes, seed in [("train", [0, 1, 2], 0), ("new", [3], 1), ("held-out", [0, 1, 2, 3], 2)]:
        images, labels = bright_rows(classes, 60, seed)
        np.savez(work / name, x=images, y=labels)
    np.save(work / "queries", bright_rows([0, 1, 2, 3], 1, seed=3)[0])
    np.save(work / "others", bright_rows([0, 1, 3, 2], 1, seed=4)[0])
    (work / "narrow.toml").write_text(NARROW_DEFAULT)
    (work / "head.toml").write_text(SMALL_HEAD)
    write_backbone(work / "tiny.onnx")

    siamlda("train train.npz --arch narrow.toml --epochs 4 --out default", work)
    siamlda("train train.npz --backbone tiny.onnx --arch head.toml --out backbone", work)
    for name in ("default", "backbone"):
        shutil.copy(work / name / "model.safetensors", work / f"{name}.safetensors")
    siamlda("enroll default new.npz --out stale.safetensors", work)
    siamlda("calibrate stale.safetensors held-out.npz --out enrolled.safetensors", work)
    estimator = SiameseLDA(arch=str(work / "narrow.toml"), epochs=4, precision="f32", random_state=1)
    estimator.fit(*bright_rows([0, 1, 2], 60, seed=0)).save(work / "python.safetensors")

    MODELS.mkdir(exist_ok=True)
    for name in ("queries.npy", "others.npy"):
        shutil.copy(work / name, MODELS)
    for name in ("default", "backbone", "enrolled", "python"):
        model = f"{name}.safetensors"
        shutil.copy(work / model, MODELS)
        predictions = siamlda(f"predict {model} queries.npy --top-k 3 --unknown-score", work)
        (MODELS / f"{name}-predict.csv").write_text(predictions)
        (MODELS / f"{name}-verify.csv").write_text(siamlda(f"verify {model} queries.npy others.npy", work))


class SplitMix:
    """The library's random streams, which make the images of its tests."""

    MASK = 2**64 - 1

    def __init__(self, state: int, purpose: str = "") -> None:
        self.state = state
        for byte in purpose.encode():
            self.state = SplitMix(self.next() ^ byte).next()

    def next(self) -> int:
        self.state = (self.state + 0x9E3779B97F4A7C15) & self.MASK
        mixed = (self.state ^ self.state >> 30) * 0xBF58476D1CE4E5B9 & self.MASK
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB & self.MASK
        return mixed ^ mixed >> 31


def make_runs(work: Path) -> None:
    """The images are `three_classes(90)` of the training tests."""
    stream = SplitMix(0, "stripes")
    labels = np.arange(90) % 3
    images = np.array([stream.next() * 100 >> 64 for _ in range(90 * 7 * 6 * 2)]).reshape(90, 7, 6, 2)
    images[np.arange(90), 2 * labels] += 150
    np.savez(work / "stripes", x=images.astype(np.uint8), y=labels)

    shutil.copytree(RUNS / "stopped-run-v1", work / "stopped", ignore=shutil.ignore_patterns("final*"))
    siamlda("train stripes.npz --out stopped --resume", work)
    shutil.copy(work / "stopped/model.safetensors", RUNS / "stopped-run-v1/final.safetensors")

    (work / "dropout.toml").write_text(DROPOUT_EVERYWHERE)
    recipe = "--arch dropout.toml --epochs 2 --batch-size 18 --augment flips,shifts,rotations,colour,erase --seed 7"
    siamlda(f"train stripes.npz {recipe} --set average=0.5 --out finished", work)
    (RUNS / "finished-run-v1").mkdir(exist_ok=True)
    for name in ("config.toml", "model.safetensors"):
        shutil.copy(work / "finished" / name, RUNS / "finished-run-v1")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make_models(Path(folder))
        make_runs(Path(folder))
