"""A model that the first release saved from Python."""

import csv

import numpy as np
from support import ROOT

from siamlda import SiameseLDA

FIXTURES = ROOT / "crates/cli/tests/fixtures/v1"


def test_it_keeps_its_answers_and_the_type_of_its_labels():
    model = SiameseLDA.load(FIXTURES / "python.safetensors").set_params(precision="f32")
    with open(FIXTURES / "python-predict.csv") as file:
        best = list(csv.DictReader(file))[::3]
    queries = np.load(FIXTURES / "queries.npy")
    assert model.classes_.dtype == np.int64
    assert model.predict(queries).tolist() == [int(row["label"]) for row in best]
    expected = [float(row["probability"]) for row in best]
    np.testing.assert_allclose(model.predict_proba(queries).max(axis=1), expected, atol=1e-3)
