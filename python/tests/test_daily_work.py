"""Heat maps, audits, clusters, backbones without labels, and going on from a model."""

import base64
import csv
import io
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support import CLASSES, blobs, command, pictures
from test_export_runtimes import write_backbone

from siamlda import Backbone, Index, SiameseLDA


@pytest.fixture
def model(trained):
    return SiameseLDA.load(trained)


def rows(*arguments):
    return list(csv.DictReader(command(*arguments).stdout.splitlines()))


def test_heat_maps_are_those_of_the_command_and_show_over_their_images(model, trained, photos, tmp_path):
    paths = [photos / "dent/0.png", photos / "scratch/1.png"]
    maps = model.explain(paths, passes=16)
    printed = rows("explain", trained, *paths, "--passes", 16, "--out", tmp_path)
    assert [label or "unknown" for label in maps.labels] == [row["class"] for row in printed]
    shown = list(ElementTree.fromstring(maps._repr_html_()).iter("img"))
    for values, row, picture in zip(maps, printed, shown, strict=True):
        np.testing.assert_array_equal(values, np.load(row["overlay"].removesuffix("png") + "npy"), strict=True)
        overlay = Image.open(io.BytesIO(base64.b64decode(picture.get("src").partition(",")[2])))
        np.testing.assert_array_equal(overlay, Image.open(row["overlay"]))
    assert pickle.loads(pickle.dumps(maps)).labels == maps.labels


def test_a_heat_map_has_its_images_size_and_the_label_asked_for(model):
    images = [pictures(["dent"], 1, size=size)[0][0] for size in [(12, 14), (30, 20)]]
    maps = model.explain(images, "good", passes=4)
    assert ([values.shape for values in maps], maps.labels) == ([(12, 14), (30, 20)], ["good", "good"])
    assert model.explain(images, unknown=True, passes=4).labels == [None, None]
    with pytest.raises(ValueError, match="no class"):
        model.explain(images, "rust")


def test_an_audit_ranks_planted_wrong_labels_first(tmp_path):
    X, truth = blobs(count=40)
    planted = [5, 46, 90]
    y = truth.copy()
    y[planted] = (y[planted] + 1) % 3
    audit = SiameseLDA(arch="lda").audit(X, y, folds=3, out=tmp_path / "audit")
    assert sorted(audit.indices[:3]) == planted and sorted(audit.indices) == list(range(120))
    np.testing.assert_array_equal(audit.labels, y[audit.indices], strict=True)
    np.testing.assert_array_equal(audit.suggested[:3], truth[audit.indices[:3]], strict=True)
    written = csv.DictReader((tmp_path / "audit/suspects.csv").read_text().splitlines())
    assert [row["path"] for row in written] == audit.paths.tolist()
    assert f"{audit.likely_wrong} of 120" in audit._repr_html_() and audit.paths[0] in audit._repr_html_()


def test_clusters_are_those_of_the_command(model, trained, photos):
    clusters = model.cluster(photos, 3)
    printed = rows("cluster", trained, photos, "--clusters", 3)
    assert [(row["path"], int(row["cluster"])) for row in printed] == list(
        zip(clusters.paths, clusters.labels, strict=True)
    )
    with pytest.raises(ValueError, match="at least 1"):
        model.cluster(photos, -1)


def test_a_backbone_serves_images_without_labels(photos, tmp_path):
    file = write_backbone(tmp_path / "backbone.onnx", 17)
    backbone = Backbone(file, photos)
    command("embed", file, photos, "--out", tmp_path / "x.npy")
    np.testing.assert_allclose(backbone.transform(photos), np.load(tmp_path / "x.npy"), atol=1e-6)
    assert set(backbone.cluster(photos, 2).labels) == {0, 1}
    index = backbone.index(photos)
    index.save(tmp_path / "index")
    for copy in (index, pickle.loads(pickle.dumps(index)), Index.load(tmp_path / "index")):
        assert copy.search(photos / "good/3.png", k=1).paths[0, 0] == str(photos / "good/3.png")


def test_more_images_join_a_known_class(model):
    before = dict(zip(model.info_["classes"], model.info_["counts"], strict=True))
    model.enroll(*pictures(["dent"], 5, seed=9), add=True)
    assert dict(zip(model.info_["classes"], model.info_["counts"], strict=True)) == before | {
        "dent": before["dent"] + 5
    }


def test_a_report_takes_images_without_labels(model, tmp_path):
    model.report(tmp_path / "report.html", pictures(CLASSES, 4, seed=1)[0])
    assert "images#11" in (tmp_path / "report.html").read_text()


def test_init_fine_tune_and_time_reach_the_run(model, trained, photos):
    # So low a rate keeps the first weights, which from scratch would be random.
    further = SiameseLDA(init=trained, epochs=1, lr=1e-9, settings={"head_lr": 1e-9}).fit(photos)
    assert further.info_["branches"][0]["network"] == model.info_["branches"][0]["network"]
    assert further.score(photos) > 0.9
    with pytest.raises(ValueError, match="fine_tune"):
        SiameseLDA(backbone="none", fine_tune=True).fit(photos)
    for params, words in [({"time": -3}, "-3s"), ({"time": "soon"}, "soon"), ({"time": 9, "epochs": 1}, "length once")]:
        with pytest.raises(ValueError, match=words):
            SiameseLDA(**params).fit(photos)
