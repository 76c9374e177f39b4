"""Times the answers of `siamlda predict MODEL -` beside the model's own time for one image.

python benches/latency.py FOLDER MODEL...

A path is sent only when the last one has been answered. The two sides take turns, and the figures are medians. The
images are sent as they are, and again as JPEG files of the model's input size. Other flags, such as --threads, go to
siamlda. It needs idle cores.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

from command import siamlda

IMAGES = 100
ROUNDS = 3


def streamed_ms(model: Path, paths: list[Path], flags: list[str]) -> float:
    """From writing a path to reading its answer."""
    command = [os.environ.get("SIAMLDA_BIN", "siamlda"), "predict", str(model), "-", *flags]
    times = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        if not process.stdout.readline():
            raise SystemExit("predict wrote no header")
        for path in paths:
            started = time.perf_counter()
            process.stdin.write(bytes(path) + b"\n")
            process.stdin.flush()
            answer = process.stdout.readline()
            times.append(1000 * (time.perf_counter() - started))
            if not answer.endswith(b",\n"):
                raise SystemExit(f"an error: {answer!r}")
    return statistics.median(times)


def shrunk(paths: list[Path], model: Path, folder: Path) -> list[Path]:
    height, width, _ = json.loads(siamlda("info", model, "--json"))["input"]
    copies = [folder / f"{index}.jpg" for index in range(len(paths))]
    for path, copy in zip(paths, copies, strict=True):
        Image.open(path).convert("RGB").resize((width, height)).save(copy, quality=90)
    return copies


def measure(model: Path, paths: list[Path], flags: list[str]) -> None:
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        small = shrunk(paths, model, Path(folder))
        for _ in range(ROUNDS):
            bench = json.loads(siamlda("bench", model, "--json", "--seconds", 1, *flags))
            streamed = [streamed_ms(model, files, flags) for files in (paths, small)]
            rounds.append([1000 / bench["infer_images_per_second"], bench["latency_ms"], *streamed])
    batched, alone, *streamed = (statistics.median(column) for column in zip(*rounds, strict=True))
    cells = [f"{batched:.2f}", f"{alone:.2f}", *(f"{answer:.2f} = {answer / alone:.2f}×" for answer in streamed)]
    print(f"| {model.name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder of class folders")
    parser.add_argument("models", type=Path, nargs="+")
    options, flags = parser.parse_known_args()
    paths = sorted(options.folder.glob("*/*"))
    paths = paths[:: max(1, len(paths) // IMAGES)][:IMAGES]
    print("| Model | Share of a batch, ms | One image, ms | Streamed, ms | Streamed at the input size, ms |")
    print("|---|---|---|---|---|")
    for model in options.models:
        measure(model, paths, flags)


if __name__ == "__main__":
    main()
