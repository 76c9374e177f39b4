"""The KL loss of Siamese LDA, for PyTorch."""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor, nn

from . import _precision
from ._group import global_batch

__all__ = ["KLLoss"]

_VARIANCE_FLOOR = 1e-6
_DIVERGENCE_FLOOR = 1e-4


class KLLoss(nn.Module):
    """Minus the logarithm of the power mean of the KL divergences between all pairs of classes in a batch.

    Each class is a Gaussian with its own mean and the batch's pooled covariance. A batch needs at least two classes
    and more rows than classes, so draw it with a sampler such as pytorch-metric-learning's ``MPerClassSampler``.
    Do not normalise the embeddings: the loss ignores their scale and origin.

    The arithmetic is float64, also under autocast, or float32 on a device without float64.

    Args:
        power: The exponent of the mean. -1, the harmonic mean, attends to the closest classes; 0 is the geometric
            mean; 1 is the classical LDA criterion.
        shrinkage: How far the covariance moves towards a multiple of the identity, from 0 to 1. ``None`` takes
            d / (rows - classes), held within [0.01, 0.5].
        cap: The divergence beyond which a pair of classes gives no gradient. ``None`` sets no limit.
        distributed: Take the class statistics over the batches of all processes, which may differ in size. Every
            process gets the same loss, and the gradients that ``DistributedDataParallel`` averages equal those of one
            process on the joined batch. Without a process group this changes nothing.
    """

    def __init__(
        self,
        power: float = -1.0,
        shrinkage: float | None = None,
        cap: float | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__()
        if not math.isfinite(power):
            raise ValueError(f"power must be a finite number, not {power}")
        if shrinkage is not None and not 0 <= shrinkage <= 1:
            raise ValueError(f"shrinkage must be from 0 to 1, not {shrinkage}")
        if cap is not None and not cap > 0:
            raise ValueError(f"cap must be positive, not {cap}")
        self.power = power
        self.shrinkage = shrinkage
        self.cap = cap
        self.distributed = distributed

    def forward(
        self,
        embeddings: Tensor,
        labels: Tensor | None = None,
        indices_tuple: tuple[Tensor, ...] | None = None,
        ref_emb: Tensor | None = None,
        ref_labels: Tensor | None = None,
    ) -> Tensor:
        """Computes the loss, with the arguments of a pytorch-metric-learning loss.

        Args:
            embeddings: A matrix with one row an image.
            labels: One class label a row, on any device.
            indices_tuple: A miner's choice, which is ignored. Class statistics need every row, and a negative
                ``power`` already gives the hard pairs the most weight.
            ref_emb: Further rows, such as a second view, which join the batch.
            ref_labels: Their labels.

        Returns:
            A scalar: float64 for float64 embeddings, and otherwise float32.

        Raises:
            ValueError: If the shapes disagree, a value is not finite, or there are too few classes or rows.
        """
        with _precision.autocast(embeddings.device, bf16=False):
            dtype = _working_dtype(embeddings.device)
            rows, labels = embeddings.to(dtype), _checked_labels(embeddings, labels, "embeddings", "labels")
            # pytorch-metric-learning passes the batch as its own reference to say that there is none.
            if ref_emb is not None and ref_emb is not embeddings:
                ref_labels = _checked_labels(ref_emb, ref_labels, "ref_emb", "ref_labels")
                if ref_emb.shape[1] != rows.shape[1]:
                    raise ValueError(f"ref_emb has {ref_emb.shape[1]} columns, but embeddings has {rows.shape[1]}")
                rows, labels = torch.cat([rows, ref_emb.to(rows)]), torch.cat([labels, ref_labels.to(labels.device)])
            if self.distributed:
                rows, labels = global_batch(rows, labels)
            loss = -_log_power_mean(self._divergences(rows, labels), self.power)
        return loss.to(torch.promote_types(embeddings.dtype, torch.float32))

    def extra_repr(self) -> str:
        return f"power={self.power}, shrinkage={self.shrinkage}, cap={self.cap}, distributed={self.distributed}"

    def _divergences(self, rows: Tensor, labels: Tensor) -> Tensor:
        """The floored and capped divergence of each pair of classes."""
        _, classes, sizes = torch.unique(labels, return_inverse=True, return_counts=True)
        (row_count, dim), class_count = rows.shape, len(sizes)
        if class_count < 2:
            raise ValueError(f"a batch needs at least two classes, but has {class_count}; use a class-balanced sampler")
        if row_count == class_count:
            raise ValueError("a batch needs two rows of some class, but has one of each; use a class-balanced sampler")
        if not torch.isfinite(rows).all():
            raise ValueError("the embeddings are not finite; lower the learning rate")
        freedom = row_count - class_count

        rows = _standardised(rows)
        means = rows.new_zeros(class_count, dim).index_add(0, classes, rows) / sizes[:, None]
        residuals = rows - means[classes]
        within = residuals.T @ residuals / row_count

        shrinkage = min(max(dim / freedom, 0.01), 0.5) if self.shrinkage is None else self.shrinkage
        variance = rows.square().mean()
        # Identical rows have no scale. Any ridge then gives zero divergences and a zero gradient.
        ridge = shrinkage * within.diagonal().mean() + torch.where(variance > 0, _VARIANCE_FLOOR * variance, 1.0)
        covariance = (1 - shrinkage) * within + ridge * torch.eye(dim, dtype=rows.dtype, device=rows.device)

        whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), means.T, upper=False).T
        # Differences rather than a Gram matrix, which would lose the close pairs that matter most to cancellation.
        first, second = torch.triu_indices(class_count, class_count, offset=1, device=rows.device)
        divergences: Tensor = (whitened[first] - whitened[second]).square().sum(dim=1) / 2 + _DIVERGENCE_FLOOR
        return divergences if self.cap is None else divergences.clamp(max=self.cap + 2 * dim * class_count / freedom)


def _checked_labels(rows: Tensor, labels: Tensor | None, rows_name: str, labels_name: str) -> Tensor:
    """The labels, on the device of their rows."""
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise ValueError(f"{rows_name} must be a matrix with one row an image, but has the shape {tuple(rows.shape)}")
    if labels is None:
        raise ValueError(f"{labels_name} are needed, because the loss compares classes rather than pairs of rows")
    labels = torch.as_tensor(labels, device=rows.device)
    if labels.shape != rows.shape[:1]:
        raise ValueError(f"{labels_name} must have the shape ({len(rows)},), not {tuple(labels.shape)}")
    return labels


def _standardised(rows: Tensor) -> Tensor:
    """Centres and scales the rows, which changes neither loss nor gradient but keeps their squares in range."""
    # Subtracting a row makes identical rows exactly zero, where a mean would leave rounding errors to be whitened.
    rows = rows - rows[0].detach()
    extent = rows.detach().abs().max()
    rows = rows / torch.where(extent > 0, extent, 1.0)
    return rows - rows.mean(dim=0)


def _log_power_mean(values: Tensor, power: float) -> Tensor:
    logarithms = values.log()
    if power == 0:
        return logarithms.mean()
    return (torch.logsumexp(power * logarithms, dim=0) - math.log(len(values))) / power


@functools.cache
def _working_dtype(device: torch.device) -> torch.dtype:
    try:
        torch.ones(1, dtype=torch.float64, device=device).sqrt()
    except (TypeError, RuntimeError):
        return torch.float32
    return torch.float64
