"""What the estimator and an index return, where that is more than one array."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _notebook


class Scores(dict[str, Any]):
    """The scores of a labelled set: a dictionary, which a notebook shows as tables and pictures."""

    def _repr_html_(self) -> str:
        return _notebook.scores(self)


@dataclass(frozen=True, eq=False)
class Matches:
    """The nearest rows of an index. Each array is queries × k, nearest first."""

    indices: NDArray[np.int64]
    """The rows, counted in the order in which they were added."""
    distances: NDArray[np.float32]
    """Euclidean, in within-class standard deviations."""
    paths: NDArray[np.str_]
    """The path of each row's image, or a name such as ``images#3``."""
    labels: NDArray[Any]
    """The label of each row, or ``None`` where it had none."""


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Whether the two samples of each pair are of one class."""

    distance: NDArray[np.float32]
    """Euclidean, in within-class standard deviations."""
    probability: NDArray[np.float32] | None
    """At even odds. ``None`` if too few images calibrated the model."""
    same: NDArray[np.bool_] | None
    """At the model's false-accept rate. ``None`` if too few images calibrated the model."""


@dataclass(frozen=True, eq=False)
class CrossValidated:
    """The scores of a cross-validation, and what each sample got from the model that did not see it."""

    metrics: Scores
    """The ``metrics.json`` of ``siamlda cv``: the pooled scores, and those of each fold under ``"folds"``."""
    paths: NDArray[np.str_]
    """The path of each sample's image, or a name such as ``images#3``."""
    predicted: NDArray[Any]
    """Its most probable label."""
    probability: NDArray[np.float64]
    """The probability of that label."""
    fold: NDArray[np.int64]
    """The fold that held it out, counted from 1."""

    def _repr_html_(self) -> str:
        return _notebook.scores(self.metrics)


@dataclass(frozen=True, eq=False)
class Audited:
    """Every sample, from the one whose label is likeliest to be wrong."""

    indices: NDArray[np.int64]
    """Its place in ``X``."""
    paths: NDArray[np.str_]
    """The path of its image, or a name such as ``images#3``."""
    labels: NDArray[Any]
    """Its label, as given."""
    suggested: NDArray[Any]
    """The likeliest other label."""
    scores: NDArray[np.float64]
    """The estimated chance that its label is wrong."""
    likely_wrong: int
    """How many of the first samples are more likely wrong than right."""
    conflicting_copies: list[list[str]]
    """The paths in each set of copies or near-duplicates that has more than one label."""
    outliers: list[str]
    """The paths of the samples that lie far from every class."""
    metrics: Scores
    """The out-of-fold scores, against the labels as given."""

    def _repr_html_(self) -> str:
        rows = zip(self.paths, self.labels, self.suggested, self.scores, strict=True)
        return _notebook.suspects(rows, self.likely_wrong, len(self.paths))


@dataclass(frozen=True, eq=False)
class Clusters:
    """Samples in groups of similar ones."""

    labels: NDArray[np.int64]
    """The cluster of each sample. They are numbered from 0, largest first."""
    distances: NDArray[np.float32]
    """From the centre of its cluster, from 0 to 2."""
    paths: NDArray[np.str_]
    """The path of its image, or a name such as ``images#3``."""


class HeatMaps(list[NDArray[np.float32]]):
    """A list with an array for each image. A notebook shows the first few, laid over their images.

    Attributes:
        labels: The class that each map is the evidence for, or ``None`` for "unknown".
        paths: The path of each image, or a name such as ``images#3``.
    """

    def __init__(
        self, maps: Iterable[NDArray[np.float32]], labels: list[Any], paths: list[str], overlays: list[bytes]
    ) -> None:
        super().__init__(maps)
        self.labels = labels
        self.paths = paths
        self._overlays = overlays

    def _repr_html_(self) -> str:
        return _notebook.overlays(self._overlays, self.labels, self.paths)
