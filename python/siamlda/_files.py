"""Checking an output before the work that fills it."""

from __future__ import annotations

import os

from ._inputs import PathLike


def check_free(path: PathLike, force: bool) -> None:
    if not force and os.path.lexists(path):
        raise FileExistsError(f"{os.fspath(path)}: already exists; replace it with force=True")
