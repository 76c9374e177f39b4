"""A path, and how to read it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Source:
    """A path or a name with the command line's flags for reading data. It goes wherever a path of data does.

    Args:
        path: A folder, a table, a file of arrays, or the name of a data set.
        group: The images that a split keeps together: ``"folder"``, a regular expression for paths, or ``"none"``.
        exclude: Glob patterns of files and folders to leave out.
        path_column: The column of a table that names each image.
        label_column: The column of a table that has the labels.
        path_pattern: Makes a path of each name in a table, such as ``"train/{}.jpg"``.
        no_guess: Take a folder as it is: look for no masks, table of labels or unusual names of splits.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    group: str = "auto"
    exclude: str | Sequence[str] = ()
    path_column: str | None = None
    label_column: str | None = None
    path_pattern: str | None = None
    no_guess: bool = False

    def __post_init__(self) -> None:
        patterns = (self.exclude,) if isinstance(self.exclude, str) else tuple(self.exclude)
        object.__setattr__(self, "exclude", patterns)

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def as_source(path: str | os.PathLike[str]) -> Source:
    return path if isinstance(path, Source) else Source(path)
