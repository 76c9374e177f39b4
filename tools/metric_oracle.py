# mypy: disable-error-code="import-untyped"
"""Write the fixture against which the Rust tests check siamlda's metrics.

    pip install scikit-learn pytorch-metric-learning
    python tools/metric_oracle.py

The set is awkward on purpose: classes of unequal size, one with a single image, one with none, one that the model
has never seen, one missing from the gallery, and tied pair distances. A second model ties its probabilities, and never
predicts one class.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from scipy.optimize import brentq
from scipy.special import log_softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier

FIXTURE = Path(__file__).resolve().parents[1] / "crates/siamlda/src/stats/eval/oracle.json"
CLASS_SIZES = [40, 25, 1, 0, 12, 9]
GALLERY_SIZES = [10, 0, 3, 5, 20, 4]
KNOWN = 5
DIM = 3
BINS = 15

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]


def draw(rng: np.random.Generator, means: Floats, sizes: list[int]) -> tuple[Floats, Labels]:
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return (means[labels] + rng.normal(size=(len(labels), DIM))).round(3), labels


def with_nulls(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values]


def wilson(hits: NDArray[np.bool_]) -> list[float]:
    interval = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return [interval.low, interval.high]


def classification(log_probabilities: Floats, labels: Labels) -> dict[str, Any]:
    probabilities, labels = np.exp(log_probabilities[labels < KNOWN]), labels[labels < KNOWN]
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    right, classes = predicted == labels, np.arange(KNOWN)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        labels, predicted, labels=classes, zero_division=np.nan
    )
    auroc = [metrics.roc_auc_score(labels == c, probabilities[:, c]) if support[c] else np.nan for c in classes]
    majority = DummyClassifier(strategy="most_frequent").fit(probabilities, labels)
    bin_accuracy, bin_confidence = calibration_curve(right, confidence, n_bins=BINS)
    counts = np.histogram(confidence, bins=BINS, range=(0, 1))[0]
    counts = counts[counts > 0]
    return {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "accuracy_interval": wilson(right),
        "majority_accuracy": majority.score(probabilities, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        "macro_auroc": np.nanmean(auroc),
        "nll": metrics.log_loss(labels, probabilities, labels=classes),
        "ece": np.average(abs(bin_accuracy - bin_confidence), weights=counts),
        "per_class_count": support,
        "per_class_recall": with_nulls(recall),
        "per_class_precision": with_nulls(precision),
        "per_class_f1": with_nulls(f1),
        "per_class_auroc": with_nulls(np.array(auroc)),
        "confusion": metrics.confusion_matrix(labels, predicted, labels=classes),
        "reliability": [
            {"count": count, "confidence": mean, "accuracy": share}
            for count, mean, share in zip(counts, bin_confidence, bin_accuracy, strict=True)
        ],
    }


def inspection(scores: Floats, good: NDArray[np.bool_]) -> dict[str, Any]:
    passed, defects = scores > 0, (~good).sum()
    (caught, escapes), (false_alarms, accepted) = metrics.confusion_matrix(good, passed)
    escape_rates, pass_rates, _ = metrics.roc_curve(good, scores, drop_intermediate=False)
    allowed = sorted({int(rate * defects) / defects for rate in (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)})
    return {
        "defective_count": caught + escapes,
        "escapes": escapes,
        "escape_rate": passed[~good].mean(),
        "escape_interval": wilson(passed[~good]),
        "good_count": false_alarms + accepted,
        "false_alarms": false_alarms,
        "false_alarm_rate": 1 - metrics.recall_score(good, passed),
        "false_alarm_interval": wilson(~passed[good]),
        "auroc": metrics.roc_auc_score(good, scores),
        "trade_off": [
            {"escape_rate": rate, "false_alarm_rate": 1 - pass_rates[escape_rates <= rate].max()} for rate in allowed
        ],
    }


def retrieval(*descriptors_and_labels: Floats | Labels) -> dict[str, float]:
    calculator = AccuracyCalculator(
        include=("precision_at_1", "r_precision", "mean_average_precision_at_r"),
        knn_func=CustomKNN(LpDistance(normalize_embeddings=False)),
    )
    return dict(calculator.get_accuracy(*descriptors_and_labels))


def verification(distances: Floats, same: NDArray[np.bool_]) -> dict[str, Any]:
    far, tar, _ = metrics.roc_curve(same, -distances, drop_intermediate=False)
    return {
        "auroc": metrics.roc_auc_score(same, -distances),
        "eer": brentq(lambda rate: 1 - rate - np.interp(rate, far, tar), 0, 1),
        "tar_at_far": [
            {"far": rate, "tar": tar[far <= rate].max() if (~same).sum() * rate >= 1 else None}
            for rate in (0.1, 0.01, 0.001, 0.0001)
        ],
    }


def main() -> None:
    rng = np.random.default_rng(0)
    means = rng.normal(scale=1.5, size=(len(CLASS_SIZES), DIM))
    descriptors, labels = draw(rng, means, CLASS_SIZES)
    gallery, gallery_labels = draw(rng, means, GALLERY_SIZES)
    logits = -0.5 * ((descriptors[:, None] - means[:KNOWN]) ** 2).sum(axis=2)
    log_probabilities = log_softmax(logits, axis=1).round(9)
    same = rng.random(300) < 0.3
    distances = abs(rng.normal(np.where(same, 2.0, 4.0))).round(1)
    tied = log_softmax(np.maximum(log_probabilities.round(), -2) - 3 * (np.arange(KNOWN) == 4), axis=1).round(9)
    good_scores = (logits[:, 0] - logits[:, 1:].max(axis=1)).round(1)
    fixture = {
        "classes": len(CLASS_SIZES),
        "known": KNOWN,
        "dim": DIM,
        "labels": labels,
        "descriptors": descriptors.ravel(),
        "log_probabilities": log_probabilities.ravel(),
        "gallery": gallery.ravel(),
        "gallery_labels": gallery_labels,
        "distances": distances,
        "same": same,
        "metrics": classification(log_probabilities, labels) | retrieval(descriptors, labels),
        "tied_log_probabilities": tied.ravel(),
        "tied_metrics": classification(tied, labels),
        "good_scores": good_scores,
        "inspection": inspection(good_scores, labels == 0),
        "metrics_with_gallery": retrieval(descriptors, labels, gallery, gallery_labels),
        "pair_metrics": verification(distances, same),
    }
    lines = (f'"{key}": {json.dumps(value, default=lambda array: array.tolist())}' for key, value in fixture.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
