"""A model file as a PyTorch module."""

from __future__ import annotations

import json
import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from .. import _files, _inputs, _native
from .._compute import Compute
from .._inputs import Data, PathLike
from ._layers import Layers, fill, flatten
from ._plan import BranchLayout

__all__ = ["Network"]


class _Branch(nn.Module):
    """One path from an input to its share of the descriptor."""

    centre: Tensor
    scale: Tensor

    def __init__(self, description: BranchLayout) -> None:
        super().__init__()
        height, width, channels = description["layout"]["nodes"][0]["shape"]
        self.stored_shape = (height, width, channels)
        self.mirror_view: bool = description["mirror_view"]
        for name, values in [("centre", description["centre"]), ("scale", description["scale"])]:
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.layers = Layers(description["layout"])

    def describe(self, inputs: Tensor) -> Tensor:
        """From N×C×H×W inputs."""
        images = (inputs - self.centre) * self.scale
        descriptors: Tensor = self.layers(images)
        if self.mirror_view and not self.training:
            descriptors = (descriptors + self.layers(images.flip(3))) / 2
        return descriptors


class Network(_Branch):
    """Gives a model's descriptors, and can be trained further and saved.

    It takes N×C×H×W floats of the model's size on the scale where white is 1, as ``ToTensor`` makes them, or N×D
    feature vectors. A backbone stays in the library: the module is its head, and takes its features. In every case
    :meth:`prepare` makes the input. For a model of several branches that is one vector an image, with each branch's
    input in turn; ``layers`` are then the first branch's, and ``more_branches`` has the others.

    Args:
        path: A model file or a run folder. The module starts in evaluation mode.
    """

    def __init__(self, path: PathLike) -> None:
        model = _native.Model.load(path)
        text, weights = model.network()
        descriptions: list[BranchLayout] = json.loads(text)
        super().__init__(descriptions[0])
        self._model = model
        others = [_Branch(description) for description in descriptions[1:]]
        self.more_branches = nn.ModuleList(others)
        self._lengths = [math.prod(branch.stored_shape) for branch in self._branches()]
        height, width, channels = self.stored_shape
        is_flat = descriptions[0]["vectors"] or bool(others)
        self.input_shape: tuple[int, ...] = (sum(self._lengths),) if is_flat else (channels, height, width)
        fill(self._tensors(), weights)
        self.eval()

    def _branches(self) -> list[_Branch]:
        return [module for module in self.modules() if isinstance(module, _Branch)]

    def _tensors(self) -> list[Tensor]:
        return [tensor for branch in self._branches() for tensor in branch.layers.tensors()]

    def forward(self, inputs: Tensor) -> Tensor:
        """The descriptors. A model that also sees the mirror image does so in evaluation mode only."""
        if not inputs.is_floating_point() or inputs.shape[1:] != self.input_shape:
            wanted = "×".join(map(str, self.input_shape))
            given = f"{inputs.dtype} {tuple(inputs.shape)}"
            raise ValueError(f"the network takes N×{wanted} floats, not {given}; make them with prepare()")
        if inputs.ndim == 4:
            return self.describe(inputs)
        shares = [
            branch.describe(part.reshape(-1, *branch.stored_shape).permute(0, 3, 1, 2))
            for branch, part in zip(self._branches(), inputs.split(self._lengths, dim=1), strict=True)  # type: ignore[no-untyped-call]
        ]
        return torch.stack(shares).sum(0)

    def prepare(self, X: Data) -> Tensor:
        """The input for anything that ``SiameseLDA.transform`` takes, resized by the model's rule, on the CPU."""
        compute = Compute()
        images = torch.from_numpy(self._model.inputs(_inputs.dataset(X, compute), compute)).permute(0, 3, 1, 2)
        return images.reshape(-1, *self.input_shape)

    def save(
        self,
        path: PathLike,
        X: Data | None = None,
        y: ArrayLike | None = None,
        *,
        validation: Data | None = None,
        force: bool = False,
    ) -> None:
        """Writes a model file.

        New weights need new batch-norm statistics, LDA and calibration, which the library fits on the CPU. The file's
        descriptors are therefore an affine map of this module's, unless it has several branches, which are fitted one
        by one and joined anew. The module itself is left as it is.

        Args:
            path: The file to write.
            X: The training data, whose classes become the model's. It is needed once the weights have changed.
            y: Its labels, unless ``X`` is a path that has them.
            validation: A path or ``(X, y)`` of images that training did not see, to calibrate on.
            force: Replace a file that exists.
        """
        _files.check_free(path, force)
        model = self._model
        weights = flatten(self._tensors())
        compute = Compute()
        if X is not None:
            data = _inputs.labelled(X, y, compute)[0]
            model = model.refit(weights, data, _inputs.path_or_pair(validation, compute), compute)
        elif validation is not None or not np.array_equal(weights, model.network()[1]):
            raise ValueError("the classes must be fitted again; give the training data, as in save(path, X, y)")
        _native.write_file(path, model.to_bytes())
