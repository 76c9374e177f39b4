"""The scores of `siamlda cv` are scikit-learn's, computed from its predictions."""

import csv
import json

import numpy as np
import pytest
from sklearn import metrics
from support import command


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Three overlapping classes of unequal size, with every vector twice."""
    folder, rng = tmp_path_factory.mktemp("cv"), np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [120, 72, 48])
    vectors = 1.5 * np.eye(3, 6)[labels] + rng.normal(size=(240, 6))
    # Exact copies form a group.
    np.savez(folder / "data.npz", x=np.repeat(vectors[::2], 2, axis=0).astype(np.float32), y=labels)
    command("cv", folder / "data.npz", "--arch", "lda", "--folds", 4, "--out", folder / "cv")
    with open(folder / "cv" / "predictions.csv") as file:
        rows = list(csv.DictReader(file))
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return json.loads((folder / "cv" / "metrics.json").read_text()), columns


def test_the_pooled_scores_are_those_of_the_predictions(results):
    scores, columns = results
    truth, predicted = columns["label"], columns["predicted"]
    assert len(truth) == scores["count"] == 240 and 0.55 < scores["accuracy"] < 0.95
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert scores["majority_accuracy"] == 0.5
    assert scores["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    expected = metrics.precision_recall_fscore_support(truth, predicted)
    for name, values in zip(("precision", "recall", "f1", "count"), expected, strict=True):
        np.testing.assert_allclose(scores[f"per_class_{name}"], values)


def test_each_fold_is_stratified_grouped_and_scored_alone(results):
    scores, columns = results
    assert len(scores["folds"]) == 4
    for number, fold in enumerate(scores["folds"], 1):
        held = columns["fold"] == str(number)
        assert fold["accuracy"] == pytest.approx(
            metrics.accuracy_score(columns["label"][held], columns["predicted"][held])
        )
        assert fold["per_class_count"] == [30, 18, 12]
        assert not set(columns["group"][held]) & set(columns["group"][~held])
    assert len(set(columns["group"])) == 120
