"""Trains each method on sets of photographs, and scores it on their test folders.

    python benches/photographs.py SET... --out DIR [--methods auto none ...] [--seeds 0 1 2] [--per-class 30]

A set has the folders `train` and `test`. `train` is given the first, and `eval` all of the second. Each result is one
line of JSON, with the CPU time of both commands. `SIAMLDA_BIN` names another release to compare with.
"""

import argparse
import csv
import itertools
import json
import random
import resource
from pathlib import Path

from command import siamlda

METHODS = {
    "auto": [],
    "none": ["--backbone=none"],
    "fine-tune": ["--fine-tune"],
    "mobilenetv4-small": ["--backbone=mobilenetv4-small"],
    "resnet18": ["--backbone=resnet18"],
    "dinov2-small": ["--backbone=dinov2-small"],
}


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sample(folder: Path, per_class: int, manifest: Path) -> Path:
    """A manifest with so many images of each class, which are the same for every method."""
    manifest.parent.mkdir(parents=True, exist_ok=True)
    with manifest.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label"])
        for label in sorted(folder.resolve().iterdir()):
            paths = sorted(label.iterdir())
            random.Random(0).shuffle(paths)
            table.writerows([path, label.name] for path in paths[:per_class])
    return manifest


def measure(data: Path, method: str, seed: int, options: argparse.Namespace) -> dict[str, object]:
    run = options.out / f"{data.name}-{method}-{seed}"
    train = data / "train"
    if options.per_class:
        train = sample(train, options.per_class, options.out / f"{data.name}.csv")
    before = seconds_of_children()
    siamlda("train", train, "--out", run, "--force", "--threads", options.threads, "--seed", seed, *METHODS[method])
    test = json.loads(siamlda("eval", run, data / "test", "--json", "--threads", options.threads))
    seconds = seconds_of_children() - before
    metrics = json.loads((run / "metrics.json").read_text())
    branches = json.loads(siamlda("info", run, "--json")).get("branches", [])
    return {
        "set": data.name,
        "method": method,
        "seed": seed,
        "validation_accuracy": round(metrics["validation"]["accuracy"], 4),
        "accuracy": round(test["accuracy"], 4),
        "balanced_accuracy": round(test["balanced_accuracy"], 4),
        "calibration_error": round(test["ece"], 4),
        "map_at_r": round(test["mean_average_precision_at_r"], 4),
        "cpu_seconds": round(seconds),
        "megabytes": round((run / "model.safetensors").stat().st_size / 1e6, 1),
        "branches": [branch["backbone"] or branch["network"] for branch in branches],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--per-class", type=int, help="train on only so many images of each class")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for seed, data, method in itertools.product(options.seeds, options.sets, options.methods):
        print(json.dumps(measure(data, method, seed, options)), flush=True)


if __name__ == "__main__":
    main()
