"""What the processes of a run exchange. Without a process group, each function is the identity."""

from __future__ import annotations

from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

_T = TypeVar("_T")


def is_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if is_joined() else (0, 1)


def from_leader(value: _T) -> _T:
    """The first process's ``value``."""
    box = [value]
    if is_joined():
        dist.broadcast_object_list(box)
    return box[0]


def any_process(flag: bool) -> bool:
    if not is_joined():
        return flag
    count = torch.tensor(int(flag))
    dist.all_reduce(count)
    return bool(count)


def joined_batch(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, slice]:
    """The rows and labels of all processes, and the place of this process's among them. No gradient passes."""
    rank, world = rank_and_world()
    counts = [int(count) for count in _gather(torch.tensor([len(rows)], device=rows.device), [1] * world)]
    first = sum(counts[:rank])
    return torch.cat(_gather(rows, counts)), torch.cat(_gather(labels, counts)), slice(first, first + len(rows))


def global_batch(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and labels of all processes, with a gradient for this process's rows only."""
    if not is_joined():
        return rows, labels
    all_rows, all_labels, own = joined_batch(rows.detach(), labels)
    # Each process holds one term of the true gradient. DistributedDataParallel averages where the terms should add up.
    own_rows = rows.detach() + dist.get_world_size() * (rows - rows.detach())
    return torch.cat([all_rows[: own.start], own_rows, all_rows[own.stop :]]), all_labels


def _gather(local: Tensor, counts: list[int]) -> list[Tensor]:
    """Every process's tensor. Their lengths may differ, which ``all_gather`` alone does not allow."""
    if not is_joined():
        return [local]
    padded = local.new_zeros(max(counts), *local.shape[1:])
    padded[: len(local)] = local
    parts = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(parts, padded)
    return [part[:count] for part, count in zip(parts, counts, strict=True)]
