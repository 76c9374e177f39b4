"""Lays out the BRACOL coffee leaves for the tutorial, as coffee/{train,test}/CLASS/ and new/.

git clone --depth 1 https://github.com/esgario/lara2018
python3 path/to/siamlda/examples/coffee_leaves.py lara2018
"""

import argparse
import csv
import random
import shutil
from pathlib import Path

# In the order of their codes in the column `predominant_stress`.
CLASSES = ("healthy", "miner", "rust", "phoma", "cercospora")


def copy_into(folder: Path, photographs: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for photograph in photographs:
        shutil.copy(photograph, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=Path, help="a clone of esgario/lara2018")
    source = parser.parse_args().clone / "classification" / "dataset"
    labels = source / "dataset.csv"
    if not labels.is_file():
        parser.error(f"{labels} is missing; give the folder that `git clone` made")
    for folder in ("coffee", "new"):
        if Path(folder).exists():
            parser.error(f"{folder} already exists; move it away, or work in another folder")

    with labels.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for code, name in enumerate(CLASSES):
        leaves = [source / "leaf" / f"{row['id']}.jpg" for row in rows if int(row["predominant_stress"]) == code]
        random.Random(0).shuffle(leaves)
        train_end = len(leaves) * 2 // 5
        test_end = len(leaves) * 4 // 5
        copy_into(Path("coffee", "train", name), leaves[:train_end])
        copy_into(Path("coffee", "test", name), leaves[train_end:test_end])
        copy_into(Path("new"), leaves[test_end:])


if __name__ == "__main__":
    main()
