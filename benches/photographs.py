"""Trains each method on sets of photographs, and scores it on their test folders.

    python benches/photographs.py SET... --out DIR [--methods auto none ...] [--seeds 0 1 2]

A set has the folders `train` and `test`. Each result is one line of JSON, with the CPU time of the whole command.
"""

import argparse
import itertools
import json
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


def measure(data: Path, method: str, seed: int, out: Path, threads: int) -> dict[str, object]:
    run = out / f"{data.name}-{method}-{seed}"
    before = seconds_of_children()
    siamlda("train", data, "--out", run, "--force", "--threads", threads, "--seed", seed, *METHODS[method])
    seconds = seconds_of_children() - before
    metrics = json.loads((run / "metrics.json").read_text())
    branches = json.loads(siamlda("info", run, "--json")).get("branches", [])
    return {
        "set": data.name,
        "method": method,
        "seed": seed,
        "validation_accuracy": round(metrics["validation"]["accuracy"], 4),
        "accuracy": round(metrics["test"]["accuracy"], 4),
        "balanced_accuracy": round(metrics["test"]["balanced_accuracy"], 4),
        "map_at_r": round(metrics["test"]["mean_average_precision_at_r"], 4),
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
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for seed, data, method in itertools.product(options.seeds, options.sets, options.methods):
        print(json.dumps(measure(data, method, seed, options.out, options.threads)), flush=True)


if __name__ == "__main__":
    main()
