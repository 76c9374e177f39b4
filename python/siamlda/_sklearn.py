"""scikit-learn's base classes where it is installed, and the little that is needed of them where it is not."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

__all__ = ["DataConversionWarning", "Detector", "Estimator", "NotFittedError"]

_Self = TypeVar("_Self", bound="Estimator")


class NotFittedError(ValueError, AttributeError):
    """A model was used before ``fit``."""


class DataConversionWarning(UserWarning):
    """The data had to be reshaped."""


class Estimator:
    """Parameters by scikit-learn's convention: each argument of ``__init__`` is stored under its name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}

    def set_params(self: _Self, **params: Any) -> _Self:
        if unknown := sorted(params.keys() - self.get_params().keys()):
            raise ValueError(f"invalid parameter {unknown[0]!r}; use one of {', '.join(self.get_params())}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults[name].default)
        return f"{type(self).__name__}({', '.join(changed)})"


class Detector(Estimator):
    """The same for an outlier detector."""


if not TYPE_CHECKING:
    try:
        from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, TransformerMixin
        from sklearn.exceptions import DataConversionWarning, NotFittedError
    except ImportError:
        pass
    else:

        class Estimator(ClassifierMixin, TransformerMixin, BaseEstimator):
            def __sklearn_tags__(self):
                tags = super().__sklearn_tags__()
                tags.input_tags.three_d_array = True
                tags.transformer_tags.preserves_dtype = ["float32"]
                return tags

        class Detector(OutlierMixin, BaseEstimator):
            def __sklearn_tags__(self):
                tags = super().__sklearn_tags__()
                tags.input_tags.two_d_array = False
                tags.input_tags.three_d_array = True
                return tags
