"""The time of one epoch and the peak memory, from 50,000 to 500,000 random 28×28 images. Run it on an idle machine.

The network is tiny, so that any cost of the data's size shows. Images beyond the budget train from the disk cache.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from speed import peak_megabytes

NETWORK = "conv = [{ channels = 16, pool = true }, { channels = 16, pool = true }]\nhidden = [{ units = 32 }]"
BLOCK = 10_000


def write_idx(folder: Path, count: int) -> None:
    """In blocks, because a child's peak memory starts from its parent's."""
    random = np.random.default_rng(0)
    with (folder / "train-images-idx3-ubyte").open("wb") as file:
        file.write(np.array([0x803, count, 28, 28], ">u4").tobytes())
        for _ in range(count // BLOCK):
            file.write(random.bytes(BLOCK * 28 * 28))
    labels = (np.arange(count) % 10).astype(np.uint8)
    (folder / "train-labels-idx1-ubyte").write_bytes(np.array([0x801, count], ">u4").tobytes() + labels.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/siamlda")
    parser.add_argument("--budget", default="64", help="SIAMLDA_MEMORY_MB")
    options = parser.parse_args()
    for count in (50_000, 150_000, 500_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_idx(folder, count)
            (folder / "net.toml").write_text(NETWORK)
            command = [options.binary, "train", name, f"--out={name}/run", f"--arch={name}/net.toml", "--epochs=1"]
            environment = os.environ | {"SIAMLDA_MEMORY_MB": options.budget}
            quiet = subprocess.DEVNULL
            megabytes = peak_megabytes(
                subprocess.Popen(command, env=environment, text=True, stdout=quiet, stderr=quiet)
            )
            seconds = json.loads((folder / "run/metrics.json").read_text())["training_seconds"]
            print(f"{count - 5000} training images: {seconds:.1f} s an epoch, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
