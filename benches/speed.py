"""Times siamlda against PyTorch and ONNX Runtime, alternating them on the same cores. Run it on an idle Linux machine.

    python benches/speed.py [--tests train avx512 avx2 memory embed start threads] [--archs mnist cifar10 stl10 photo]

`train` is each side's best, and `avx512` and `avx2` hold both to that instruction set in f32. `photo` is the default
network for 64×64 photographs, with Muon; it has the test `train` only.

Each result is one line of JSON. Rates are images a second, as medians over the rounds.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
BATCHES = {"mnist": 500, "cifar10": 500, "stl10": 100, "photo": 60}
# `bench` has ten classes, and a batch holds equally many images of each. So the default of 64 gives 60.
PHOTO_FLAGS = ["--img-size=64", "--optimizer=muon"]
PHOTO_CONVOLUTIONS = "3→24 24→32 32→32 32→64 64→64 64→128 128→128 128→256 256→256"
SHAPES = {"mnist": (28, 28), "cifar10": (32, 32, 3), "stl10": (96, 96, 3)}
# Keeps glibc from returning memory between steps, which makes PyTorch much faster.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
# For siamlda's f32 kernels of each name, what holds PyTorch to the same instructions. AVX512_CORE is Skylake's.
HELD_TO = {
    "avx512": {
        "ONEDNN_MAX_CPU_ISA": "AVX512_CORE",
        "ATEN_CPU_CAPABILITY": "avx512",
        "MKL_ENABLE_INSTRUCTIONS": "AVX512",
    },
    "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
}
COMPILED = " compiled"
# Compiling takes minutes, so it is skipped for a precision that trails the best by more than this.
MOST_GAIN_FROM_COMPILING = 1.5
# One trial cannot tell forms of the peer apart that are closer than this, so all of those run every round.
TOO_CLOSE_TO_CALL = 1.1

Result = dict[str, Any]


class Worker:
    """A warmed-up peer that sleeps until it is asked for a step."""

    command = PEER

    def __init__(self, arguments: list[str], environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            self.command + arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )
        self._line()

    def _line(self) -> str:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"{self.process.args!r} stopped")
        return str(line)

    def step_seconds(self, for_seconds: float) -> float:
        assert self.process.stdin
        times: list[float] = []
        while sum(times) < for_seconds:
            print(file=self.process.stdin, flush=True)
            times.append(float(self._line()))
        return statistics.median(times)

    def close(self) -> float:
        assert self.process.stdin
        self.process.stdin.close()
        return peak_megabytes(self.process)


def peak_megabytes(process: "subprocess.Popen[str]") -> float:
    """Waits for the process, and returns its largest resident set."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise SystemExit(f"{process.args!r} failed")
    return usage.ru_maxrss / 1024


def optimiser_share(result: Result) -> float:
    times: dict[str, float] = {layer["name"]: layer["milliseconds"] for layer in result["layers"]}
    return times["optimiser"] / sum(times.values())


