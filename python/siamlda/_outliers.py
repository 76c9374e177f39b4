"""A model of good parts alone, by scikit-learn's conventions for outlier detectors."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _inputs
from ._compute import Precision
from ._estimator import SiameseLDA
from ._inputs import Data, PathLike
from ._sklearn import Detector, NotFittedError


class OutlierDetector(Detector):
    """Learns what good parts look like from four images or more, and finds the images that are unlike them.

    ``X`` is images in any form that :class:`SiameseLDA` takes, and the other parameters are its too.

    Args:
        false_reject_rate: The share of new good images that is taken for outliers. The default is 0.05, or the lowest
            that the training images can promise.

    Attributes:
        model_: The :class:`SiameseLDA`, which also explains, reports, enrolls, exports and saves.
        offset_: The :meth:`score_samples` below which an image is an outlier.
    """

    def __init__(
        self,
        *,
        false_reject_rate: float | None = None,
        backbone: PathLike | None = None,
        img_size: int | tuple[int, int] | str | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        precision: Precision = "auto",
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.false_reject_rate = false_reject_rate
        self.backbone = backbone
        self.img_size = img_size
        self.random_state = random_state
        self.precision = precision
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: object = None, *, groups: ArrayLike | None = None) -> OutlierDetector:
        """Takes every image of ``X`` for good, and ignores ``y``. Shots of one part share one of ``groups``."""
        parameters = self.get_params()
        rate = parameters.pop("false_reject_rate")
        model = SiameseLDA(good="good", **parameters)
        compute = model._compute()
        data = _inputs.dataset(X, compute)
        data = data.with_labels(["good"] * len(data.names()))
        model._train(_inputs.with_groups(data, groups), np.dtype(str), None, False, compute)
        self.model_ = model if rate is None else model._adopt(model._model.with_false_reject_rate(rate), np.dtype(str))
        return self

    @property
    def offset_(self) -> float:
        return -float(self._fitted().info_["unknown_threshold"])

    def score_samples(self, X: Data) -> NDArray[np.float64]:
        """The opposite of each image's distance from the good parts. A usual good part has −1."""
        return -self._fitted().unknown_score(X).astype(np.float64)

    def decision_function(self, X: Data) -> NDArray[np.float64]:
        """Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Data) -> NDArray[np.int64]:
        """1 for each image that passes, and −1 for an outlier."""
        return np.where(self._fitted().passed(X), 1, -1)

    def fit_predict(self, X: Data, y: object = None, *, groups: ArrayLike | None = None) -> NDArray[np.int64]:
        """The model has learnt these images, so only those that training left out as too odd are outliers."""
        return self.fit(X, groups=groups).predict(X)

    def _fitted(self) -> SiameseLDA:
        if not hasattr(self, "model_"):
            raise NotFittedError("this OutlierDetector is not fitted yet; call fit")
        return self.model_
