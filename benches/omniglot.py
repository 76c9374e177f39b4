"""20-way one-shot accuracy on Omniglot, after training on the minimal background set 1 only.

    python benches/omniglot.py OMNIGLOT_FOLDER --out runs/omniglot [--augment shifts,rotations,turn-classes]
    python benches/omniglot.py OMNIGLOT_FOLDER --out runs/try --hold-out Balinese --epochs 12

The folder has images_background_small1 and run01 to run20. Other flags go to `siamlda train --img-size 28`.
With --hold-out, that alphabet is scored in place of the official runs: use it to choose settings.
It needs NumPy. SIAMLDA_BIN names the binary. A finished run in --out is used again.
"""

import argparse
import csv
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from command import siamlda

SPACES = ("discriminant", "features")
WAYS, EPISODES = 20, 1000


def manifest(path: Path, rows: Iterable[tuple[Path, str]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return path


def drawings(alphabets: Iterable[Path]) -> list[tuple[Path, str]]:
    return [(path, f"{each.name}/{path.parent.name}") for each in alphabets for path in sorted(each.glob("*/*.png"))]


def official_accuracy(data: Path, out: Path, space: str) -> float:
    accuracies = []
    for run in sorted(data.glob("run[0-9][0-9]")):
        answers = [line.split() for line in (run / "class_labels.txt").read_text().splitlines()]
        examples = manifest(out / "examples.csv", [(path, path.stem) for path in sorted(run.glob("training/*.png"))])
        queries = manifest(out / "queries.csv", [(data / query, Path(answer).stem) for query, answer in answers])
        enrolled = out / "enrolled.safetensors"
        siamlda("enroll", out / "run", examples, "--replace", "--space", space, "--out", enrolled, "--force")
        accuracies.append(json.loads(siamlda("eval", enrolled, queries, "--json"))["accuracy"])
    return float(np.mean(accuracies))


def held_out_accuracy(alphabet: Path, out: Path, space: str) -> float:
    """As in the official runs, one person drew the examples of an episode and another drew its queries."""
    rows, array = drawings([alphabet]), out / "held-out.npy"
    siamlda("embed", out / "run", manifest(out / "held-out.csv", rows), "--space", space, "--out", array, "--force")
    descriptors = np.load(array)
    descriptors = descriptors.reshape(len({label for _, label in rows}), -1, descriptors.shape[1])
    random, accuracies = np.random.default_rng(0), []
    for _ in range(EPISODES):
        characters = random.permutation(descriptors)[:WAYS]
        examples, queries = (characters[:, person] for person in random.permutation(descriptors.shape[1])[:2])
        nearest = np.linalg.norm(queries[:, None] - examples, axis=2).argmin(axis=1)
        accuracies.append(np.mean(nearest == np.arange(WAYS)))
    return float(np.mean(accuracies))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--hold-out", metavar="ALPHABET")
    options, flags = parser.parse_known_args()
    data, out = options.data.resolve(), options.out
    background = data / "images_background_small1"

    out.mkdir(parents=True, exist_ok=True)
    if not (out / "run" / "metrics.json").exists():
        alphabets = [alphabet for alphabet in sorted(background.iterdir()) if alphabet.name != options.hold_out]
        training = manifest(out / "train.csv", drawings(alphabets))
        siamlda("train", training, "--img-size=28", "--out", out / "run", "--force", *flags)
    for space in SPACES:
        if options.hold_out:
            print(f"{space}: {held_out_accuracy(background / options.hold_out, out, space):.4f} on {options.hold_out}")
        else:
            print(f"{space}: {official_accuracy(data, out, space):.4f} on the official runs")


if __name__ == "__main__":
    main()
