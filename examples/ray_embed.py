"""Embeds a folder of images on a Ray cluster: python ray_embed.py MODEL FOLDER OUT

Every node needs the siamlda package, and must see FOLDER and OUT at the same paths. OUT becomes a folder of Parquet
files with the columns `path` and `descriptor`.
"""

import argparse
from pathlib import Path
from typing import Any

import ray

from siamlda import SiameseLDA

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp"}


class Embedder:
    def __init__(self, model: SiameseLDA) -> None:
        # Ray gives each actor one core.
        self.model = model.set_params(n_jobs=1)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        # Passing paths leaves decoding to siamlda, so the pixels are those that training saw.
        return {"path": batch["path"], "descriptor": self.model.transform(batch["path"]).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "folder", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    options = parser.parse_args()
    paths = [{"path": str(path)} for path in sorted(options.folder.rglob("*")) if path.suffix.lower() in SUFFIXES]
    model = SiameseLDA.load(options.model)
    embedded = ray.data.from_items(paths).map_batches(
        Embedder, fn_constructor_args=(model,), batch_size=256, num_cpus=1
    )
    embedded.write_parquet(str(options.out), mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
