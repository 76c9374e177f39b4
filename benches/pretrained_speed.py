"""Times the well-known networks against PyTorch and ONNX Runtime, as `speed.py` does. Run it on an idle Linux machine.

    pip install timm
    python benches/pretrained_speed.py [--tests train memory embed embed_avx2] [--eager]

`train` is each side's best at batch 48 with AdamW: MobileNetV4-small at 192×192, and ResNet-18 at 128×128. `embed` runs
those two and DINOv2-small as frozen backbones, at siamlda's default precision, against ONNX Runtime in f32 and, for
DINOv2, in its dynamic int8. `embed_avx2` holds both sides to AVX2, and needs a C compiler. The weights are random,
except that siamlda downloads DINOv2's.

`torch.compile` takes minutes for each network the first time; `--prepare` does only that, and `--eager` leaves it out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from speed import COMPILED, TUNED_ALLOCATOR, Comparison, Result, Worker, peak_megabytes

PEER = [sys.executable, str(Path(__file__).with_name("pretrained_peer.py"))]
TRAINING_SIZES = {"mobilenetv4-small": 192, "resnet18": 128}
ARCHS = [*TRAINING_SIZES, "dinov2-small"]
TRAINING_BATCH = 48


class TimmWorker(Worker):
    command = PEER


class PretrainedComparison(Comparison):
    worker = TimmWorker

    def __init__(self, options: argparse.Namespace, arch: str, folder: Path, size: int, batch: int) -> None:
        self.options = options
        self.arch = arch
        self.folder = folder
        self.batch = batch
        self.size = size
        self.peer_flags = [arch, f"--batch={self.batch}", f"--size={self.size}", f"--threads={options.threads}"]

    def _bench(self, *flags: str, environment: Mapping[str, str]) -> Result:
        command = [self.options.binary, "bench", "--json", f"--img-size={self.size}"]
        command += [
            "--set=softmax_weight=0",
            f"--threads={self.options.threads}",
            f"--seconds={self.options.seconds}",
            *flags,
        ]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
        assert process.stdout
        output = process.stdout.read()
        return {"megabytes": peak_megabytes(process)} | dict(json.loads(output))

    def our_training(self) -> Result:
        result = self._bench(f"--arch={self.arch}", "--optimizer=adamw", f"--batch-size={self.batch}", environment={})
        if result["batch_size"] != self.batch:
            raise SystemExit(f"siamlda took a batch of {result['batch_size']}")
        return result

    def train(self) -> Result:
        forms = {"bf16": ["--bf16"], "f32": []}
        if not self.options.eager:
            forms |= {name + COMPILED: [*flags, "--compile"] for name, flags in forms.items()}
        peers = {
            name: partial(TimmWorker, ["train", *self.peer_flags, *flags], TUNED_ALLOCATOR)
            for name, flags in forms.items()
        }
        if self.options.prepare:
            peers["bf16" + COMPILED]().close()
            return {"prepared": "bf16" + COMPILED}
        return self.against_best(peers, self.our_training, "train")

    def embed(self) -> Result:
        return self._embedding({})

    def embed_avx2(self) -> Result:
        library = self.folder / "avx2_only.so"
        source = Path(__file__).with_name("avx2_only.c")
        subprocess.run(["cc", "-O", "-shared", "-fPIC", source, "-o", library], check=True)
        return self._embedding({"LD_PRELOAD": str(library)})

    def _embedding(self, environment: Mapping[str, str]) -> Result:
        """ONNX Runtime is given the batch whole or in smaller runs, whichever is faster."""
        folder = self.folder / f"{self.arch}-{self.size}"
        if not folder.exists():
            folder.mkdir(parents=True)
            write = [*PEER, "write", *self.peer_flags, f"--file={folder / 'f32.onnx'}"]
            subprocess.run(write, check=True, capture_output=True)
        # timm names DINOv2's tensors otherwise than its publisher does.
        backbone = self.arch if self.arch == "dinov2-small" else folder

        def ours() -> Result:
            # The batch is the head's. The backbone is always timed on 16 images.
            result = self._bench(f"--backbone={backbone}", "--batch-size=8", environment=environment)
            return result | {"infer_images_per_second": result["backbone_images_per_second"]}

        figures = {}
        for file in sorted(folder.glob("*.onnx")):
            flags = ["embed", *self.peer_flags, f"--file={file}"]
            peers = {
                f"runs of {size}": partial(TimmWorker, [*flags, f"--chunk={size}"], environment)
                for size in self.options.runs
            }
            figures[file.stem] = self.against_best(peers, ours, "infer")
            # That share is the head's.
            del figures[file.stem]["share_of_peak"]
        return figures


def main() -> None:
    tests = ["train", "memory", "embed", "embed_avx2"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default="target/release/siamlda")
    parser.add_argument("--tests", nargs="+", choices=tests, default=tests)
    parser.add_argument("--archs", nargs="+", choices=ARCHS, default=ARCHS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[224, 448], help="the sides of embedded images")
    parser.add_argument("--runs", nargs="+", type=int, default=[1, 4, 16], help="the batches that ONNX Runtime tries")
    parser.add_argument("--folder", help="keeps the ONNX files for another run")
    compiling = parser.add_mutually_exclusive_group()
    compiling.add_argument("--eager", action="store_true", help="do not try torch.compile")
    compiling.add_argument("--prepare", action="store_true", help="only fill PyTorch's cache of compiled steps")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least time of one side in one round")
    options = parser.parse_args()
    # Without cached bytecode, PyTorch would start several times slower than it can.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(options.folder or temporary)
        for test in ["train"] if options.prepare else options.tests:
            for arch in options.archs:
                if test.startswith("embed"):
                    jobs = [(size, max(options.runs)) for size in options.sizes]
                else:
                    jobs = [(TRAINING_SIZES[arch], TRAINING_BATCH)] if arch in TRAINING_SIZES else []
                for size, batch in jobs:
                    started = time.perf_counter()
                    result = getattr(PretrainedComparison(options, arch, folder, size, batch), test)()
                    result["took_seconds"] = time.perf_counter() - started
                    rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.4g}"))
                    print(json.dumps({"test": test, "arch": arch, "size": size} | rounded), flush=True)


if __name__ == "__main__":
    main()
