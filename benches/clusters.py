"""Trains on half of a set's classes, and clusters the test images of the other half.

    python benches/clusters.py PHOTOS/grocery PHOTOS/plankton --out runs/clusters [--img-size 112]

Each set is a folder with train/CLASS and test/CLASS. The scores are adjusted Rand indexes. The peer is scikit-learn's
k-means on the plain backbone's features, at unit length, and it is told the number of classes. SIAMLDA_BIN names the
binary.
"""

import argparse
import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from command import siamlda

KMEANS_SEEDS = 5


def classes_of(paths: Sequence[str]) -> list[str]:
    return [Path(path).parent.name for path in paths]


def cluster(*arguments: object) -> dict[str, float]:
    rows = list(csv.DictReader(io.StringIO(siamlda("cluster", *arguments))))
    clusters = [row["cluster"] for row in rows]
    score = adjusted_rand_score(classes_of([row["path"] for row in rows]), clusters)
    return {"score": round(score, 3), "clusters": len(set(clusters))}


def kmeans(features: Path, count: int) -> dict[str, float]:
    """The mean over seeds, each the best of ten starts."""
    with features.with_suffix(".paths.csv").open(encoding="utf-8") as names:
        classes = classes_of([row["path"] for row in csv.DictReader(names)])
    vectors = np.load(features)
    found = [KMeans(count, n_init=10, random_state=seed).fit_predict(vectors) for seed in range(KMEANS_SEEDS)]
    scores = [adjusted_rand_score(classes, clusters) for clusters in found]
    return {"score": round(float(np.mean(scores)), 3), "deviation": round(float(np.std(scores, ddof=1)), 3)}


def compare(photos: Path, out: Path, backbone: str, size: int) -> dict[str, object]:
    names = sorted(folder.name for folder in (photos / "train").iterdir())
    known = names[::2]
    unseen = [photos / "test" / name for name in names[1::2]]
    out.mkdir(parents=True, exist_ok=True)
    manifest = out / "known.csv"
    with manifest.open("w", newline="", encoding="utf-8") as file:
        images = (path.resolve() for name in known for path in sorted((photos / "train" / name).iterdir()))
        csv.writer(file).writerows([("path", "label"), *((path, path.parent.name) for path in images)])

    run = out / "run"
    features = out / "features.npy"
    sized = ["--img-size", size]
    siamlda("train", manifest, "--backbone", backbone, *sized, "--arch", "lda", "--out", run, "--force")
    siamlda("embed", backbone, *unseen, *sized, "--out", features, "--force")
    given = ["--clusters", len(unseen)]
    return {
        "set": photos.name,
        "classes": len(unseen),
        "k-means": kmeans(features, len(unseen)),
        "model, number given": cluster(run, *unseen, *given),
        "model, number chosen": cluster(run, *unseen),
        "backbone, number given": cluster(backbone, *unseen, *sized, *given),
        "backbone, number chosen": cluster(backbone, *unseen, *sized),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--backbone", default="dinov2-small")
    parser.add_argument("--img-size", type=int, default=112)
    options = parser.parse_args()
    for photos in options.sets:
        print(json.dumps(compare(photos, options.out / photos.name, options.backbone, options.img_size)), flush=True)


if __name__ == "__main__":
    main()
