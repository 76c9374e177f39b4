"""Makes the small model of several branches that the tests open, and records its answers.

    python tools/make_v2_fixture.py target/release/siamlda

Its answers are what later releases keep, so do not run it again for this format version.
"""

import shutil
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


def siamlda(words: str, folder: Path) -> str:
    command = [str(Path(sys.argv[1]).resolve()), *words.split(), "--precision", "f32"]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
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
    main()
