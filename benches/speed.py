"""Times siamlda against PyTorch and ONNX Runtime, alternating them on the same cores. Run it on an idle Linux machine.

    pip install timm
    python benches/speed.py [--jobs mnist photo dinov2] [--avx2] [--eager]

`mnist` trains the paper's network, and `photo` the default network for 64×64 photographs, with Muon. `dinov2` runs
DINOv2-small at 224×224, against ONNX Runtime in f32 and in its dynamic int8. `--avx2` holds both sides to AVX2, and
needs a C compiler.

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
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from command import siamlda

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
# `bench` has ten classes, and a batch holds equally many images of each. So the default of 64 gives 60.
BATCHES = {"mnist": 500, "photo": 60}
OUR_FLAGS = {"mnist": ["--arch=mnist", "--optimizer=sgd"], "photo": ["--img-size=64", "--optimizer=muon"]}
PHOTO_CONVOLUTIONS = "3→24 24→32 32→32 32→64 64→64 64→128 128→128 128→256 256→256"
# ONNX Runtime is given its images one by one or together, whichever is faster.
ONNX_BATCHES = [1, 4]
# Keeps glibc from returning memory between steps, which makes PyTorch much faster.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
PYTORCH_ON_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # Steps that were compiled for wider vectors give wrong values here.
    "TORCHINDUCTOR_CACHE_DIR": str(Path(tempfile.gettempdir(), "torchinductor_avx2")),
}

Result = dict[str, Any]


class Worker:
    """A warmed-up peer that sleeps until it is asked for a step."""

    def __init__(self, arguments: list[str], batch: int, environment: Mapping[str, str]) -> None:
        self.batch = batch
        self.process = subprocess.Popen(
            [*PEER, *arguments, f"--batch={batch}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **environment},
        )
        self._line()

    def _line(self) -> str:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"{self.process.args!r} stopped")
        return str(line)

    def rate(self, for_seconds: float) -> float:
        times: list[float] = []
        while sum(times) < for_seconds:
            print(file=self.process.stdin, flush=True)
            times.append(float(self._line()))
        return self.batch / statistics.median(times)


@dataclass
class Race:
    threads: int
    rounds: int
    seconds: float
    avx2: bool
    eager: bool

    def bench(self, *flags: str, environment: Mapping[str, str]) -> Result:
        common = ["--json", "--set=softmax_weight=0", f"--threads={self.threads}", f"--seconds={self.seconds}"]
        return dict(json.loads(siamlda("bench", *common, *flags, environment=environment)))

    def against_best(self, peers: Mapping[str, Worker], our_rate: Callable[[], float]) -> Result:
        """Every form of the peer takes turns with siamlda, and the fastest counts."""
        rates: dict[str, list[float]] = {name: [] for name in ["siamlda", *peers]}
        for _ in range(self.rounds):
            for name, worker in peers.items():
                rates[name].append(worker.rate(self.seconds))
            rates["siamlda"].append(our_rate())
        for worker in peers.values():
            worker.process.communicate()
        medians = {name: round(statistics.median(values), 1) for name, values in rates.items()}
        return medians | {"ratio": round(medians["siamlda"] / max(medians[name] for name in peers), 2)}

    def training(self, network: str) -> Result:
        batch = BATCHES[network]

        def our_rate() -> float:
            kernels = {"SIAMLDA_KERNELS": "avx2"} if self.avx2 else {}
            result = self.bench(*OUR_FLAGS[network], f"--batch-size={batch}", "--dropout=0", environment=kernels)
            names = [layer["name"] for layer in result["layers"] if layer["name"].endswith("forward")]
            convolutions = " ".join(re.findall(r"\d+→\d+", " ".join(names)))
            if result["batch_size"] != batch or (network == "photo" and convolutions != PHOTO_CONVOLUTIONS):
                raise SystemExit(f"the peer's job is not siamlda's: {convolutions} at batch {result['batch_size']}")
            return float(result["train_images_per_second"])

        forms: dict[str, list[str]] = {"f32": []} if self.avx2 else {"f32": [], "bf16": ["--bf16"]}
        if not self.eager:
            forms |= {f"{name} compiled": [*flags, "--compile"] for name, flags in forms.items()}
        job = [network, f"--threads={self.threads}"]
        environment = TUNED_ALLOCATOR | (PYTORCH_ON_AVX2 if self.avx2 else {})
        peers = {name: Worker([*job, *flags], batch, environment) for name, flags in forms.items()}
        return {"job": network} | self.against_best(peers, our_rate)

    def embedding(self, folder: Path) -> Iterator[Result]:
        environment = {"LD_PRELOAD": str(build_avx2_only(folder))} if self.avx2 else {}
        subprocess.run([*PEER, "write", f"--file={folder}"], check=True, capture_output=True)

        def our_rate() -> float:
            # The batch is the head's. The backbone is always timed on 16 images.
            result = self.bench("--backbone=dinov2-small", "--img-size=224", "--batch-size=8", environment=environment)
            return float(result["backbone_images_per_second"])

        for file in sorted(folder.glob("*.onnx")):
            job = ["embed", f"--file={file}", f"--threads={self.threads}"]
            peers = {f"batches of {batch}": Worker(job, batch, environment) for batch in ONNX_BATCHES}
            yield {"job": f"dinov2 against {file.stem}"} | self.against_best(peers, our_rate)


def build_avx2_only(folder: Path) -> Path:
    """ONNX Runtime has no setting for its instructions, so a preloaded library hides the newer ones."""
    library = folder / "avx2_only.so"
    subprocess.run(["cc", "-O", "-shared", "-fPIC", Path(__file__).with_name("avx2_only.c"), "-o", library], check=True)
    return library


def main() -> None:
    jobs = [*BATCHES, "dinov2"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="the least time of one side in one round")
    options = parser.parse_args()
    race = Race(options.threads, options.rounds, options.seconds, options.avx2, options.eager)
    for job in options.jobs:
        with tempfile.TemporaryDirectory() as folder:
            for result in race.embedding(Path(folder)) if job == "dinov2" else [race.training(job)]:
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
