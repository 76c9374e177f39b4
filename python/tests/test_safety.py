"""Outputs, terminals and memory, from Python."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import blobs

from siamlda import SiameseLDA
from siamlda._compute import Listener


def test_a_report_is_claimed_before_the_work(trained, photos, tmp_path, monkeypatch):
    model, path = SiameseLDA.load(trained), tmp_path / "report.html"
    refusals = []

    def write_the_same_file(*_):
        try:
            model.save(path)
        except FileExistsError as refusal:
            refusals.append(refusal)

    monkeypatch.setattr(Listener, "progress", write_the_same_file)
    with pytest.warns(UserWarning, match="was trained on"):
        model.report(path, photos)
    assert refusals and 'id="confusion"' in path.read_text()


def test_not_even_force_replaces_an_image_by_its_report(trained, photos, tmp_path):
    image = shutil.copytree(photos, tmp_path / "photos") / "good/0.png"
    with pytest.raises(ValueError, match="input"):
        SiameseLDA.load(trained).report(image, tmp_path / "photos", force=True)
    assert image.read_bytes() == (photos / "good/0.png").read_bytes()


def test_control_characters_do_not_reach_the_terminal(tmp_path, capsys):
    X, y = blobs()
    np.savez(tmp_path / "a\x1b[2J.npz", x=X, y=y)
    SiameseLDA(arch="lda", verbose=True).fit(tmp_path / "a\x1b[2J.npz")
    printed = capsys.readouterr().err
    assert "a\\u001b[2J" in printed and "\x1b" not in printed


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_predicting_holds_no_table_of_samples_by_classes():
    """The table of probabilities alone would take 20 MB, and the distances as much."""
    program = """
import numpy as np
from siamlda import SiameseLDA

def peak_kilobytes():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))

X = np.random.default_rng(0).normal(size=(5000, 2))
model = SiameseLDA(arch="lda", n_jobs=1).fit(X[:60], np.arange(60) % 3).enroll(X[:1000], np.arange(3, 1003))
before = peak_kilobytes()
assert len(model.predict(X)) == len(X)
print(peak_kilobytes() - before)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 20_000


def test_a_hangup_saves_a_run_of_the_pytorch_trainer(photos, small_network, tmp_path):
    pytest.importorskip("torch")
    flags = [photos, "--arch", small_network, "--epochs", "100000", "--device", "cpu", "--out", tmp_path]
    # The tests themselves may run under nohup.
    program = (
        "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL); import siamlda.torch.train as t; exit(t.main())"
    )
    with subprocess.Popen([sys.executable, "-c", program, *flags], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("time:"))
        os.kill(process.pid, signal.SIGHUP)
        assert "add --resume" in process.stderr.read()
    assert process.returncode == 130 and Path(tmp_path, "checkpoint.safetensors").exists()
