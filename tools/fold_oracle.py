"""Writes the cases that the test of folds compares with scikit-learn's StratifiedGroupKFold.

Run it as `python tools/fold_oracle.py > crates/siamlda/src/data/tests/folds.jsonl`.
"""

import json

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold


def imbalance(table: NDArray[np.int64], folds: int) -> float:
    """The mean over classes of the standard deviation of their shares in the folds."""
    groups, labels = (np.repeat(axis.ravel(), table.ravel()) for axis in np.indices(table.shape))
    parts = StratifiedGroupKFold(folds).split(labels, labels, groups)
    counts = np.array([np.bincount(labels[held], minlength=table.shape[1]) for _, held in parts])
    return float((counts / counts.sum(0)).std(0).mean())


def main() -> None:
    rng = np.random.default_rng(0)
    for groups, classes, folds in [(12, 2, 3), (25, 3, 5), (40, 5, 5), (60, 3, 10)]:
        # Each table is groups × classes, and holds numbers of images.
        one_class = np.eye(classes, dtype=np.int64)[np.arange(groups) % classes]
        tables = {
            "patients": one_class * rng.integers(1, 30, (groups, 1)),
            "shots": one_class * rng.integers(1, 4, (groups, 1)),
            "plates": rng.integers(1, 12, (groups, classes)),
            "rare defects": rng.poisson(16 * 0.4 ** np.arange(classes), (groups, classes)),
        }
        for name, table in tables.items():
            case = {
                "name": f"{groups} groups: {name}",
                "folds": folds,
                "imbalance": imbalance(table, folds),
                "groups": table.tolist(),
            }
            print(json.dumps(case, separators=(",", ":")))


if __name__ == "__main__":
    main()
