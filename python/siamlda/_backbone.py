"""A pretrained network, for images that have no labels yet."""

from __future__ import annotations

import json

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _inputs, _native
from ._compute import Compute, Device, Listener, Precision, open_device, thread_count
from ._inputs import Data, PathLike
from ._results import Clusters, Scores
from ._search import Index, cluster


class Backbone:
    """Describes, clusters and indexes images without training. Its descriptors have a length of 1.

    Args:
        name: ``"mobilenetv4-small"``, ``"resnet18"``, ``"dinov2-small"``, a folder of weights or an ONNX file.
        images: Typical images. They decide the range of values and whether to pad, as training images do.
        img_size: The size that images are resized to.

    The other parameters are those of :class:`SiameseLDA`.
    """

    def __init__(
        self,
        name: PathLike,
        images: Data,
        *,
        img_size: int | tuple[int, int] | str | None = None,
        precision: Precision = "auto",
        device: Device = "cpu",
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self._compute = Compute(thread_count(n_jobs), precision, Listener(verbose), open_device(device, precision))
        size = None if img_size is None else _inputs.as_flag(img_size)
        self._embedder = _native.Embedder.from_backbone(name, size, self._samples(images), self._compute)

    def transform(self, X: Data) -> NDArray[np.float32]:
        """The descriptor of each image."""
        return self._embedder.embed(self._samples(X), self._compute)

    def cluster(self, X: Data, n_clusters: int | None = None) -> Clusters:
        """Groups of similar images. By default their number is chosen."""
        return cluster(self._embedder, self._samples(X), n_clusters, self._compute)

    def index(self, X: Data, y: ArrayLike | None = None) -> Index:
        """An index of these images, to search. It keeps its own copy of the backbone."""
        return Index(_native.Index.empty(self._embedder), self._compute).add(X, y)

    def evaluate(self, X: Data, y: ArrayLike | None = None, *, groups: ArrayLike | None = None) -> Scores:
        """The scores of retrieval, as ``siamlda eval`` gives them. No image retrieves its own group."""
        data = _inputs.with_groups(_inputs.labelled(X, y, self._compute)[0], groups).preferring(["test"])
        return Scores(json.loads(self._embedder.evaluate(data, True, self._compute)))

    def _samples(self, X: Data) -> _native.Dataset:
        return _inputs.dataset(X, self._compute)
