"""Living in a Python process: its other threads, its signals, its terminal and its forks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import blobs

from siamlda import SiameseLDA

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals, terminals and fork")


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell's background job ignores SIGINT, and a fit that waits for it would never end."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_other_threads_run_and_ctrl_c_stops_a_fit():
    # The timer's thread can send the signal only if the fit has released the interpreter lock.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    model, started = SiameseLDA(epochs=1_000_000), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs())
    assert time.monotonic() - started < 20
    assert not hasattr(model, "classes_")
    assert model.set_params(epochs=20).fit(*blobs()).score(*blobs(seed=1)) > 0.95


def test_ctrl_c_makes_the_installed_command_save(photos, small_network, tmp_path):
    arguments = ["train", photos, "--arch", small_network, "--epochs", "100000", "--out", tmp_path]
    with subprocess.Popen([sys.executable, "-m", "siamlda", *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("time:"))
        process.send_signal(signal.SIGINT)
        assert "add --resume" in process.stderr.read()
    assert process.returncode == 130


def fit_and_transform(model):
    return SiameseLDA(epochs=5).fit_transform(*blobs()), model.transform(blobs()[0])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_works_after_a_fork():
    model = SiameseLDA(epochs=5).fit(*blobs())
    expected, context = model.transform(blobs()[0]), multiprocessing.get_context("fork")
    results = context.Queue()
    # The model is inherited, not pickled.
    child = context.Process(target=lambda: results.put(fit_and_transform(model)), daemon=True)
    child.start()
    np.testing.assert_array_equal(results.get(timeout=120), [expected, expected])
    child.join()


def test_progress_shows_in_a_terminal_unless_silenced(capsys, monkeypatch):
    def printed(**params):
        SiameseLDA(epochs=20, **params).fit(*blobs())
        return capsys.readouterr().err

    assert printed() == ""
    assert "epoch 20/20" in printed(verbose=True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("siamlda._compute._REDRAW_SECONDS", 1e-9)
    assert "\rtraining ##" in printed()
    assert printed(verbose=False) == ""
