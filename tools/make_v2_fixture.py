"""Makes the small model and the stopped run of several branches that the tests open, and records their answers.

    python tools/make_v2_fixture.py target/release/siamlda

Its answers are what later releases keep, so do not run it again for this format version.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "crates/cli/tests/fixtures/v2"
SIDE = 12
# A linear model of few pixels sees which half is brighter, and a pooled network sees the spot.
CANDIDATES = """val_fraction = 0.3
[[candidates]]
arch = "lda"
img_size = "4x6"
[[candidates]]
epochs = 20
batch_size = 32
augment = "none"
network = { global_pool = "max", conv = [{ channels = 8 }] }
"""


def halves_and_spots(count: int, seed: int) -> dict[str, np.ndarray]:
    """Four classes: the left or the right half is brighter, and one pixel is red or blue."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    images = rng.integers(0, 60, (count, SIDE, SIDE, 3)) + rng.integers(0, 40, (count, 1, 1, 3))
    for image, label in zip(images, labels, strict=True):
        image[:, label % 2 * SIDE // 2 :][:, : SIDE // 2] += 8
        image[rng.integers(SIDE), rng.integers(SIDE), label // 2 * 2] = 255
    return {"x": images.astype(np.uint8), "y": labels}


def command(words: str) -> list[str]:
    return [str(Path(sys.argv[1]).resolve()), *words.split(), "--precision", "f32"]


def siamlda(words: str, folder: Path) -> str:
    return subprocess.run(command(words), cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_stopped_run() -> None:
    """Stops a run late in its second candidate, and records the answers that it gives once it is resumed."""
    train = halves_and_spots(80, seed=0)
    np.savez_compressed(FIXTURES / "train", x=train["x"], y=train["y"])
    with tempfile.TemporaryDirectory() as name:
        config, run = Path(name, "candidates.toml"), Path(name, "run")
        config.write_text(CANDIDATES.replace("epochs = 20", "epochs = 100"))
        words = f"train train.npz --config {config} --out {run}"
        with subprocess.Popen(command(words), cwd=FIXTURES, stderr=subprocess.PIPE, text=True) as training:
            next(line for line in training.stderr or [] if "epoch 60/" in line)
            training.send_signal(signal.SIGINT)
            training.communicate()
        shutil.copytree(run, FIXTURES / "stopped-run")
        siamlda(f"train train.npz --out {run} --resume", FIXTURES)
        answers = siamlda(f"predict {run} queries.npy --top-k 3 --unknown-score", FIXTURES)
    (FIXTURES / "stopped-run-predict.csv").write_text(answers)


def make_model() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        train = halves_and_spots(400, seed=0)
        np.savez(work / "train", x=train["x"], y=train["y"])
        (work / "candidates.toml").write_text(CANDIDATES)
        siamlda("train train.npz --config candidates.toml --out run", work)
        shutil.copy(work / "run/model.safetensors", FIXTURES / "joined.safetensors")
    np.save(FIXTURES / "queries", halves_and_spots(4, seed=1)["x"])
    answers = siamlda("predict joined.safetensors queries.npy --top-k 3 --unknown-score", FIXTURES)
    (FIXTURES / "joined-predict.csv").write_text(answers)


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    make_model()
    make_stopped_run()