class Comparison:
    worker = Worker

    def __init__(self, options: argparse.Namespace, arch: str, folder: Path) -> None:
        self.options, self.arch, self.folder, self.batch = options, arch, folder, BATCHES[arch]
        self.peer_flags = [arch, f"--batch={self.batch}", f"--threads={options.threads}"]
        self.peer_flags += ["--dropout"] if options.dropout else []
        self.peer_flags += ["--muon"] if arch == "photo" else []

    def ours(self, *flags: str, kernels: str = "", threads: int = 0) -> Result:
        command = [self.options.binary, "bench", "--json", f"--batch-size={self.batch}", *flags]
        command += PHOTO_FLAGS if self.arch == "photo" else [f"--arch={self.arch}", "--optimizer=sgd"]
        command += ["--set=softmax_weight=0", f"--threads={threads or self.options.threads}"]
        command += [f"--seconds={self.options.seconds}", f"--dropout={'table' if self.options.dropout else 0}"]
        environment = os.environ | {"SIAMLDA_KERNELS": kernels}
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        assert process.stdout
        output = process.stdout.read()
        result: Result = {"megabytes": peak_megabytes(process)} | dict(json.loads(output))
        names = [layer["name"] for layer in result["layers"] if layer["name"].endswith("forward")]
        convolutions = " ".join(re.findall(r"\d+→\d+", " ".join(names)))
        if result["batch_size"] != self.batch or (self.arch == "photo" and convolutions != PHOTO_CONVOLUTIONS):
            raise SystemExit(f"the peer's job is not siamlda's: {convolutions} at batch {result['batch_size']}")
        return result

    def our_training(self) -> Result:
        return self.ours()

    def rate(self, worker: Worker) -> float:
        return self.batch / worker.step_seconds(self.options.seconds)

    def against_best(self, peers: Mapping[str, Callable[[], Worker]], ours: Callable[[], Result], job: str) -> Result:
        """Tries each form of the peer, then alternates the fastest with siamlda."""
        tried: dict[str, float] = {}
        workers: dict[str, Worker] = {}
        for name, start in peers.items():
            eager = tried.get(name.removesuffix(COMPILED))
            if eager and eager * MOST_GAIN_FROM_COMPILING < max(tried.values()):
                continue
            workers[name] = start()
            tried[name] = self.rate(workers[name])
            for slower in [form for form in workers if tried[form] * TOO_CLOSE_TO_CALL < max(tried.values())]:
                workers.pop(slower).close()
        rounds = [
            ({name: self.rate(worker) for name, worker in workers.items()}, ours()) for _ in range(self.options.rounds)
        ]
        for worker in workers.values():
            worker.close()
        peer, best = max((statistics.median(rates[name] for rates, _ in rounds), name) for name in workers)
        own, share, peak = (
            statistics.median(result[key] for _, result in rounds)
            for key in (f"{job}_images_per_second", f"{job}_share_of_peak", "peak_gflops")
        )
        figures = {"siamlda": own, "peer": peer, "ratio": own / peer, "share_of_peak": share, "peak_gflops": peak}
        if job == "train":
            figures["optimiser_share"] = statistics.median(optimiser_share(result) for _, result in rounds)
        return figures | {"kernels": rounds[0][1]["kernels"], "best": best, "tried": tried}

    def _training(self, precisions: list[str], environment: Mapping[str, str], kernels: str) -> Result:
        flags = {"bf16": ["--bf16"], "f32": [], "": [], COMPILED: ["--compile"]}
        peers = {
            precision + mode: partial(Worker, ["train", *self.peer_flags, *flags[precision], *flags[mode]], environment)
            for mode in (("",) if self.options.eager else ("", COMPILED))
            for precision in precisions
        }
        if self.options.prepare:
            peers[precisions[0] + COMPILED]().close()
            return {"prepared": precisions[0] + COMPILED}
        return self.against_best(peers, partial(self.ours, kernels=kernels), "train")

    def train(self) -> Result:
        return self._training(["bf16", "f32"], TUNED_ALLOCATOR, "")

    def avx512(self) -> Result:
        return self._training(["f32"], TUNED_ALLOCATOR | HELD_TO["avx512"], "avx512")

    def avx2(self) -> Result:
        return self._training(["f32"], TUNED_ALLOCATOR | HELD_TO["avx2"], "avx2")

    def memory(self) -> Result:
        """Against the leaner of PyTorch's precisions, eager, with its default allocator."""
        peers = []
        for precision in (["--bf16"], []):
            worker = self.worker(["train", *self.peer_flags, *precision], {})
            worker.step_seconds(1e-9)
            peers.append(worker.close())
        own = self.our_training()["megabytes"]
        return {"siamlda_mb": own, "bf16_peer_mb": peers[0], "f32_peer_mb": peers[1], "ratio": own / min(peers)}

    def _peer_file(self) -> str:
        flag = f"--file={self.folder / self.arch}"
        if not (self.folder / self.arch).exists():
            subprocess.run([*PEER, "write", self.arch, flag], check=True, capture_output=True)
        return flag

    def embed(self) -> Result:
        """ONNX Runtime is given the batch whole or in smaller runs, whichever is faster."""
        flags = ["embed", *self.peer_flags, self._peer_file()]
        peers = {f"runs of {size}": partial(Worker, [*flags, f"--chunk={size}"], {}) for size in (10, 50, self.batch)}
        return self.against_best(peers, self.ours, "infer")

    def start(self) -> Result:
        """From process start to the answer for one image, in seconds."""
        data, run, random = (
            self.folder / f"{self.arch}-images",
            self.folder / f"{self.arch}-run",
            np.random.default_rng(0),
        )
        for index in range(40):
            image = data / str(index % 10) / f"{index}.png"
            image.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=SHAPES[self.arch], dtype=np.uint8)).save(image)
        training = ["train", str(data), f"--out={run}", f"--arch={self.arch}", "--epochs=1"]
        subprocess.run([self.options.binary, *training], check=True, capture_output=True)

        def seconds(command: list[str]) -> float:
            started = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            return time.perf_counter() - started

        ours = [self.options.binary, "predict", str(run), str(image)]
        peer = [*PEER, "predict", self.arch, self._peer_file(), f"--image={image}"]
        rounds = [(seconds(ours), seconds(peer)) for _ in range(2 * self.options.rounds - 1)]
        own, other = (statistics.median(times) for times in zip(*rounds, strict=True))
        return {"siamlda_seconds": own, "peer_seconds": other, "ratio": other / own}

    def threads(self) -> Result:
        """Two threads over one. The peak's own ratio shows whether there were two real cores."""
        rounds = [(self.ours(threads=1), self.ours(threads=2)) for _ in range(self.options.rounds)]
        keys = {"ratio": "train_images_per_second", "peak_ratio": "peak_gflops"}
        return {name: statistics.median(two[key] / one[key] for one, two in rounds) for name, key in keys.items()}


def main() -> None:
    tests = ["train", "avx512", "avx2", "memory", "embed", "start", "threads"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default="target/release/siamlda")
    parser.add_argument("--tests", nargs="+", choices=tests, default=tests)
    parser.add_argument("--archs", nargs="+", choices=list(BATCHES), default=list(BATCHES))
    parser.add_argument("--dropout", action="store_true", help="train with Table 1's dropout on both sides")
    compiling = parser.add_mutually_exclusive_group()
    compiling.add_argument("--eager", action="store_true", help="do not try torch.compile")
    compiling.add_argument("--prepare", action="store_true", help="only fill PyTorch's cache of compiled steps")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0, help="the least time of one side in one round")
    options = parser.parse_args()
    # Without cached bytecode, PyTorch would start several times slower than it can.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        for test in options.tests:
            for arch in options.archs:
                if (arch == "photo" and test != "train") or (options.prepare and test not in ("train", *HELD_TO)):
                    continue
                started = time.perf_counter()
                result = getattr(Comparison(options, arch, Path(folder)), test)()
                result["took_seconds"] = time.perf_counter() - started
                rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.4g}"))
                print(json.dumps({"test": test, "arch": arch} | rounded), flush=True)


if __name__ == "__main__":
    main()
