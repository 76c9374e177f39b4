"""Trains a head on each backbone from 20 CIFAR-10 images a class, and scores it on the first test images.

python benches/few_images.py CIFAR_FOLDER [--backbones resnet18 dinov2-small]
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_batch(path: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    records = np.fromfile(path, np.uint8).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("--binary", default="target/release/siamlda")
    parser.add_argument("--backbones", nargs="+", default=["resnet18", "dinov2-small"])
    parser.add_argument("--test-images", type=int, default=1000)
    options = parser.parse_args()
    images, labels = read_batch(options.cifar / "data_batch_1.bin")
    few = np.concatenate([np.flatnonzero(labels == label)[:20] for label in range(10)])
    x_test, y_test = (part[: options.test_images] for part in read_batch(options.cifar / "test_batch.bin"))
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "few.npz"), Path(folder, "run")
        np.savez(data, x_train=images[few], y_train=labels[few], x_test=x_test, y_test=y_test)
        for backbone in options.backbones:
            subprocess.run([options.binary, "train", data, "--backbone", backbone, "--out", run, "--force"], check=True)
            scores = json.loads((run / "metrics.json").read_text())["test"]
            print(
                backbone, {key: scores[key] for key in ("accuracy", "mean_average_precision_at_r", "ece")}, flush=True
            )


if __name__ == "__main__":
    main()
