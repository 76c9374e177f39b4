"""Labels of any type, and the class names that stand for them in a model."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._sklearn import DataConversionWarning


def checked(y: ArrayLike) -> NDArray[Any]:
    """One label a sample. The messages hold the phrases that scikit-learn looks for."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected; pass y.ravel()"
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        labels = labels.ravel()
    if labels.ndim != 1:
        raise ValueError(f"y should be a 1d array with one label a sample, but has the shape {labels.shape}")
    if labels.dtype.kind in "OT":
        values = labels.tolist()
        labels = np.array(values)
        if labels.dtype == object or labels.ndim != 1 or len({isinstance(value, str) for value in values}) > 1:
            raise ValueError("Unknown label type: y has missing values or mixed types; give all text or all integers")
    if labels.dtype.kind in "fc" and not (np.isfinite(labels) & (labels == labels.real.round())).all():
        raise ValueError("Unknown label type: y is continuous, NaN or infinite; give the class of each sample")
    return labels


def names(labels: NDArray[Any]) -> list[str]:
    """As in data files, the label 3.0 is the class ``3``."""
    if labels.dtype.kind == "f":
        return [str(int(label)) for label in labels]
    texts: list[str] = labels.astype(str).tolist()
    return texts


def typed(class_names: Sequence[str], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The labels of type ``dtype`` that have these names, or the names themselves if there are none such."""
    texts = np.array(class_names, dtype=str)
    try:
        labels = texts == "True" if dtype.kind == "b" else texts.astype(dtype.kind if dtype.kind in "SU" else dtype)
        return labels if names(labels) == list(class_names) else texts
    except (ValueError, OverflowError):
        return texts


def type_name(dtype: np.dtype[Any]) -> str | None:
    """What a file records of the labels' type. Text needs no record."""
    return None if dtype.kind == "U" else dtype.str
