"""Measures the search for near-duplicates: what it finds, what it wrongly joins, and its cost.

python benches/near_duplicates.py shots FOLDER    alters each photograph, and counts those rejoined
python benches/near_duplicates.py sets DATA...    the sets that are found in data as it is
python benches/near_duplicates.py scale FOLDER    CPU time for 10,000 and 100,000 images, made
                                                  from CIFAR-10's binary files
"""

import argparse
import json
import resource
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from command import siamlda

SHIFT = 0.02


def check(data: Path) -> Any:
    return json.loads(siamlda("check", data, "--json"))


def altered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """At another exposure, and moved diagonally by SHIFT of each side, with the edge repeated."""
    pixels = np.asarray(ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.3)))
    for axis in (0, 1):
        side = pixels.shape[axis]
        sources = np.arange(side) + rng.choice([-1, 1]) * round(SHIFT * side)
        pixels = pixels.take(sources, axis, mode="clip")
    return Image.fromarray(pixels)


def shots(folder: Path, scratch: Path) -> None:
    """Three shots of each photograph, each with its own exposure, shift and JPEG quality."""
    rng = np.random.default_rng(0)
    paths = sorted(folder.glob("*/*"))
    for subject, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        (scratch / path.parent.name).mkdir(exist_ok=True)
        for shot in range(3):
            name = scratch / path.parent.name / f"{subject}-{shot}.jpg"
            altered(image, rng).save(name, quality=int(rng.integers(50, 90)))
    sets = check(scratch)["near_duplicate_sets"]
    subjects = [Counter(Path(name).stem.split("-")[0] for name in names) for names in sets]
    whole = sum(count == 3 for counts in subjects for count in counts.values())
    print(f"{whole} of {len(paths)} subjects ({whole / len(paths):.1%}) have all shots in one set")
    print(f"{sum(len(counts) > 1 for counts in subjects)} sets hold more than one subject")


def sets(sources: list[Path]) -> None:
    print("| Data | Images | With a near-duplicate | Sets | Largest | Across splits |")
    for data in sources:
        survey = check(data)
        sizes = [len(names) for names in survey["near_duplicate_sets"]]
        cells = [survey["images"], sum(sizes), len(sizes), max(sizes, default=0)]
        cells.append(survey["near_duplicates_across_splits"])
        print(f"| {data.name} | " + " | ".join(f"{cell:,}" for cell in cells) + " |", flush=True)


def scale(cifar: Path, scratch: Path) -> None:
    """The second half of the larger set is the first, transposed. One image in 50 is a repeat."""
    batches = [np.fromfile(path, np.uint8) for path in sorted(cifar.glob("data_batch_*.bin"))]
    records = np.concatenate(batches).reshape(-1, 3073)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    images = np.concatenate([images, images.transpose(0, 2, 1, 3)])
    labels = np.tile(records[:, 0], 2)
    rng = np.random.default_rng(0)
    planted = range(1, len(images), 50)
    for row in planted:
        images[row] = np.asarray(altered(Image.fromarray(images[row - 1]), rng))
    for count in (10_000, 100_000):
        path = scratch / "images.npz"
        np.savez(path, x=images[:count], y=labels[:count])
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        survey = check(path)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        rows = [{int(name.split("#")[-1]) for name in it} for it in survey["near_duplicate_sets"]]
        found = sum(row in planted and row - 1 in members for members in rows for row in members)
        print(f"{count:,} images: {seconds:.1f} CPU seconds; {found} of {count // 50} repeats found")


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("measure", choices=["shots", "sets", "scale"])
    parser.add_argument("data", type=Path, nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.measure == "shots":
            shots(options.data[0], Path(scratch))
        elif options.measure == "scale":
            scale(options.data[0], Path(scratch))
        else:
            sets(options.data)


if __name__ == "__main__":
    main()
