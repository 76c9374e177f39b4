"""Checks that heat maps point at the evidence.

python benches/heat_maps.py leaves MODEL DATA    counts the maps of diseased leaves whose peak is on the paper
python benches/heat_maps.py masks MODEL DATA MASKS --classes NAME...    counts the peaks near a published mask

Other flags go to `siamlda explain`.
"""

import argparse
import csv
import io
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from command import siamlda

Array = NDArray[np.float32]


def explain(model: Path, paths: list[Path], flags: list[str]) -> dict[Path, Array]:
    """The map of each image for the class of its folder."""
    maps = {}
    for label in sorted({path.parent.name for path in paths}):
        members = [path for path in paths if path.parent.name == label]
        with tempfile.TemporaryDirectory() as out:
            table = siamlda("explain", model, *members, "--class", label, "--out", out, *flags)
            for row in csv.DictReader(io.StringIO(table)):
                maps[Path(row["path"])] = np.load(Path(row["overlay"]).with_suffix(".npy"))
    return maps


def leaf_of(image: Image.Image) -> NDArray[np.bool_]:
    """The paper has next to no colour."""
    saturation = image.convert("HSV").getchannel("S").filter(ImageFilter.BoxBlur(4))
    return np.asarray(saturation) > 70


def peak_is_near(heat: Array, mask: NDArray[np.bool_], pixels: float) -> bool:
    peak = np.unravel_index(heat.argmax(), heat.shape)
    return bool((np.linalg.norm(np.argwhere(mask) - peak, axis=1) <= pixels).any())


def leaves(options: argparse.Namespace, flags: list[str]) -> None:
    rng = np.random.default_rng(options.seed)
    diseased = sorted(path for path in options.data.glob("*/*") if path.parent.name != options.healthy)
    paths = [diseased[index] for index in rng.permutation(len(diseased))[: options.images]]
    maps = explain(options.model, paths, flags)
    on_paper = sum(not peak_is_near(maps[path], leaf_of(Image.open(path)), 0) for path in paths)
    print(f"the peak is on the paper in {on_paper} of {len(paths)}")


def masks(options: argparse.Namespace, flags: list[str]) -> None:
    paths = sorted(path for name in options.classes for path in (options.data / name).iterdir())
    maps = explain(options.model, paths, flags)
    published = {path: np.asarray(Image.open(options.masks / f"{path.stem}.png").convert("L")) > 0 for path in paths}
    hits = sum(peak_is_near(maps[path], published[path], options.pixels) for path in paths)
    print(f"the peak is within {options.pixels} pixels of the mask in {hits} of {len(paths)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    checks = parser.add_subparsers(required=True)
    for_leaves = checks.add_parser("leaves")
    for_leaves.add_argument("model", type=Path)
    for_leaves.add_argument("data", type=Path)
    for_leaves.add_argument("--healthy", default="healthy", help="the class to leave out")
    for_leaves.add_argument("--images", type=int, default=100)
    for_leaves.add_argument("--seed", type=int, default=1)
    for_leaves.set_defaults(run=leaves)
    for_masks = checks.add_parser("masks")
    for name in ("model", "data", "masks"):
        for_masks.add_argument(name, type=Path)
    for_masks.add_argument("--classes", nargs="+", required=True)
    for_masks.add_argument("--pixels", type=int, default=12)
    for_masks.set_defaults(run=masks)
    options, flags = parser.parse_known_args()
    options.run(options, flags)


if __name__ == "__main__":
    main()
