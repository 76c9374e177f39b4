"""Reading options, groups, inspection and cross-validation, from Python."""

import json
import shutil

import numpy as np
import pytest
from support import CLASSES, blobs, command, write_folder

from siamlda import SiameseLDA, Source


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("held-out"), CLASSES, 30, seed=5)


def test_a_source_leaves_files_out(trained, held_out):
    model = SiameseLDA.load(trained)
    assert model.evaluate(Source(held_out, exclude="1*.png"))["count"] == 3 * 19
    assert len(model.predict(Source(held_out, exclude=["dent", "good"]))) == 30


def test_a_source_names_the_columns_of_a_table(trained, held_out, tmp_path):
    shutil.copytree(held_out / "dent", tmp_path / "shots")
    (tmp_path / "parts.csv").write_text("serial,verdict,shift\n0,dent,day\n1,dent,night\n")
    source = Source(tmp_path / "parts.csv", path_column="serial", label_column="verdict", path_pattern="shots/{}.png")
    assert SiameseLDA.load(trained).score(source) == 1


def test_groups_widen_an_interval():
    X, y = blobs(count=60)
    model = SiameseLDA(arch="lda").fit(X, y)
    # Every error falls in two of twenty groups.
    groups = np.arange(len(y)) // 9
    new = blobs(count=60, seed=1)[0]
    labels = np.where(groups < 2, (y + 1) % 3, y)
    plain, grouped = (np.ptp(model.evaluate(new, labels, groups=g)["accuracy_interval"]) for g in (None, groups))
    assert grouped > 2 * plain


def test_inspection_is_that_of_the_command(trained, held_out, tmp_path):
    model = SiameseLDA.load(trained)
    with pytest.raises(ValueError, match="good="):
        model.passed(held_out)
    printed = json.loads(command("eval", trained, held_out, "--good", "good", "--no-retrieval", "--json").stdout)
    assert model.evaluate(held_out, good="good", retrieval=False) == printed

    with pytest.raises(ValueError, match="add 939 more"):
        model.calibrate(held_out, good="good", escape_rate=0.001)
    model.calibrate(held_out, good="good", escape_rate=0.1).save(tmp_path / "model")
    rows = command("predict", tmp_path / "model", held_out).stdout.splitlines()
    column = rows[0].split(",").index("passed")
    passed = model.passed(held_out)
    assert passed.tolist() == [row.split(",")[column] == "true" for row in rows[1:]]
    assert passed.any() and not (passed & model.is_unknown(held_out)).any()


def test_cross_validation_predicts_each_sample_once_and_keeps_groups_whole(tmp_path):
    X, y = blobs(count=40)
    X += np.random.default_rng(1).normal(0, 3, X.shape)
    groups = np.arange(len(y)) // 6
    result = SiameseLDA(arch="lda").cross_validate(X, y, folds=4, groups=groups, out=tmp_path / "cv")
    assert result.predicted.dtype == y.dtype
    assert 0.5 < result.metrics["accuracy"] == pytest.approx(np.mean(result.predicted == y)) and len(result.fold) == 120
    assert sorted(set(result.fold)) == [1, 2, 3, 4]
    assert all(len(set(result.fold[groups == group])) == 1 for group in groups)
    assert result.metrics == json.loads((tmp_path / "cv/metrics.json").read_text())
