"""Exports in onnxruntime against the native f32 result."""

import json

import numpy as np
import pytest
from support import CLASSES, blobs, command, pictures

from siamlda import SiameseLDA

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("ignore:.*stale:UserWarning")


def planes(images):
    return (images if images.ndim == 4 else images[..., None]).transpose(0, 3, 1, 2)


def check(model, samples, inputs, folder):
    """Compares every output, and returns the metadata."""
    path = folder / "model.onnx"
    model.set_params(precision="f32").export(path, force=True)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {session.get_inputs()[0].name: inputs.astype(np.float32)})
    found = dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))
    metadata = session.get_modelmeta().custom_metadata_map
    names = np.array(json.loads(metadata["class_names"]))
    expected = {
        "descriptor": model.transform(samples),
        "features": model.transform(samples, space="features"),
        "probabilities": model.predict_proba(samples)[:, np.searchsorted(model.classes_.astype(str), names)],
        "unknown_score": model.unknown_score(samples),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-4, err_msg=name)
    np.testing.assert_array_equal(names[found["class_index"]], model.predict(samples).astype(str))
    np.testing.assert_array_equal(found["is_unknown"], model.is_unknown(samples), strict=True)
    return metadata


@pytest.mark.parametrize("count", [1, 40])
def test_a_network_with_a_mirrored_view_takes_any_batch(count, trained, tmp_path):
    images = pictures((*CLASSES, "crack"), 10, seed=1)[0][:count]
    metadata = check(SiameseLDA.load(trained), images, planes(images) / 255, tmp_path)
    assert (metadata["resize"], metadata["pixel_divisor"]) == ("stretch", "255")
    assert "12×14" in metadata["resize_rule"]


def test_enrolled_classes(trained, tmp_path):
    images = pictures((*CLASSES, "crack"), 10, seed=1)[0]
    check(SiameseLDA.load(trained).enroll(*pictures(["crack"], 2)), images, planes(images) / 255, tmp_path)


@pytest.mark.parametrize("pool", ["average", "max", None])
def test_sixteen_bit_grey_images(pool, tmp_path):
    (tmp_path / "net.toml").write_text(f'global_pool = "{pool}"\nconv = [{{ channels = 8 }}, {{ channels = 16 }}]')
    images, labels = pictures(CLASSES, 80)
    images = 16 * images[..., 0].astype(np.uint16)
    model = SiameseLDA(arch=tmp_path / "net.toml" if pool else "lda", epochs=3).fit(images, labels)
    assert check(model, images, planes(images) / 65535, tmp_path)["pixel_divisor"] == "65535"


@pytest.mark.parametrize("arch", ["auto", "lda"])
def test_a_head_on_vectors(arch, tmp_path):
    X = 100 + 3 * blobs(seed=1)[0]
    model = SiameseLDA(arch=arch, epochs=10).fit(100 + 3 * blobs()[0], blobs()[1])
    assert check(model, X, X, tmp_path)["resize"] == "none"


@pytest.mark.parametrize(("opset", "batch"), [(7, "n"), (12, "n"), (20, "n"), (13, 4)])
def test_a_backbone_of_any_opset(opset, batch, tmp_path):
    from onnx import TensorProto, helper, numpy_helper

    weight = numpy_helper.from_array(np.random.default_rng(0).normal(size=(12, 3, 3, 3)).astype(np.float32), "w")
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["image", "w"], ["raw"], kernel_shape=[3, 3]),
            helper.make_node("Relu", ["raw"], ["features"]),
        ],
        "backbone",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, 12, 14])],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [batch, 12, 10, 12])],
        [weight],
    )
    onnx.save(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]), tmp_path / "b.onnx"
    )
    model = SiameseLDA(backbone=tmp_path / "b.onnx", epochs=10).fit(*pictures(CLASSES, 40))
    images = pictures((*CLASSES, "crack"), 1, seed=1)[0]
    check(model, images, planes(images) / 255, tmp_path)


def test_the_command_overwrites_only_by_force(trained, tmp_path):
    arguments = ["export", trained, "--out", tmp_path / "model.onnx"]
    command(*arguments)
    assert "--force" in command(*arguments, status=1).stderr
    command(*arguments, "--force")
    SiameseLDA.load(trained).export(tmp_path / "same.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == (tmp_path / "same.onnx").read_bytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_without_a_threshold_there_is_no_flag(tmp_path):
    SiameseLDA(arch="lda").fit([[0], [1], [1]], [0, 1, 1]).save(tmp_path / "model")
    assert "no output is_unknown" in command("export", tmp_path / "model", "--out", tmp_path / "x.onnx").stderr
    assert "is_unknown" not in [output.name for output in onnx.load(tmp_path / "x.onnx").graph.output]
