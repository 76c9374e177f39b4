"""Trains each method on sets of photographs, and scores it on their test folders.

    python benches/photographs.py SET... --out DIR [--methods auto none ...]

A set has the folders `train` and `test`. Each result is one line of JSON, with the CPU time of the whole command.
DINOv2 reads the size that `auto` gave it, so it must come after that method.
"""

import argparse
import json
import resource
from pathlib import Path

import tomllib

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


def measure(data: Path, method: str, out: Path, threads: int) -> dict[str, object]:
    run = out / f"{data.name}-{method}"
    flags = METHODS[method]
    if method == "dinov2-small":
        config = tomllib.loads((out / f"{data.name}-auto" / "config.toml").read_text())
        flags = [*flags, f"--img-size={config['candidates'][0]['img_size']}"]
    before = seconds_of_children()
    siamlda("train", data, "--out", run, "--force", "--threads", threads, *flags)
    seconds = seconds_of_children() - before
    metrics = json.loads((run / "metrics.json").read_text())
    branches = json.loads(siamlda("info", run, "--json")).get("branches", [])
    return {
        "set": data.name,
        "method": method,
        "validation_accuracy": round(metrics["validation"]["accuracy"], 4),
        "accuracy": round(metrics["test"]["accuracy"], 4),
        "map_at_r": round(metrics["test"]["mean_average_precision_at_r"], 4),
        "cpu_seconds": round(seconds),
        "branches": [branch["backbone"] or branch["network"] for branch in branches],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for data in options.sets:
        for method in options.methods:
            print(json.dumps(measure(data, method, options.out, options.threads)), flush=True)


if __name__ == "__main__":
    main()
