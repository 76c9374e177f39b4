"""An export passes the same images as `predict`, in onnxruntime, OpenCV 4 and OpenVINO."""

import csv

import numpy as np
import pytest
import test_export_runtimes as runtimes
from support import blobs, command


def passed_in(runtime, path, batch, monkeypatch):
    # The runtimes' helpers take the last output for a flag.
    monkeypatch.setattr(runtimes, "OUTPUTS", ["good_score", "class_index", "passed"])
    return getattr(runtimes, runtime)(path, batch)[-1]


@pytest.mark.parametrize("runtime", ["in_onnxruntime", "in_opencv", "in_openvino"])
@pytest.mark.parametrize(("classes", "flags"), [(2, []), (3, ["--escape-rate", 0.1, "--prior", "0=0.9"])])
def test_the_export_carries_the_decision(runtime, classes, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train", "held", "new"]):
        vectors, labels = blobs(60, classes, seed=seed)
        # More noise makes the classes overlap, and makes some of the new vectors unknown.
        vectors += np.random.default_rng(9 + seed).normal(scale=4 if name == "new" else 3, size=vectors.shape)
        np.savez(name, x=vectors.astype(np.float32), y=labels)
    command("train", "train.npz", "--arch", "lda", "--out", "run")
    command("calibrate", "run", "held.npz", "--good", 1, *flags, "--out", "model", "--precision", "f32")
    command("export", "model", "--out", "model.onnx")
    rows = list(csv.DictReader(command("predict", "model", "new.npz", "--precision", "f32").stdout.splitlines()))
    expected = np.array([row["passed"] == "true" for row in rows])
    assert expected.any() and any(row["label"] == "1" and row["is_unknown"] == "true" for row in rows)
    for count in (1, len(rows)):
        found = passed_in(runtime, tmp_path / "model.onnx", vectors[:count].astype(np.float32), monkeypatch)
        np.testing.assert_array_equal(found, expected[:count], strict=True)
