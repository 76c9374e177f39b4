"""A model of good parts alone in Python and in other runtimes, with a stand-in for the pretrained network."""

import json
import pickle

import numpy as np
import pytest
import test_export_runtimes as runtimes

from siamlda import OutlierDetector, SiameseLDA

WIDTH = 64
SIZE = (56, 84)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A DINOv2 of two layers with random weights."""
    rng = np.random.default_rng(0)
    shapes = {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 10, WIDTH)}
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    for prefix in ("encoder.layer.0", "encoder.layer.1"):
        linear = [*(f"attention.{part}_proj" for part in "qkvo"), "mlp.fc1", "mlp.fc2"]
        layers |= {f"{prefix}.{name}": (WIDTH, WIDTH) for name in linear}
        layers |= {f"{prefix}.norm{nth}": (WIDTH,) for nth in (1, 2)}
        shapes |= {f"{prefix}.layer_scale{nth}.lambda1": (WIDTH,) for nth in (1, 2)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    header, data = {}, b""
    for name, shape in shapes.items():
        is_gain = "norm" in name and name.endswith("weight")
        values = rng.normal(float(is_gain), 0.1, shape).astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    folder = tmp_path_factory.mktemp("dinov2")
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder


def parts(count, seed, stain=None):
    """Grey noise. A stain of this colour covers the rows 14 to 42 and the columns 42 to 70."""
    images = np.random.default_rng(seed).integers(40, 70, (count, *SIZE, 1), np.uint8).repeat(3, axis=3)
    if stain:
        images[:, 14:42, 42:70] = stain
    return images


@pytest.fixture(scope="module")
def detector(backbone):
    return OutlierDetector(backbone=backbone, img_size=SIZE, precision="f32").fit(parts(60, 0))


def test_it_follows_the_conventions_for_outlier_detectors(detector):
    base = pytest.importorskip("sklearn.base")
    images = np.concatenate([parts(200, 1), parts(5, 2, (250, 0, 0))])
    found = detector.predict(images)
    assert (found[200:] == -1).all() and 0 < (found[:200] == -1).sum() <= 25
    decisions = detector.decision_function(images)
    np.testing.assert_array_equal(found, np.sign(decisions))
    np.testing.assert_allclose(decisions, detector.score_samples(images) - detector.offset_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(detector)).predict(images), found)

    assert base.is_outlier_detector(detector)
    strict = base.clone(detector).set_params(false_reject_rate=0.5)
    with pytest.raises(ValueError, match="not fitted"):
        strict.predict(images)
    assert 70 < (strict.fit(parts(60, 0)).predict(images[:200]) == -1).sum() < 130
    with pytest.raises(ValueError, match="grey or colour images"):
        strict.fit(np.random.default_rng(0).normal(size=(30, 4)))


def test_maps_have_one_scale_and_peak_on_the_stain(detector):
    calm, stained = detector.model_.explain(np.concatenate([parts(1, 3), parts(1, 4, (250, 0, 0))]))
    row, column = np.unravel_index(stained.argmax(), SIZE)
    assert 14 <= row < 42 and 42 <= column < 70
    assert calm.max() < 1.2 < -2 * detector.offset_ < stained.max()


def test_the_estimator_needs_no_labels_once_it_has_a_good_class(backbone):
    model = SiameseLDA(good=7, backbone=backbone).fit(parts(20, 0))
    assert model.classes_.tolist() == [7] and len(model.metrics_["oddest"]) == 12
    assert not model.passed(parts(2, 1, (0, 0, 250))).any()
    assert "<table" in model._repr_html_()


@pytest.mark.parametrize("runtime", ["in_onnxruntime", "in_openvino"])
def test_the_export_has_the_score_the_decision_and_the_map(runtime, detector, tmp_path, monkeypatch):
    # These give it a second class, patches of defects, and accepted patches.
    images = np.concatenate(
        [parts(1, 5, (250, 0, 0)), parts(1, 6), parts(2, 7, (0, 250, 0)), parts(1, 9, (0, 0, 250)), parts(6, 8)]
    )
    model = pickle.loads(pickle.dumps(detector.model_)).enroll(images[[0, 1, 4]], ["stain", "flaw", "good"], add=True)
    model.export(tmp_path / "model.onnx")
    monkeypatch.setattr(runtimes, "OUTPUTS", ["unknown_score", "patch_distances", "is_unknown", "passed"])
    batch = (images.transpose(0, 3, 1, 2) / 255).astype(np.float32)
    scores, maps, is_unknown, passed = getattr(runtimes, runtime)(tmp_path / "model.onnx", batch)
    np.testing.assert_allclose(scores, model.unknown_score(images), rtol=0.01)
    np.testing.assert_array_equal(is_unknown, model.is_unknown(images))
    np.testing.assert_array_equal(passed, model.passed(images))
    assert not passed[:4].any() and passed[4] and passed[5:].any()
    windows = (maps[:, 1:, 1:] + maps[:, :-1, 1:] + maps[:, 1:, :-1] + maps[:, :-1, :-1]) / 4
    np.testing.assert_allclose(windows.max(axis=(1, 2)), scores, rtol=1e-4)
