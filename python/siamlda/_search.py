"""Finding the most similar images, and groups of them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from . import _inputs, _labels, _native
from ._compute import Compute
from ._inputs import Data, PathLike
from ._results import Clusters, Matches


class Index:
    """Descriptors to search exactly, with the model that made them. Get one from an ``index`` method or ``load``."""

    def __init__(self, index: _native.Index, compute: Compute, label_type: str = "U") -> None:
        self._index, self._compute, self._label_type = index, compute, label_type

    def __len__(self) -> int:
        return len(self._index)

    def add(self, X: Data, y: ArrayLike | None = None) -> Index:
        """Adds a row for each sample, after the present ones. A path brings its own labels, if it has any.

        A folder's files that are in the index keep their rows, and are described again if they have changed.
        """
        if y is None and _inputs.is_folder(X):
            self._index.update(_inputs.dataset(X, self._compute), self._compute)
        elif y is None:
            self._index.add(_inputs.dataset(X, self._compute), self._compute)
        else:
            data, label_type = _inputs.labelled(X, y, self._compute)
            self._index.add(data, self._compute)
            self._label_type = label_type.str
        return self

    def search(
        self, X: Data, k: int = 5, *, distinct: bool = False, report: PathLike | None = None, force: bool = False
    ) -> Matches:
        """The ``k`` nearest rows for each sample, or all if there are fewer. Ties go to the earlier row.

        With ``distinct``, they are the nearest row of each of the ``k`` nearest classes. ``report`` names a page
        to write, with each sample beside its candidates, and ``force`` lets it replace a file.
        """
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        queries = _inputs.dataset(X, self._compute)
        found = self._index.search(queries, k, distinct, None if report is None else (report, force), self._compute)
        rows, distances, paths, names = zip(*found, strict=True)
        known = _labels.typed([name for name in names if name is not None], np.dtype(self._label_type))
        labels = known
        if len(known) < len(names):
            labels = np.full(len(names), None)
            labels[[name is not None for name in names]] = known
        shape = len(queries), -1
        return Matches(
            np.array(rows, np.int64).reshape(shape),
            np.array(distances, np.float32).reshape(shape),
            np.array(paths).reshape(shape),
            labels.reshape(shape),
        )

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes the file that ``siamlda search`` reads."""
        self._index.label_type = _labels.type_name(np.dtype(self._label_type))
        _native.write_file(path, self._index.to_bytes(), force)

    @classmethod
    def load(cls, path: PathLike) -> Index:
        """Reads a file from :meth:`save` or ``siamlda index``."""
        index = _native.Index.load(path)
        return cls(index, Compute(), index.label_type or "U")


def cluster(embedder: _native.Embedder, data: _native.Dataset, count: int | None, compute: Compute) -> Clusters:
    if count is not None and count < 1:
        raise ValueError(f"n_clusters must be at least 1, not {count}")
    labels, distances = embedder.cluster(data, count, compute)
    return Clusters(np.array(labels, np.int64), np.array(distances, np.float32), np.array(data.names()))
