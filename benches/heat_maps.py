"""Checks that heat maps point at the evidence.

python benches/heat_maps.py marks FOLDER         draws images with one planted mark, trains each kind of model on
                                                 them, and counts the maps whose peak is on the mark
python benches/heat_maps.py leaves MODEL DATA    counts the maps of diseased leaves whose peak is on the paper, and
                                                 hides the hottest tenth of each leaf, and a random tenth
python benches/heat_maps.py masks MODEL DATA MASKS --classes NAME...    counts the peaks near a published mask

Other flags go to `siamlda explain`. What is already in FOLDER is used again.
"""

import argparse
import csv
import io
import json
import resource
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from command import siamlda

WIDTH = 160
HEIGHT = 120
MARK = 24
TRAINING_IMAGES = 100
MARKS = ["cross", "ring"]
COLOURS = [(200, 40, 30), (30, 60, 190), (20, 20, 20), (240, 230, 90)]
MODELS = {
    "scratch": "--backbone none --set steps=150",
    "fine-tuned": "--backbone mobilenetv4-small --fine-tune --img-size 128 --set steps=80",
    "frozen": "--backbone mobilenetv4-small --img-size 160",
}
Box = tuple[int, int, int, int]
Array = NDArray[np.float32]


def clouds(rng: np.random.Generator, size: tuple[int, int], cells: tuple[int, int]) -> Array:
    """Smooth noise. Sizes are width and height."""
    coarse = Image.fromarray(rng.normal(size=cells[::-1]).astype(np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))


def free_boxes(rng: np.random.Generator, count: int) -> list[Box]:
    boxes: list[Box] = []
    while len(boxes) < count:
        left = int(rng.integers(WIDTH - MARK))
        top = int(rng.integers(HEIGHT - MARK))
        if all(max(abs(left - box[0]), abs(top - box[1])) > MARK for box in boxes):
            boxes.append((left, top, left + MARK - 1, top + MARK - 1))
    return boxes


def planted(label: str, decoys: int, rng: np.random.Generator) -> tuple[Image.Image, Box]:
    """A mark among discs of the same size and colours, so that a map of mere contrast fails."""
    surface = 150 + 15 * clouds(rng, (WIDTH, HEIGHT), (8, 6))[..., None] + rng.normal(0, 10, 3)
    surface += rng.normal(0, 5, (HEIGHT, WIDTH, 3))
    image = Image.fromarray(surface.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    mark, *discs = free_boxes(rng, 1 + decoys)
    for box in discs:
        draw.ellipse(box, fill=COLOURS[rng.integers(len(COLOURS))])
    colour = COLOURS[rng.integers(len(COLOURS))]
    left, top, right, bottom = mark
    if label == "cross":
        draw.line([(left + 2, top + 2), (right - 2, bottom - 2)], colour, 5)
        draw.line([(left + 2, bottom - 2), (right - 2, top + 2)], colour, 5)
    else:
        draw.ellipse(mark, fill=None if label == "ring" else colour, outline=colour, width=5)
    return image, mark


def draw_set(folder: Path, labels: list[str], count: int, decoys: int, seed: int) -> dict[Path, Box]:
    rng = np.random.default_rng(seed)
    boxes = {}
    for label in labels:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            path = folder / label / f"{label}{index}.png"
            image, boxes[path] = planted(label, decoys, rng)
            image.save(path)
    return boxes


def rows(text: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(text)))


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def explain(model: Path, paths: list[Path], out: Path, flags: list[str]) -> tuple[dict[Path, Array], float]:
    """The map of each image for the class of its folder, and the CPU seconds for one."""
    started = cpu_seconds()
    maps = {}
    for label in sorted({path.parent.name for path in paths}):
        members = [path for path in paths if path.parent.name == label]
        for row in rows(siamlda("explain", model, *members, "--class", label, "--out", out / label, "--force", *flags)):
            maps[Path(row["path"])] = np.load(Path(row["overlay"]).with_suffix(".npy"))
    return maps, (cpu_seconds() - started) / len(paths)


def peak_is_inside(heat: Array, box: Box) -> bool:
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    left, top, right, bottom = box
    return bool(left <= column <= right and top <= row <= bottom)


def contrast(path: Path) -> Array:
    """A map that knows no model."""
    pixels = np.asarray(Image.open(path), dtype=np.float32)
    distance = np.abs(pixels - np.median(pixels, axis=(0, 1))).mean(axis=2)
    return np.asarray(Image.fromarray(distance.astype(np.uint8)).filter(ImageFilter.BoxBlur(3)), dtype=np.float32)


