"""Changes labels at random, and measures how early `siamlda audit` and cleanlab list them.

python benches/audit.py FOLDER... [--seeds 1 2 3] [-- FLAGS OF AUDIT]

Each FOLDER has a folder for each class. cleanlab ranks from the audit's own out-of-fold probabilities.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray

from command import siamlda

CHANGED = 0.08
LOOKED_AT = 0.16
CLEANLAB_METHODS = ["self_confidence", "normalized_margin", "confidence_weighted_entropy"]


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def with_changed_labels(truth: dict[str, str], seed: int) -> dict[str, str]:
    """A share of the images, drawn at random, each get any other class."""
    rng = np.random.default_rng(seed)
    classes = sorted(set(truth.values()))
    labels = dict(truth)
    for path in rng.choice(list(truth), round(CHANGED * len(truth)), replace=False):
        labels[path] = str(rng.choice([name for name in classes if name != truth[path]]))
    return labels


def scores_of(is_changed: NDArray[np.bool_]) -> list[float]:
    """The share of the changed labels that is early in a ranking, and its average precision."""
    ranks = np.flatnonzero(is_changed) + 1
    early = np.mean(ranks <= round(LOOKED_AT * len(is_changed)))
    return [float(early), float(np.mean(np.arange(1, len(ranks) + 1) / ranks))]


def trial(truth: dict[str, str], seed: int, flags: list[str], scratch: Path) -> dict[str, list[float]]:
    labels = with_changed_labels(truth, seed)
    with (scratch / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *labels.items()])
    siamlda("audit", scratch / "labels.csv", "--out", scratch / "audit", "--force", "--probabilities", *flags)

    suspects = rows_of(scratch / "audit" / "suspects.csv")
    is_changed = np.array([row["label"] != truth[row["path"]] for row in suspects])
    flagged = np.array([float(row["score"]) > 0.5 for row in suspects])
    mended = sum(row["suggested"] == truth[row["path"]] for row in suspects)
    print(
        f"  seed {seed}: {is_changed.sum()} changed, {mended} with the right suggestion; "
        f"{flagged.sum()} called likely wrong, of which {is_changed[flagged].sum()} were changed"
    )
    results = {"audit": scores_of(is_changed)}

    # By path, so that cleanlab's ties do not inherit the audit's order.
    table = sorted(rows_of(scratch / "audit" / "probabilities.csv"), key=lambda row: row["path"])
    classes = list(table[0])[1:]
    probabilities = np.array([[float(row[name]) for name in classes] for row in table])
    given = np.array([classes.index(labels[row["path"]]) for row in table])
    is_changed = np.array([labels[row["path"]] != truth[row["path"]] for row in table])
    for method in CLEANLAB_METHODS:
        quality = get_label_quality_scores(given, probabilities, method=method)
        results[f"cleanlab, {method}"] = scores_of(is_changed[np.argsort(quality, kind="stable")])
    return results


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args(sys.argv[1:split])
    for folder in arguments.folders:
        print(folder, flush=True)
        truth = {str(path): path.parent.name for path in sorted(folder.resolve().glob("*/*"))}
        with tempfile.TemporaryDirectory() as scratch:
            trials = [trial(truth, seed, sys.argv[split + 1 :], Path(scratch)) for seed in arguments.seeds]
        for name in trials[0]:
            early, precision = np.array([results[name] for results in trials]).T
            print(
                f"  {name:38} in the first {LOOKED_AT:.0%}: {early.mean():.1%} {early.round(3)}; "
                f"average precision {precision.mean():.3f} {precision.round(3)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
