"""From what a caller holds to a native data set: a path, paths, PIL images, image arrays or a feature matrix."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _labels, _native
from ._compute import Compute
from ._source import Source, as_source

if TYPE_CHECKING:
    from PIL.Image import Image

PathLike: TypeAlias = str | os.PathLike[str]
# A path, or an image, or an array or sequence of paths, images or feature vectors.
Data: TypeAlias = Any


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_folder(value: Data) -> bool:
    return is_path(value) and os.path.isdir(value)


def dataset(X: Data, compute: Compute, features: int | None = None) -> _native.Dataset:
    """The samples of ``X``, in order. A matrix must have ``features`` columns, if that is given."""
    if is_path(X):
        return _native.Dataset.open_input(as_source(X), compute)
    if hasattr(X, "toarray"):
        raise TypeError("sparse input is not supported; convert it with X.toarray()")
    if _is_pil(X):
        X = [X]
    if not isinstance(X, list | tuple):
        X = np.asarray(X) if hasattr(X, "__array__") or not hasattr(X, "__iter__") else list(X)
    if isinstance(X, np.ndarray) and X.ndim == 0:
        raise TypeError(f"X must be a path, or an array or sequence of samples, not {X.item()!r}")
    if len(X) == 0:
        raise ValueError("X holds no samples")
    if any(isinstance(item, Source) for item in X[:1]):
        raise TypeError("a Source says how to read one folder or table; give it alone, not in a list")
    if all(map(is_path, X)):
        return _native.Dataset.from_paths([os.fspath(path) for path in X])
    if is_path(X[0]) or _is_pil(X[0]) or np.ndim(X[0]) >= 2:
        return _native.Dataset.from_images([_image(index, item) for index, item in enumerate(X)])
    return _native.Dataset.from_vectors(_matrix(np.asarray(X), features))


def labelled(
    X: Data, y: ArrayLike | None, compute: Compute, features: int | None = None
) -> tuple[_native.Dataset, np.dtype[Any]]:
    """The samples with their labels, and the labels' type. Only a path can bring labels of its own."""
    if y is None:
        if not is_path(X):
            raise ValueError("this requires y to be passed, but the target y is None; only a path has its own labels")
        return _native.Dataset.open(as_source(X), compute), np.dtype(str)
    data = dataset(X, compute, features)
    labels = _labels.checked(y)
    return data.with_labels(_labels.names(labels)), labels.dtype


def partly_labelled(X: Data, y: ArrayLike | None, compute: Compute, features: int | None) -> _native.Dataset:
    """The samples, with the labels that ``y`` or a path gives, if any."""
    if y is not None:
        return labelled(X, y, compute, features)[0]
    if is_path(X):
        return _native.Dataset.open_partly_labelled(as_source(X), compute)
    return dataset(X, compute, features)


def as_flag(value: object) -> str:
    """A value as the command line would give it."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(as_flag, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def with_groups(data: _native.Dataset, groups: ArrayLike | None) -> _native.Dataset:
    return data if groups is None else data.with_groups([str(group) for group in np.asarray(groups).ravel()])


def path_or_pair(data: Data | None, compute: Compute) -> _native.Dataset | None:
    """Labelled data in one argument: a path, or ``(X, y)``."""
    if data is None:
        return None
    if is_path(data):
        return labelled(data, None, compute)[0]
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(f"give a path or a pair (X, y), not this {type(data).__name__}")
    return labelled(data[0], data[1], compute)[0]


def _matrix(values: NDArray[Any], features: int | None) -> NDArray[np.float32]:
    # The messages hold the phrases that scikit-learn looks for.
    if values.ndim != 2:
        raise ValueError(f"X has the shape {values.shape}, not one row a sample. Reshape your data, as in X[None, :]")
    if values.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required.")
    if features is not None and values.shape[1] != features:
        raise ValueError(f"X has {values.shape[1]} features, but SiameseLDA is expecting {features} features as input")
    return _floats(values)


def _floats(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported; give the real and imaginary parts separately")
    # What overflows becomes infinite, and the library then says where it is.
    with np.errstate(over="ignore"):
        return np.require(values, np.float32, ["C", "A"])


def _image(index: int, item: Any) -> _native.Image:
    if is_path(item):
        return _native.Image.open(item)
    try:
        return _native.Image(_pil_pixels(item) if _is_pil(item) else _array_pixels(np.asarray(item)))
    except ValueError as error:
        raise ValueError(f"images#{index}: {error}") from None


def _array_pixels(values: NDArray[Any]) -> NDArray[Any]:
    """Height × width × channels, by the rules for a ``.npy`` file."""
    if values.ndim not in (2, 3):
        raise ValueError(f"has the shape {values.shape}, but an image is H×W, H×W×C or C×H×W")
    values = np.atleast_3d(values)
    first, middle, last = values.shape
    if last > 4 and (first <= 4 or (first != middle and (middle == last or first < last))):
        values = values.transpose(1, 2, 0)
    if values.dtype.kind == "b":
        return values.astype(np.uint8) * np.uint8(255)
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
    return _floats(values)


def _is_pil(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def _pil_pixels(image: Image) -> NDArray[Any]:
    """What the library's decoder gives for the image's file: upright, at full depth, and laid over white."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        # Pillow widens some 16-bit files to 32 bits.
        was_16_bit = image.mode == "I" and values.min() >= 0 and values.max() <= 0xFFFF
        return _array_pixels(values.astype(np.uint16) if was_16_bit else values)
    opaque = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not (image.mode[-1] in "Aa" or "transparency" in image.info or image.mode == "P"):
        return np.atleast_3d(np.asarray(image.convert(opaque)))
    values = np.asarray(image.convert(opaque + "A"), np.float32)
    alpha = values[..., -1:] / 255
    return np.asarray(values[..., :-1] * alpha + 255 * (1 - alpha) + 0.5, np.uint8)
