"""The estimator among scikit-learn's tools, and without scikit-learn."""

import subprocess
import sys

import numpy as np
import pytest
from support import CLASSES, blobs, pictures

from siamlda import SiameseLDA

pytest.importorskip("sklearn")

from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

# Small folds cannot set every threshold, and say so.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_check_estimator(monkeypatch):
    # The batches are too small for a second thread to pay.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # The checks make many fits, and the default length would take minutes.
    results = check_estimator(SiameseLDA(epochs=30), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50


def test_it_is_a_step_of_a_pipeline_in_a_parallel_grid_search():
    pipeline = make_pipeline(StandardScaler(), SiameseLDA(epochs=30), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"siameselda__n_components": [1, 2]}, cv=2, n_jobs=2, error_score="raise")
    search.fit(*blobs())
    assert search.score(*blobs(seed=1)) > 0.95
    assert len(search.best_estimator_[:-1].get_feature_names_out()) == search.best_params_["siameselda__n_components"]


def test_images_are_cross_validated_in_parallel(small_network):
    scores = cross_val_score(SiameseLDA(arch=small_network, epochs=20), *pictures(CLASSES, 120), cv=2, n_jobs=2)
    assert scores.min() > 0.85


def test_data_frames_keep_their_columns():
    pandas = pytest.importorskip("pandas")
    X, y = blobs()
    frame = pandas.DataFrame(X, columns=list("abcde"))
    model = SiameseLDA(arch="lda").set_output(transform="pandas").fit(frame, pandas.Series(y, dtype="category"))
    assert list(model.transform(frame).columns) == ["siameselda0", "siameselda1"]
    np.testing.assert_array_equal(model.predict(frame), y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacde")])


def test_only_numpy_is_needed():
    script = """
import pickle, sys
sys.modules.update(dict.fromkeys(["sklearn", "scipy", "PIL", "torch", "pandas"]))
from siamlda import SiameseLDA
model = SiameseLDA().set_params(arch="lda").fit([[0], [1], [1]], [0, 1, 1])
print(pickle.loads(pickle.dumps(model)).predict([[0], [1]]), model)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[0 1] SiameseLDA(arch='lda')\n", done.stderr
