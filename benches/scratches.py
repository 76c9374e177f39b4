"""Writes square textures, half of them with a scratch two pixels wide.

python benches/scratches.py scratches && siamlda train scratches
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# The deviation, in grey levels, of the noise that has grains of each size.
GRAINS = {1: 6.0, 4: 10.0, 16: 10.0, 64: 12.0}
LENGTHS = (60, 200)
CONTRASTS = (30, 60)


def texture(side: int, rng: np.random.Generator) -> Image.Image:
    pixels = np.full((side, side), rng.uniform(100, 156))
    for grain, deviation in GRAINS.items():
        noise = Image.fromarray(rng.normal(0, deviation, (side // grain, side // grain)).astype(np.float32))
        pixels += np.asarray(noise.resize((side, side), Image.Resampling.BICUBIC))
    return Image.fromarray(pixels.astype(np.float32))


def scratch(side: int, rng: np.random.Generator) -> Image.Image:
    """A light or dark line of any direction, wholly inside the image."""
    angle = rng.uniform(0, np.pi)
    half = rng.uniform(*LENGTHS) / 2 * np.array([np.cos(angle), np.sin(angle)])
    middle = rng.uniform(np.abs(half), side - np.abs(half))
    layer = Image.new("F", (side, side))
    contrast = float(rng.uniform(*CONTRASTS) * rng.choice([-1, 1]))
    ImageDraw.Draw(layer).line([*(middle - half), *(middle + half)], fill=contrast, width=2)
    return layer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--side", type=int, default=2048)
    parser.add_argument("--test-images", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    for split, count in [("train", 200), ("test", options.test_images)]:
        for index in range(count):
            pixels = np.asarray(texture(options.side, rng)) + (
                np.asarray(scratch(options.side, rng)) if index % 2 else 0
            )
            path = options.out / split / ("scratched" if index % 2 else "sound") / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, compress_level=1)


if __name__ == "__main__":
    main()
