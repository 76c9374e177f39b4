"""Write the small model with a good class, and its answers, that every later release must open and repeat.

    python tools/make_inspection_fixture.py target/release/siamlda

Running it again pins the present answers, so do that only to add a case.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parents[1] / "crates/cli/tests/fixtures/inspection"
MEANS = 2 * np.eye(3, 4)


def main() -> None:
    binary = Path(sys.argv[1]).resolve()
    FOLDER.mkdir(exist_ok=True)

    def siamlda(*arguments: object) -> bytes:
        command = [str(binary), *map(str, arguments), "--precision=f32"]
        return subprocess.run(command, cwd=FOLDER, stdout=subprocess.PIPE, check=True).stdout

    rng = np.random.default_rng(0)
    labels = np.arange(90) % 3
    with tempfile.TemporaryDirectory() as work:
        for name in ("train", "held"):
            np.savez(f"{work}/{name}", x=(MEANS[labels] + rng.normal(size=(90, 4))).astype(np.float32), y=labels)
        siamlda("train", f"{work}/train.npz", "--arch=lda", f"--out={work}/run")
        flags = ["--good=0", "--escape-rate=0.02", "--out=model.safetensors", "--force"]
        siamlda("calibrate", f"{work}/run", f"{work}/held.npz", *flags)
    # From a defect's mean through the good class's, and on until the vector is unknown.
    steps = np.linspace(0, 3, 13)[:, None]
    np.save(FOLDER / "queries.npy", (MEANS[1] + steps * (MEANS[0] - MEANS[1])).astype(np.float32))
    (FOLDER / "predict.csv").write_bytes(siamlda("predict", "model.safetensors", "queries.npy"))


if __name__ == "__main__":
    main()
