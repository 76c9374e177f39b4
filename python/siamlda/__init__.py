"""Siamese LDA metric learning: tiny image descriptors that classify, search, compare and spot unknowns."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from . import errors
from ._native import __version__

__all__ = [
    "Audited",
    "Backbone",
    "Clusters",
    "CrossValidated",
    "HeatMaps",
    "Index",
    "Matches",
    "OutlierDetector",
    "Scores",
    "SiameseLDA",
    "Source",
    "Verdicts",
    "__version__",
    "errors",
]

if TYPE_CHECKING:
    from ._backbone import Backbone
    from ._estimator import SiameseLDA
    from ._outliers import OutlierDetector
    from ._results import Audited, Clusters, CrossValidated, HeatMaps, Matches, Scores, Verdicts
    from ._search import Index
    from ._source import Source
else:
    # Imported on first use, so that the command starts without loading NumPy and scikit-learn.
    _HOMES = {
        "Audited": "._results",
        "Backbone": "._backbone",
        "Clusters": "._results",
        "CrossValidated": "._results",
        "HeatMaps": "._results",
        "Index": "._search",
        "Matches": "._results",
        "OutlierDetector": "._outliers",
        "Scores": "._results",
        "SiameseLDA": "._estimator",
        "Source": "._source",
        "Verdicts": "._results",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'siamlda' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
