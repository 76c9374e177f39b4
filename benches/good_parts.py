"""Trains on good parts alone with no flags, and scores the test images, on one thread.

    python benches/good_parts.py SET... [--most N] [--most-tests N] [--patchcore]

A SET has `train/good` (or `train/free`), and `test/` with that class and any others. Masks in `SET-masks/`, named as
their images, also score the heat maps. `--patchcore` needs `pip install anomalib torchvision`, and runs its model with
the default settings on the same images. Times are CPU times, and include decoding.
"""

import argparse
import csv
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

GOOD = ("good", "free")
# The peak of a map counts as on the defect within this share of the image's diagonal.
TOLERANCE = 0.02


def timed(*arguments: object) -> tuple[str, float, float]:
    """The command's output, CPU seconds and peak megabytes."""
    command = [os.environ.get("SIAMLDA_BIN", "siamlda"), *map(str, arguments), "--threads", "1"]
    with tempfile.TemporaryFile("w+") as out:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out).pid, 0)
        if status:
            raise SystemExit(f"{command[1]} failed")
        out.seek(0)
        return out.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def peak_is_on_mask(heat: Path, mask: Path) -> bool:
    values = np.load(heat)
    peak = np.unravel_index(values.argmax(), values.shape)
    marked = np.argwhere(np.asarray(Image.open(mask).convert("L")) > 127)
    return bool(np.linalg.norm(marked - peak, axis=1).min(initial=np.inf) <= TOLERANCE * np.hypot(*values.shape))


def ours(train: list[Path], test: list[Path], masks: Path | None) -> dict[str, float]:
    is_good = np.array([path.parent.name in GOOD for path in test])
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (work / "train.csv").write_text("path,label\n" + "".join(f"{path.resolve()},good\n" for path in train))
        _, fit, megabytes = timed("train", work / "train.csv", "--out", work / "run")
        text, answering, _ = timed("predict", work / "run", *test, "--unknown-score")
        rows = list(csv.DictReader(text.splitlines()))
        passed = np.array([row["passed"] == "true" for row in rows])
        found = {
            "auroc": 100 * roc_auc_score(~is_good, [float(row["unknown_score"]) for row in rows]),
            "fit_seconds": fit,
            "answer_ms": 1000 * answering / len(test),
            "false_alarms": int((is_good & ~passed).sum()),
            "good": int(is_good.sum()),
            "escapes": int((~is_good & passed).sum()),
            "defective": int((~is_good).sum()),
            "model_mb": (work / "run/model.safetensors").stat().st_size / 1e6,
            "fit_mb": megabytes,
        }
        if masks:
            mask_of = {path.stem: path for path in masks.iterdir()}
            marked = [path for path, good in zip(test, is_good, strict=True) if not good]
            timed("explain", work / "run", *marked, "--out", work / "maps")
            found["peaks_on_mask"] = sum(
                peak_is_on_mask(work / f"maps/{it.stem}.npy", mask_of[it.stem]) for it in marked
            )
        return found


def patchcore(train: list[Path], test: list[Path]) -> dict[str, float]:
    import torch
    from anomalib.data.utils import read_image
    from anomalib.models import Patchcore

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    peer = Patchcore()

    def read(path: Path) -> torch.Tensor:
        image: torch.Tensor = peer.pre_processor.transform(read_image(path, as_tensor=True))
        return image[None]

    started = time.process_time()
    peer.model.train()
    for path in train:
        peer.model(read(path))
    peer.model.subsample_embedding(peer.coreset_sampling_ratio)
    fitted = time.process_time()
    peer.model.eval()
    scores = [float(peer.model(read(path)).pred_score) for path in test]
    return {
        "auroc": 100 * roc_auc_score([path.parent.name not in GOOD for path in test], scores),
        "fit_seconds": fitted - started,
        "answer_ms": 1000 * (time.process_time() - fitted) / len(test),
    }


def spaced(paths: list[Path], most: int | None) -> list[Path]:
    count = min(most or len(paths), len(paths))
    return [paths[nth * len(paths) // count] for nth in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--most", type=int, help="train on at most so many images, evenly spaced")
    parser.add_argument("--most-tests", type=int, help="the same for the test images")
    parser.add_argument("--patchcore", action="store_true")
    options = parser.parse_args()
    for method in ["patchcore", "siamlda"] if options.patchcore else ["siamlda"]:
        for folder in options.sets:
            train = sorted(path for path in folder.glob("train/*/*") if path.parent.name in GOOD)
            train = spaced(train, options.most)
            test = spaced(sorted(folder.glob("test/*/*")), options.most_tests)
            masks = folder.with_name(f"{folder.name}-masks")
            if method == "patchcore":
                found = patchcore(train, test)
            else:
                found = ours(train, test, masks if masks.is_dir() and not options.patchcore else None)
                if options.patchcore:
                    # A child's peak starts at this process's size.
                    del found["fit_mb"]
            rounded = {key: round(value, 1) for key, value in found.items()}
            print(json.dumps({"set": folder.name, "method": method, "train": len(train), **rounded}), flush=True)


if __name__ == "__main__":
    main()
