"""Draws washers, trains on the good ones with no flags, and writes the README's picture of their heat maps.

python tools/make_good_parts_picture.py WORK docs/images/good-parts.jpg
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 448
SHOWN = 220
FLAWS = ["good", "scratch", "chip", "stain"]


def washer(flaw: str, rng: np.random.Generator) -> Image.Image:
    """A turned steel ring with four holes, on a dark belt, in any position and light."""
    centre = SIDE / 2 + rng.uniform(-8, 8, 2)
    rows, columns = np.indices((SIDE, SIDE)) - centre[:, None, None]
    radius, angle = np.hypot(rows, columns), np.arctan2(rows, columns)
    turn = rng.uniform(0, 2 * np.pi)

    def distance(at_radius: float, at_angle: float) -> np.ndarray:
        found: np.ndarray = np.hypot(rows - at_radius * np.sin(at_angle), columns - at_radius * np.cos(at_angle))
        return found

    grooves = np.interp(radius, np.arange(0, SIDE, 1.5), rng.normal(0, 5, len(np.arange(0, SIDE, 1.5))))
    steel = rng.uniform(155, 175) + 28 * np.cos(2 * angle + rng.normal(0, 0.2)) + grooves
    inside = np.minimum(190 - radius, radius - 62)
    for hole in range(4):
        inside = np.minimum(inside, distance(126, turn + hole * np.pi / 2) - 17)
    between_holes = turn + np.pi / 4
    if flaw == "chip":
        inside = np.minimum(inside, distance(194, between_holes) - 18 + 2 * np.sin(40 * angle))
    if flaw == "stain":
        steel -= 55 * np.exp(-((distance(130, between_holes) / 13) ** 4))
    cover = np.clip(inside, 0, 1)
    grey = cover * (steel - 45 * np.exp(-np.abs(inside) / 3)) + (1 - cover) * 38 + rng.normal(0, 3, radius.shape)
    image = Image.fromarray((grey[..., None] * [0.97, 1, 1.05]).clip(0, 255).astype(np.uint8))
    if flaw == "scratch":
        ends = [(105, between_holes - 0.2), (160, between_holes + 0.15)]
        line = [(centre[1] + far * np.cos(way), centre[0] + far * np.sin(way)) for far, way in ends]
        ImageDraw.Draw(image).line(line, (95, 98, 102), 2)
    return image.filter(ImageFilter.GaussianBlur(0.6))


def main(work: Path, out: Path) -> None:
    rng = np.random.default_rng(0)
    names = [*(f"good/{nth}" for nth in range(40)), *(f"new/{flaw}" for flaw in FLAWS)]
    for name in names:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        washer(name[4:] if name.startswith("new/") else "good", rng).save(work / f"{name}.png")
    for line in ["train good --good good --out run", "predict run new", "explain run new --out maps"]:
        subprocess.run(["siamlda", *line.split()], cwd=work, check=True)
    sheet = Image.new("RGB", (len(FLAWS) * (SHOWN + 4) - 4, 2 * SHOWN + 4), "white")
    for column, flaw in enumerate(FLAWS):
        for row, folder in enumerate(["new", "maps"]):
            picture = Image.open(work / folder / f"{flaw}.png").resize((SHOWN, SHOWN), Image.Resampling.LANCZOS)
            sheet.paste(picture, (column * (SHOWN + 4), row * (SHOWN + 4)))
    sheet.save(out, quality=88)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
