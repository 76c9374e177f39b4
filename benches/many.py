"""CPU seconds and peak memory of train, eval, predict and report, as the classes and the rows grow tenfold.

The data are Gaussian vectors, so that no decoder or convolution hides the cost of their number. It prints a Markdown
table. Scoring compares every row with every class, so its time should grow tenfold in both sweeps. In the sweep of
classes, `train` validates on rows of each class, and that part grows a hundredfold.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DIM = 16
# Training rows of each class, where the classes are many.
FEW_ROWS = 6
COMMANDS = ("train", "eval", "eval --no-retrieval", "predict", "report")


def write_vectors(path: str, classes: int, rows: int, seed: int) -> None:
    """Runs in a process of its own, because a child's peak memory starts from its parent's."""
    import numpy as np

    means = np.random.default_rng(0).normal(size=(classes, DIM))
    labels = np.arange(rows) % classes
    noise = np.random.default_rng(seed).normal(scale=0.4, size=(rows, DIM))
    np.savez(path, x=(means[labels] + noise).astype(np.float32), y=labels)


def vectors(path: Path, classes: int, rows: int, seed: int) -> Path:
    code = f"import many; many.write_vectors({str(path)!r}, {classes}, {rows}, {seed})"
    subprocess.run([sys.executable, "-B", "-c", code], cwd=Path(__file__).parent, check=True)
    return path


def cost(*command: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes. Linux counts the memory in kilobytes."""
    # Threads that wait for work would add CPU time of their own.
    command = (*command, "--threads=1")
    with tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=messages)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            messages.seek(0)
            raise SystemExit(f"{command} failed: {messages.read()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(binary: str, classes: int, training_rows: int, scored_rows: int) -> list[tuple[float, float]]:
    """The cost of each of `COMMANDS`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = folder / "run"
        training = vectors(folder / "train.npz", classes, training_rows, seed=1)
        scored = vectors(folder / "scored.npz", classes, scored_rows, seed=2)
        return [
            cost(binary, "train", training, "--epochs=1", f"--dim={DIM}", "--out", run),
            cost(binary, "eval", run, scored, "--json"),
            cost(binary, "eval", run, scored, "--json", "--no-retrieval"),
            cost(binary, "predict", run, scored),
            cost(binary, "report", run, scored, "--out", folder / "report.html"),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/siamlda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, for a quick trial")
    options = parser.parse_args()
    classes, rows = 1_000 // options.shrink, 100_000 // options.shrink
    # Classes, training rows and scored rows, before and after growing tenfold.
    sweeps = [
        [(count, FEW_ROWS * count, 20 * classes) for count in (classes, 10 * classes)],
        [(100, count, count) for count in (rows, 10 * rows)],
    ]
    print("| Classes | Rows trained, scored | " + " | ".join(f"`{command}`" for command in COMMANDS) + " |")
    print("|---" * (2 + len(COMMANDS)) + "|")
    for sweep in sweeps:
        results = []
        for count, trained, scored in sweep:
            results.append(measure(options.binary, count, trained, scored))
            cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in results[-1]]
            print(f"| {count:,} | {trained:,}, {scored:,} | " + " | ".join(cells) + " |", flush=True)
        growth = [f"×{new[0] / old[0]:.1f}, ×{new[1] / old[1]:.1f}" for old, new in zip(*results, strict=True)]
        print("| Growth | | " + " | ".join(growth) + " |", flush=True)


if __name__ == "__main__":
    main()
