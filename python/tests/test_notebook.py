"""What a notebook shows, read back with an XML parser."""

import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from support import blobs

from siamlda import SiameseLDA

NAMES = np.array(['<img src="x">', "$5 & $6", "good"])


def parsed(shown):
    return ElementTree.fromstring(shown._repr_html_())


def rows(page, caption):
    table = next(table for table in page.iter("table") if caption in table.find("caption").text)
    return [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")][1:]


@pytest.fixture(scope="module")
def model():
    X, y = blobs(count=60)
    return SiameseLDA(epochs=10).fit(X, NAMES[y])


def test_scores_show_their_numbers_and_stay_a_dictionary(model):
    X, y = blobs(count=20, seed=1)
    y[:6] = 2
    scores = model.evaluate(X, NAMES[y], good="good")
    assert json.loads(json.dumps(scores)) == scores == pickle.loads(pickle.dumps(scores))
    page = parsed(scores)
    headlines = dict(rows(page, "Scores"))
    assert headlines["Accuracy"].startswith(f"{scores['accuracy']:.3f} (95%: ")
    assert headlines["False alarms"].startswith(f"{scores['inspection']['false_alarm_rate']:.3f}")
    assert rows(page, "Classes")[0][:2] == ["good", "24"]
    expected = [[name, *map(str, row)] for name, row in zip(scores["classes"], scores["confusion"], strict=True)]
    assert rows(page, "predictions in columns") == expected


def test_a_model_shows_its_classes_and_curve_with_names_as_text(model):
    page = parsed(model)
    assert {row[0] for row in rows(page, "Classes")} == set(NAMES)
    assert not list(page.iter("img"))
    assert all(text == "$" for text in page.itertext() if "$" in text)
    assert len(page.find(".//polyline").get("points").split()) == 10
    assert "cross-validation" in dict(rows(page, "Scores"))["Method"]
    assert model._repr_mimebundle_(include=None, exclude=None)["text/html"] == model._repr_html_()


def test_unfitted_and_loaded_models_and_cross_validation_show(trained):
    assert "not fitted" in "".join(parsed(SiameseLDA(arch="<lda>")).itertext())
    assert dict(rows(parsed(SiameseLDA.load(trained)), "Model"))["Input"] == "12×14×3"
    assert dict(rows(parsed(SiameseLDA(arch="lda").cross_validate(*blobs(), folds=2)), "Scores"))["Samples"] == "120"


def test_many_classes_and_undefined_scores_stay_short():
    X, y = blobs(count=8, classes=30, features=30)
    model = SiameseLDA(arch="lda").fit(X, y)
    assert len(rows(parsed(model), "20 weakest of 30")) == 20
    assert dict(rows(parsed(model.evaluate(X + 1, y + 100)), "Scores"))["Accuracy"] == "undefined"
