"""Retrieval, unknowns and enrolling on classes that the default training never saw.

    python benches/new_classes.py PHOTOS/grocery --out runs/grocery [--enroll]
    python benches/new_classes.py NYALA --group '(\\d+)_[a-z]+photo' --out runs/nyala

A set is a folder with train/CLASS and test/CLASS. If both have the same classes, every other one is kept out of
training. If not, the test classes are the new ones, and every fourth group of a training class stands for new images of
known classes. It needs NumPy. SIAMLDA_BIN names the binary. A finished run in --out is used again.
"""

import argparse
import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from command import siamlda

SHOTS = (1, 5)


class Images:
    def __init__(self, out: Path, pattern: str | None) -> None:
        self.out, self.pattern = out, pattern

    def group(self, path: Path) -> str:
        found = re.search(self.pattern, path.name) if self.pattern else None
        return found[1] if found else str(path)

    def manifest(self, name: str, paths: Iterable[Path]) -> Path:
        rows = [(path, path.parent.name, self.group(path)) for path in paths]
        columns = 3 if self.pattern else 2
        with (self.out / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(row[:columns] for row in [("path", "label", "group"), *rows])
        return self.out / f"{name}.csv"

    def divide(self, folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
        """The images to train on, other images of their classes, and those of the new classes."""
        train, test = (sorted(folder.glob(f"{split}/*/*")) for split in ("train", "test"))
        classes = sorted({path.parent.name for path in train})
        if test[0].parent.name in classes:
            kept = [path for path in train + test if path.parent.name in classes[::2]]
            return sorted(set(train) & set(kept)), sorted(set(test) & set(kept)), sorted(set(test) - set(kept))
        held = set()
        for name in classes:
            held.update(sorted({self.group(path) for path in train if path.parent.name == name})[3::4])
        known = [path for path in train if self.group(path) in held]
        return sorted(set(train) - set(known)), known, test


def report(*arguments: object) -> Any:
    return json.loads(siamlda(*arguments, "--json"))


def counted_top_1(images: Images, run: Path, new: list[Path]) -> float:
    """From the descriptors alone. As in `eval`, a query with nothing to find is left out."""
    siamlda("embed", run, images.manifest("new", new), "--out", images.out / "new.npy", "--force")
    rows = np.load(images.out / "new.npy").astype(np.float64)
    labels, groups = np.array([path.parent.name for path in new]), np.array([images.group(path) for path in new])
    distances = (rows**2).sum(axis=1) - 2 * rows @ rows.T
    distances[groups[:, None] == groups] = np.inf
    can_find = ((labels[:, None] == labels) & (groups[:, None] != groups)).any(axis=1)
    return float((labels[distances.argmin(axis=1)] == labels)[can_find].mean())


def enrol(images: Images, run: Path, known: list[Path], new: list[Path], shots: int) -> None:
    examples = [path for path in new if sorted(path.parent.iterdir()).index(path) < shots]
    model = images.out / "enrolled.safetensors"
    siamlda("enroll", run, images.manifest("examples", examples), "--out", model, "--force")
    for name, paths in (("enrolled", sorted(set(new) - set(examples))), ("trained", known)):
        rows = list(csv.DictReader(siamlda("predict", model, images.manifest("queries", paths)).splitlines()))
        right = np.mean([row["label"] == Path(row["path"]).parent.name for row in rows])
        sure = np.mean([float(row["probability"]) for row in rows])
        flagged = np.mean([row["is_unknown"] == "true" for row in rows])
        print(f"from {shots}, {name} classes: accuracy {right:.3f}, mean probability {sure:.3f}, flagged {flagged:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--group", metavar="PATTERN", help="its first capture in a file's name is the group")
    parser.add_argument("--enroll", action="store_true", help="also enrol the new classes from a few images")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    images, run = Images(options.out, options.group), options.out / "run"
    train, known, new = images.divide(options.data.resolve())
    if not (run / "metrics.json").exists():
        siamlda("train", images.manifest("train", train), "--out", run, "--force")
    print(f"{len(train)} training images, {len(known)} more of their classes, {len(new)} of new classes")
    print(report("info", run).get("new_classes"))

    size = re.findall(r'img_size = "(.*)"', (run / "config.toml").read_text())[0]
    descriptors: dict[str, list[object]] = {
        "default": [run],
        "discriminant": [run, "--space", "discriminant"],
        f"bare backbone at {size}": ["dinov2-small", "--img-size", size],
    }
    for name, (model, *flags) in descriptors.items():
        scores = report("eval", model, images.manifest("new", new), *flags)
        keys = ("precision_at_1", "class_recall_at_5", "mean_average_precision_at_r")
        print(f"{name}:", ", ".join(f"{key} {scores[key]:.4f}" for key in keys))
    print(f"default, counted from embed: {counted_top_1(images, run, new):.4f}")
    print(report("eval", run, images.manifest("all", known + new), "--no-retrieval")["unknowns"])
    for shots in SHOTS if options.enroll else ():
        enrol(images, run, known, new, shots)


if __name__ == "__main__":
    main()