def marks(options: argparse.Namespace, flags: list[str]) -> None:
    folder = options.folder
    if not (folder / "train").exists():
        draw_set(folder / "train", [*MARKS, "plain"], TRAINING_IMAGES, options.decoys, seed=0)
    test = folder / f"test-{options.seed}-{options.images}"
    boxes = draw_set(test, MARKS, options.images // len(MARKS), options.decoys, options.seed)
    hits = sum(peak_is_inside(contrast(path), box) for path, box in boxes.items())
    print(f"contrast alone: the peak is on the mark in {hits} of {len(boxes)}")
    for name in options.models:
        model = folder / name
        if not (model / "model.safetensors").exists():
            siamlda("train", folder / "train", "--out", model, "--force", "--threads", 1, *MODELS[name].split())
        accuracy = json.loads(siamlda("eval", model, test, "--json", "--no-retrieval"))["accuracy"]
        maps, seconds = explain(model, list(boxes), folder / f"maps-{name}", flags)
        hits = sum(peak_is_inside(maps[path], box) for path, box in boxes.items())
        print(f"{name}: {hits} of {len(boxes)}; accuracy {accuracy:.0%}; {seconds:.2f} CPU seconds a map", flush=True)


def leaf_of(image: Image.Image) -> NDArray[np.bool_]:
    """The paper has next to no colour."""
    saturation = image.convert("HSV").getchannel("S").filter(ImageFilter.BoxBlur(4))
    return np.asarray(saturation) > 70


def peak_is_near(heat: Array, mask: NDArray[np.bool_], pixels: float) -> bool:
    peak = np.unravel_index(heat.argmax(), heat.shape)
    return bool((np.linalg.norm(np.argwhere(mask) - peak, axis=1) <= pixels).any())


def without_tenth(image: Image.Image, heat: Array) -> Image.Image:
    """Paints the hottest tenth of the leaf in the leaf's median colour."""
    leaf = leaf_of(image)
    pixels = np.array(image)
    pixels[leaf & (heat >= np.quantile(heat[leaf], 0.9))] = np.median(pixels[leaf], axis=0)
    return Image.fromarray(pixels)


def own_class_probability(model: Path, paths: list[Path]) -> float:
    found = rows(siamlda("predict", model, *paths, "--top-k", 1000))
    return float(np.mean([float(row["probability"]) for row in found if row["label"] == Path(row["path"]).parent.name]))


def leaves(options: argparse.Namespace, flags: list[str]) -> None:
    rng = np.random.default_rng(options.seed)
    diseased = sorted(path for path in options.data.glob("*/*") if path.parent.name != options.healthy)
    paths = [diseased[index] for index in rng.permutation(len(diseased))[: options.images]]
    with tempfile.TemporaryDirectory() as scratch:
        maps, seconds = explain(options.model, paths, Path(scratch, "maps"), flags)
        on_paper = sum(not peak_is_near(maps[path], leaf_of(Image.open(path)), 0) for path in paths)
        print(f"{len(paths)} leaves, {seconds:.2f} CPU seconds a map; the peak is on the paper in {on_paper}")
        print("The mean probability of their class:")
        print(f"  whole: {own_class_probability(options.model, paths):.3f}")
        random = {path: clouds(rng, (heat.shape[1], heat.shape[0]), (16, 8)) for path, heat in maps.items()}
        for name, heats in [("a random", random), ("the hottest", maps)]:
            altered = [Path(scratch, name, path.parent.name, f"{path.stem}.png") for path in paths]
            for path, target in zip(paths, altered, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                without_tenth(Image.open(path).convert("RGB"), heats[path]).save(target, compress_level=1)
            print(f"  without {name} tenth: {own_class_probability(options.model, altered):.3f}", flush=True)


def masks(options: argparse.Namespace, flags: list[str]) -> None:
    paths = sorted(path for name in options.classes for path in (options.data / name).iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        maps, _ = explain(options.model, paths, Path(scratch), flags)
    published = {path: np.asarray(Image.open(options.masks / f"{path.stem}.png").convert("L")) > 0 for path in paths}
    hits = sum(peak_is_near(maps[path], published[path], options.pixels) for path in paths)
    print(f"the peak is within {options.pixels} pixels of the mask in {hits} of {len(paths)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    checks = parser.add_subparsers(required=True)
    for_marks = checks.add_parser("marks")
    for_marks.add_argument("folder", type=Path)
    for_marks.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    for_marks.add_argument("--decoys", type=int, default=3, help="the discs beside the mark")
    for_marks.set_defaults(run=marks)
    for_leaves = checks.add_parser("leaves")
    for_leaves.add_argument("model", type=Path)
    for_leaves.add_argument("data", type=Path)
    for_leaves.add_argument("--healthy", default="healthy", help="the class to leave out")
    for_leaves.set_defaults(run=leaves)
    for_masks = checks.add_parser("masks")
    for name in ("model", "data", "masks"):
        for_masks.add_argument(name, type=Path)
    for_masks.add_argument("--classes", nargs="+", required=True)
    for_masks.add_argument("--pixels", type=int, default=12)
    for_masks.set_defaults(run=masks)
    for check in (for_marks, for_leaves):
        check.add_argument("--images", type=int, default=100)
        check.add_argument("--seed", type=int, default=1)
    options, flags = parser.parse_known_args()
    options.run(options, flags)


if __name__ == "__main__":
    main()
