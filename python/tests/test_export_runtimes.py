"""Exports give the native answers in onnxruntime, OpenCV and OpenVINO."""

import json
import sys

import numpy as np
import pytest
from support import CLASSES, blobs, pictures

from siamlda import SiameseLDA

onnx = pytest.importorskip("onnx")

pytestmark = pytest.mark.filterwarnings("ignore:.*stale:UserWarning")

OUTPUTS = ["descriptor", "features", "probabilities", "unknown_score", "class_index", "is_unknown"]
SIZE = (12, 14)


def named(path, batch):
    """A batch is one array, or one for each of the export's inputs."""
    return batch if isinstance(batch, dict) else {onnx.load(path).graph.input[0].name: batch}


def in_onnxruntime(path, batch):
    session = pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(OUTPUTS, named(path, batch))


def in_opencv(path, batch):
    network = pytest.importorskip("cv2").dnn.readNetFromONNX(str(path))
    for name, values in named(path, batch).items():
        network.setInput(values, name)
    # OpenCV 4 gives every output as a float32 matrix.
    *matrices, score, index, is_unknown = network.forward(OUTPUTS)
    return [*matrices, score.ravel(), index.ravel().astype(np.int64), is_unknown.ravel().astype(bool)]


def in_openvino(path, batch):
    # OpenVINO's converter reports to Intel as soon as it is imported. The runtime needs neither of these.
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
    openvino = pytest.importorskip("openvino")
    assert not hasattr(openvino, "convert_model")
    network = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = network(batch)
    return [outputs[name] for name in OUTPUTS]


@pytest.fixture(params=[in_onnxruntime, in_opencv, in_openvino], ids=lambda run: run.__name__)
def run(request):
    return request.param


def export(model, folder):
    """Writes model.onnx, and returns its metadata."""
    model.set_params(precision="f32").export(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return {entry.key: entry.value for entry in onnx.load(folder / "model.onnx").metadata_props}


def check(run, model, samples, batch, folder):
    """Compares every output, for a batch of one and for all the samples."""
    names = np.array(json.loads(export(model, folder)["class_names"]))
    expected = [
        model.transform(samples),
        model.transform(samples, space="features"),
        model.predict_proba(samples)[:, np.searchsorted(model.classes_.astype(str), names)],
        model.unknown_score(samples),
    ]
    for count in (1, len(batch)):
        *numbers, index, is_unknown = run(folder / "model.onnx", np.ascontiguousarray(batch[:count], np.float32))
        for name, found, values in zip(OUTPUTS, numbers, expected, strict=False):
            np.testing.assert_allclose(found, values[:count], rtol=1e-4, atol=1e-4, err_msg=name)
        np.testing.assert_array_equal(names[index], model.predict(samples).astype(str)[:count])
        np.testing.assert_array_equal(is_unknown, model.is_unknown(samples)[:count], strict=True)


def check_on_pictures(run, model, folder):
    images = pictures((*CLASSES, "crack"), 5, seed=1)[0]
    check(run, model, images, images.transpose(0, 3, 1, 2) / 255, folder)


def operators(folder):
    return {node.op_type for node in onnx.load(folder / "model.onnx").graph.node}


def test_a_network_that_stretches_mirrors_and_flattens(run, trained, tmp_path):
    model = SiameseLDA.load(trained)
    check_on_pictures(run, model, tmp_path)
    assert {"Concat", "Transpose", "HardSigmoid"} <= operators(tmp_path)
    assert set(model.is_unknown(pictures((*CLASSES, "crack"), 5, seed=1)[0])) == {False, True}


def test_enrolled_classes(run, trained, tmp_path):
    check_on_pictures(run, SiameseLDA.load(trained).enroll(*pictures(["crack"], 2)), tmp_path)


def test_two_classes_whose_descriptor_is_one_number(run, small_network, tmp_path):
    model = SiameseLDA(arch=small_network, epochs=3).fit(*pictures(CLASSES[:2], 80))
    assert model.transform(pictures(CLASSES, 1)[0]).shape == (3, 1)
    check_on_pictures(run, model, tmp_path)


@pytest.mark.parametrize("pool", ["average", "max", None])
def test_global_pooling_and_raw_pixels_of_grey_images(run, pool, tmp_path):
    (tmp_path / "net.toml").write_text(f'global_pool = "{pool}"\nconv = [{{ channels = 8 }}, {{ channels = 16 }}]')
    images, labels = pictures(CLASSES, 80)
    model = SiameseLDA(arch=tmp_path / "net.toml" if pool else "lda", epochs=3).fit(images[..., 0], labels)
    grey = pictures(CLASSES, 5, seed=1)[0][..., 0]
    check(run, model, grey, grey[:, None] / 255, tmp_path)


@pytest.mark.parametrize(("arch", "classes"), [("auto", 3), ("lda", 3), ("lda", 2)])
def test_feature_vectors(run, arch, classes, tmp_path):
    model = SiameseLDA(arch=arch, epochs=10).fit(*blobs(80, classes))
    vectors = blobs(5, 4, seed=1)[0]
    check(run, model, vectors, vectors, tmp_path)


def write_backbone(path, opset, **pooling):
    """A convolution and a pooling, with no attribute that ONNX lets them leave out."""
    from onnx import TensorProto, helper, numpy_helper

    weight = np.random.default_rng(0).normal(size=(12, 3, 3, 3)).astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["image", "weight"], ["raw"]),
            helper.make_node("MaxPool", ["raw"], ["features"], kernel_shape=[2, 2], **pooling),
        ],
        "backbone",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, *SIZE])],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["n", 12, "rows", "columns"])],
        [numpy_helper.from_array(weight, "weight")],
    )
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


@pytest.mark.parametrize("opset", [11, 17, 20])
def test_a_backbone_whose_nodes_leave_out_their_defaults(run, opset, tmp_path):
    model = SiameseLDA(backbone=write_backbone(tmp_path / "backbone.onnx", opset), epochs=10)
    check_on_pictures(run, model.fit(*pictures(CLASSES, 40)), tmp_path)


def test_padding_that_would_run_otherwise_here_is_refused(tmp_path):
    backbone = write_backbone(tmp_path / "backbone.onnx", 17, auto_pad="SAME_LOWER")
    with pytest.raises(ValueError, match="SAME_LOWER"):
        SiameseLDA(backbone=backbone, epochs=1).fit(*pictures(CLASSES, 80))
