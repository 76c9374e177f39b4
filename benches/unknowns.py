"""Trains on six classes of Fashion-MNIST, and meets the other four as unknowns, as new classes and in pairs.

    python benches/unknowns.py FASHION_MNIST_FOLDER --out runs/unknowns

It needs NumPy and scikit-learn. SIAMLDA_BIN names the binary. Finished runs in --out are used again.
"""

import argparse
import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from command import siamlda

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

SPACES = ("discriminant", "features")
KNOWN_CLASSES = 6
RECIPE = ("--epochs", "3", "--augment", "flips,shifts", "--set=mirror_view=false", "--set=softmax_weight=0")
SMOOTHINGS = (0.0, 0.2)
PAIRS = 2000
# Each class's images in the official training set, by position.
TRAIN, VALIDATION, ENROLLED, TUNING = slice(0, 2000), slice(2000, 2500), slice(2500, 2505), slice(3000, 4000)


def read_idx(folder: Path, prefix: str) -> tuple[Bytes, Bytes]:
    def read(name: str, header: int) -> Bytes:
        return np.frombuffer(gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes())[header:], np.uint8)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def rows_of(labels: Bytes, classes: Rows, part: slice) -> Rows:
    return np.sort(np.concatenate([np.flatnonzero(labels == label)[part] for label in classes]))


def train(folder: Path, name: str, *flags: object) -> Path:
    run = folder / name
    if not (run / "metrics.json").exists():
        siamlda("train", folder / "train.npz", "--val", folder / "val.npz", "--out", run, "--force", *RECIPE, *flags)
    return run


def softmax_auroc(folder: Path, smoothing: float, unknown: NDArray[np.bool_]) -> float:
    """The better of two softmax heads on a network that was trained with the softmax loss.

    With as many dimensions as classes, the descriptor is an invertible affine map of the logits, so a linear head
    on it can express them. One head is fitted as the network's own was: to the training images, with its smoothing.
    The other is fitted to the validation images without smoothing, which also calibrates it.
    """
    flags = ("--loss", "softmax", "--dim", KNOWN_CLASSES, "--set", f"label_smoothing={smoothing}")
    run = train(folder, f"softmax-{smoothing}", *flags)

    def embed(part: str) -> Floats:
        if not (run / f"{part}.npy").exists():
            siamlda("embed", run, folder / f"{part}.npz", "--out", run / f"{part}.npy")
        return np.asarray(np.load(run / f"{part}.npy"), np.float64)

    def auroc(part: str, smoothing: float) -> float:
        labels = np.load(folder / f"{part}.npz")["y"]
        targets = np.repeat(np.unique(labels), len(labels))
        weights = (1 - smoothing) * (targets == np.tile(labels, KNOWN_CLASSES)) + smoothing / KNOWN_CLASSES
        head = LogisticRegression(C=100, max_iter=2000).fit(np.tile(embed(part), (KNOWN_CLASSES, 1)), targets, weights)
        return float(roc_auc_score(unknown, -head.predict_proba(embed("scored")).max(axis=1)))

    return max(auroc("train", smoothing), auroc("val", 0.0))


def measure(folder: Path, unknown: NDArray[np.bool_]) -> dict[str, float]:
    run, scored = train(folder, "kl"), folder / "scored.npz"
    figures = {f"AUROC, softmax with smoothing {value}": softmax_auroc(folder, value, unknown) for value in SMOOTHINGS}
    for space in SPACES:
        table = siamlda("predict", run, scored, "--unknown-space", space, "--unknown-score")
        rows = list(csv.DictReader(io.StringIO(table)))
        flagged = np.array([row["is_unknown"] == "true" for row in rows])
        figures["AUROC, own largest probability"] = roc_auc_score(unknown, [-float(row["probability"]) for row in rows])
        figures[f"AUROC, {space}"] = roc_auc_score(unknown, [float(row["unknown_score"]) for row in rows])
        figures[f"Known flagged, {space}"] = flagged[~unknown].mean()
        figures[f"Unknown flagged, {space}"] = flagged[unknown].mean()

        enrolled = folder / "enrolled.safetensors"
        siamlda("enroll", run, folder / "new.npz", "--space", space, "--out", enrolled, "--force")
        figures[f"Enrolled accuracy, {space}"] = json.loads(siamlda("eval", enrolled, scored, "--json"))["accuracy"]
        pairs = siamlda("verify", run, folder / "a.npz", folder / "b.npz", "--space", space, "--json")
        figures[f"Pair AUROC, {space}"] = json.loads(pairs)["auroc"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the four IDX files")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tune", action="store_true", help="score spare training images, and not the test set")
    options = parser.parse_args()

    images, labels = read_idx(options.data, "train")
    spare = rows_of(labels, np.arange(10), TUNING)
    scored_images, scored_labels = (images[spare], labels[spare]) if options.tune else read_idx(options.data, "t10k")
    columns = {}
    for seed in range(3):
        random = np.random.default_rng(seed)
        known, new = map(np.sort, np.split(random.permutation(10), [KNOWN_CLASSES]))
        folder = options.out / f"{'tune' if options.tune else 'test'}-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        for name, classes, part in (("train", known, TRAIN), ("val", known, VALIDATION), ("new", new, ENROLLED)):
            rows = rows_of(labels, classes, part)
            np.savez(folder / f"{name}.npz", x=images[rows], y=labels[rows])
        np.savez(folder / "scored.npz", x=scored_images, y=scored_labels)
        unknown = np.isin(scored_labels, new)
        for name, rows in zip("ab", random.choice(np.flatnonzero(unknown), (2, PAIRS), replace=False), strict=True):
            np.savez(folder / f"{name}.npz", x=scored_images[rows], y=scored_labels[rows])
        columns[" ".join(map(str, known))] = measure(folder, unknown)

    print(f"| Known classes | {' | '.join(columns)} | Mean |\n|---|---|---|---|---|")
    for name in sorted(next(iter(columns.values()))):
        values = [column[name] for column in columns.values()]
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in [*values, np.mean(values)])} |")


if __name__ == "__main__":
    main()
