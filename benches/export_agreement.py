"""The share of images on which a model's ONNX export gives `predict`'s label, in onnxruntime and OpenCV.

python benches/export_agreement.py MODEL IMAGES [--precision f32]

The images are read by Pillow and prepared by the manual's own sample. Further arguments go to `predict`.
"""

import argparse
import contextlib
import csv
import io
import json
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from command import siamlda

MANUAL = Path(__file__).parents[1] / "docs/export.md"
BATCH = 16


def run_manual(folder: Path, image: str) -> dict[str, Any]:
    """The variables of the manual's onnxruntime sample, which reads model.onnx and a.png."""
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    Image.open(image).save(folder / "a.png")
    variables: dict[str, Any] = {}
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        exec(next(block for block in blocks if "def prepare" in block), variables)
    return variables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("images")
    arguments, for_predict = parser.parse_known_args()
    answers = list(csv.DictReader(io.StringIO(siamlda("predict", arguments.model, arguments.images, *for_predict))))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        siamlda("export", arguments.model, "--out", path)
        manual = run_manual(path.parent, answers[0]["path"])
        network = cv2.dnn.readNetFromONNX(str(path))
    session = manual["session"]
    names = json.loads(manual["metadata"]["class_names"])
    shapes = {given.name: given.shape[1:] for given in session.get_inputs()}

    agreeing: Counter[str] = Counter()
    for first in range(0, len(answers), BATCH):
        paths, labels = zip(*((row["path"], row["label"]) for row in answers[first : first + BATCH]), strict=True)
        batch = {name: np.stack([manual["prepare"](path, *shape) for path in paths]) for name, shape in shapes.items()}
        for name, pixels in batch.items():
            network.setInput(np.ascontiguousarray(pixels), name)
        found = {
            "onnxruntime": session.run(["class_index"], batch)[0],
            f"OpenCV {cv2.__version__}": network.forward("class_index"),
        }
        for runtime, indices in found.items():
            agreeing[runtime] += sum(names[int(at)] == label for at, label in zip(indices.flat, labels, strict=True))
    print(f"inputs: {shapes}")
    for runtime, count in agreeing.items():
        print(f"{runtime}: {count} of {len(answers)} ({count / len(answers):.2%})")


if __name__ == "__main__":
    main()
