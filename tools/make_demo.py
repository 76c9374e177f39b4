"""Cut the embedded `demo` data set from Fashion-MNIST.

    apt-get install dataset-fashion-mnist
    python3 tools/make_demo.py

The sample is the first images of each class, in the publisher's order and format.
"""

import argparse
import gzip
import struct
from collections import Counter
from pathlib import Path

SIDE = 28
IMAGES_A_CLASS = {"train": 500, "t10k": 100}
IMAGES_HEADER = struct.Struct(">4I")
LABELS_HEADER = struct.Struct(">2I")
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
DEMO_FOLDER = Path(__file__).resolve().parent.parent / "crates/siamlda/assets/demo"


def first_of_each_class(labels: bytes, count: int) -> list[int]:
    """Return the rows of the first `count` images of every class."""
    seen: Counter[int] = Counter()
    rows = []
    for row, label in enumerate(labels):
        seen[label] += 1
        if seen[label] <= count:
            rows.append(row)
    return rows


def cut(source: Path, out: Path, split: str, count: int) -> None:
    """Write one split's images and labels as gzipped IDX."""
    images_name = f"{split}-images-idx3-ubyte.gz"
    labels_name = f"{split}-labels-idx1-ubyte.gz"
    images = gzip.decompress((source / images_name).read_bytes())[IMAGES_HEADER.size :]
    labels = gzip.decompress((source / labels_name).read_bytes())[LABELS_HEADER.size :]
    rows = first_of_each_class(labels, count)
    pixels = b"".join(images[row * SIDE**2 : (row + 1) * SIDE**2] for row in rows)
    kept_labels = bytes(labels[row] for row in rows)
    for name, content in [
        (images_name, IMAGES_HEADER.pack(0x803, len(rows), SIDE, SIDE) + pixels),
        (labels_name, LABELS_HEADER.pack(0x801, len(rows)) + kept_labels),
    ]:
        # Without a time stamp, every run writes the same bytes.
        (out / name).write_bytes(gzip.compress(content, mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description="Cut `demo` from Fashion-MNIST.")
    parser.add_argument("--source", type=Path, default=DEBIAN_FOLDER)
    parser.add_argument("--out", type=Path, default=DEMO_FOLDER)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for split, count in IMAGES_A_CLASS.items():
        cut(arguments.source, arguments.out, split, count)


if __name__ == "__main__":
    main()
