"""Times exact search in siamlda and in FAISS's IndexFlatL2, in turns, on the same descriptors and threads.

    cargo build --release --example search_speed
    python benches/search.py target/release/examples/search_speed

It needs NumPy and faiss-cpu. The descriptors are standard normal, so no axis helps to rule rows out early.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np

QUERY_COUNTS = (1, 1000)
NEIGHBOURS = 10
# Idle threads of either side spin for a moment, and must not be charged to the other.
PAUSE_SECONDS = 0.3


def compare(driver: Path, folder: Path, rows: int, dim: int, threads: int, rounds: int) -> None:
    random = np.random.default_rng(0)
    gallery = random.standard_normal((rows, dim), np.float32)
    queries = random.standard_normal((max(QUERY_COUNTS), dim), np.float32)
    gallery.tofile(folder / "gallery.f32")
    queries.tofile(folder / "queries.f32")
    index = faiss.IndexFlatL2(dim)
    index.add(gallery)

    command = [driver, folder / "gallery.f32", folder / "queries.f32", dim, NEIGHBOURS, threads]
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:
        assert ours.stdin and ours.stdout
        for count in QUERY_COUNTS:
            seconds = []
            for _ in range(1 + rounds):
                time.sleep(PAUSE_SECONDS)
                print(count, file=ours.stdin, flush=True)
                our_seconds, *our_distances = map(float, ours.stdout.readline().split())
                time.sleep(PAUSE_SECONDS)
                started = time.perf_counter()
                squares, _ = index.search(queries[:count], NEIGHBOURS)
                seconds.append((our_seconds, time.perf_counter() - started))
                np.testing.assert_allclose(np.square(our_distances), squares.ravel(), atol=1e-3)
            # The first round warms both up.
            own, theirs = (1e3 * statistics.median(side) for side in zip(*seconds[1:], strict=True))
            print(f"| {dim} | {count:,} | {own:,.2f} | {theirs:,.2f} | {theirs / own:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("driver", type=Path, help="the built example search_speed")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dims", type=int, nargs="+", default=[9, 64])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    faiss.omp_set_num_threads(options.threads)
    print(f"{options.rows:,} rows, {NEIGHBOURS} neighbours, {options.threads} threads, FAISS {faiss.__version__}\n")
    print("| Dimensions | Queries | siamlda, ms | FAISS, ms | FAISS ÷ siamlda |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for dim in options.dims:
            compare(options.driver.resolve(), Path(folder), options.rows, dim, options.threads, options.rounds)


if __name__ == "__main__":
    main()
