"""The estimator's own features, and its agreement with the command line."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import CLASSES, blobs, command, pictures

from siamlda import Index, SiameseLDA


@pytest.fixture
def model(trained):
    return SiameseLDA.load(trained)


def rows(*arguments):
    return list(csv.DictReader(command(*arguments).stdout.splitlines()))


def test_fitting_a_folder_gives_the_model_of_the_command(photos, small_network, trained):
    fitted = SiameseLDA(arch=small_network, epochs=20, precision="f32").fit(photos)
    expected = SiameseLDA.load(trained).set_params(precision="f32")
    np.testing.assert_array_equal(fitted.transform(photos), expected.transform(photos))
    assert [line["epoch"] for line in fitted.history_] == list(range(1, 21))
    assert fitted.metrics_["validation"] == json.loads((trained / "metrics.json").read_text())["validation"]


def test_predictions_and_scores_are_those_of_the_command(model, photos, trained):
    expected = rows("predict", trained, photos)
    paths = [row["path"] for row in expected]
    assert model.predict(paths).tolist() == [row["label"] for row in expected]
    assert model.is_unknown(paths).tolist() == [row["is_unknown"] == "true" for row in expected]
    np.testing.assert_allclose(model.predict_proba(paths).max(1), [float(r["probability"]) for r in expected], 1e-4)
    with pytest.warns(UserWarning, match="was trained on") as caught:
        metrics = model.evaluate(photos)
    assert caught[0].filename == __file__
    assert metrics == json.loads(command("eval", trained, photos, "--json").stdout)
    assert model.score(photos) == np.mean([row["label"] == Path(row["path"]).parent.name for row in expected])


@pytest.mark.parametrize(
    "classes",
    [
        np.array([10, -3, 2], np.int16),
        np.array([10.0, 2.0, 1e20]),
        np.array(["10", "2", "B"]),
        np.array(["b", "猫", "A"]),
        np.array([b"x", b"a", b"m"]),
        np.array([True, False]),
        np.array(["2024-01-02", "2023-05-06"], "datetime64[D]"),
    ],
    ids=str,
)
def test_labels_keep_their_type_through_pickles_and_files(classes, tmp_path):
    X, y = blobs(count=60, classes=len(classes))
    fitted = SiameseLDA(arch="lda").fit(X, classes[y])
    fitted.save(tmp_path / "model")
    for model in (fitted, pickle.loads(pickle.dumps(fitted)), SiameseLDA.load(tmp_path / "model")):
        np.testing.assert_array_equal(model.classes_, np.sort(classes), strict=True)
        np.testing.assert_array_equal(model.predict(X), classes[y], strict=True)
        np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(1)], classes[y])
    assert json.loads(command("info", tmp_path / "model", "--json").stdout) == fitted.info_


def test_the_seed_decides_and_the_threads_do_not():
    def fit(**params):
        return SiameseLDA(1, epochs=5, **params).fit_transform(*blobs())

    assert fit().shape == (120, 1)
    np.testing.assert_array_equal(fit(random_state=1, n_jobs=1), fit(random_state=1, n_jobs=3))
    assert not np.array_equal(fit(random_state=1), fit(random_state=np.random.RandomState(1)))


def test_validation_groups_and_settings_reach_the_run():
    X, y = blobs(count=100)
    model = SiameseLDA(arch="lda").fit(X, y, validation=blobs(count=50, seed=1))
    assert (model.info_["calibration_images"], sum(model.info_["counts"])) == (150, 300)
    model.set_params(settings={"val_fraction": 0.45}).fit(X, y, groups=np.arange(300) // 150)
    assert model.info_["calibration_images"] == 150


def test_an_unknown_class_is_flagged_then_enrolled_then_removed(model):
    cracks = pictures(["crack"], 30, seed=1)[0]
    known = pictures(CLASSES, 30, seed=1)[0]
    assert model.is_unknown(cracks).mean() > 0.9 > 0.2 > model.is_unknown(known).mean()
    assert np.median(model.unknown_score(cracks)) > np.median(model.unknown_score(known))

    model.enroll(*pictures(["crack"], 10, seed=2))
    assert (model.predict(cracks) == "crack").mean() > 0.9
    model.calibrate(*pictures(model.classes_, 40, seed=3), false_reject_rate=0.1)
    assert (model.info_["stale"], model.info_["false_reject_rate"]) == (False, 0.1)
    assert model.remove_classes("dent").classes_.tolist() == ["crack", "good", "scratch"]


def test_enrolled_labels_join_the_old_type():
    X, y = blobs(classes=4)
    model = SiameseLDA(arch="lda").fit(X[y < 3], y[y < 3].astype(np.int8))
    assert model.enroll(X[y == 3], [300] * 40).classes_.tolist() == [0, 1, 2, 300]
    assert model.enroll(X[:1] + 50, ["odd"]).classes_.tolist() == ["0", "1", "2", "300", "odd"]


def test_an_index_finds_the_nearest_rows_and_serves_the_command(model, photos, tmp_path):
    images, queries = pictures(CLASSES, 10, seed=1)[0], pictures(CLASSES, 2, seed=2)[0]
    index = model.index(images, np.arange(30) % 3, space="discriminant")
    distances = np.linalg.norm(model.transform(queries)[:, None] - model.transform(images), axis=2)
    index.save(tmp_path / "index")
    for copy in (index, pickle.loads(pickle.dumps(index)), Index.load(tmp_path / "index")):
        found = copy.search(queries, k=4)
        np.testing.assert_array_equal(found.indices, distances.argsort(1)[:, :4])
        np.testing.assert_allclose(found.distances, np.sort(distances)[:, :4], atol=1e-3)
        np.testing.assert_array_equal(found.labels, found.indices % 3, strict=True)
    assert len(rows("search", tmp_path / "index", photos / "good/0.png", "--top-k", 3)) == 3

    everything = index.add([photos / "good/0.png"]).search(photos / "good/0.png", k=99)
    assert (len(index), everything.indices.shape) == (31, (1, 31))
    assert (everything.paths[0, 0], everything.labels[0, 0]) == (str(photos / "good/0.png"), None)


def test_verify_is_that_of_the_command(model, photos, trained):
    a, others = photos / "good/0.png", [photos / "good/1.png", photos / "scratch/0.png"]
    found, expected = model.verify(a, others), [rows("verify", trained, a, b)[0] for b in others]
    np.testing.assert_allclose(found.distance, [float(row["distance"]) for row in expected], 1e-4)
    np.testing.assert_allclose(found.probability, [float(row["probability"]) for row in expected], atol=1e-4)
    assert found.same.tolist() == [row["same"] == "true" for row in expected]


def test_a_report_is_written_and_nothing_is_overwritten(model, photos, tmp_path):
    images, labels = pictures(CLASSES, 10, seed=1)
    path = tmp_path / "report.html"
    model.report(path, images, labels, training=photos)
    assert 'id="confusion"' in path.read_text() and "scratch" in path.read_text()
    for write in (model.save, model.export, model.index(images).save, lambda path: model.report(path, images, labels)):
        with pytest.raises(FileExistsError, match="force=True"):
            write(path)
    model.save(path, force=True)
    assert SiameseLDA.load(path).info_ == model.info_


def test_errors_have_the_wording_of_the_command(photos, tmp_path):
    (tmp_path / "model.pt").write_bytes(pickle.dumps({"weights": [0.0] * 9}))
    cases = [
        (ValueError, lambda: SiameseLDA.load(tmp_path / "model.pt"), ["info", tmp_path / "model.pt"]),
        (FileNotFoundError, lambda: SiameseLDA().fit(tmp_path / "gone"), ["check", tmp_path / "gone"]),
        (ValueError, lambda: SiameseLDA(lr=0).fit(photos), ["train", photos, "--lr", 0, "--out", tmp_path / "run"]),
    ]
    for kind, call, arguments in cases:
        with pytest.raises(kind) as caught:
            call()
        assert command(*arguments, status=1).stderr == f"error: {caught.value}\n"


def test_a_model_without_a_threshold_says_so():
    with pytest.warns(UserWarning):
        model = SiameseLDA(arch="lda").fit([[0], [1], [1]], [0, 1, 1])
    with pytest.raises(ValueError, match="call calibrate"):
        model.is_unknown([[0]])
