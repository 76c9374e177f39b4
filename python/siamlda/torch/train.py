"""Trains as ``siamlda train`` does, with PyTorch taking the steps: on a GPU, or on many through ``torchrun``."""

from __future__ import annotations

import argparse
import datetime
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .. import _native
from .._compute import Compute, Listener, available_cores
from . import _group
from ._loop import Run

_RECIPE_FLAGS = {
    "preset": "NAME",
    "arch": "NAME",
    "backbone": "NAME",
    "dim": "D",
    "img-size": "N|HxW",
    "loss": "NAME",
    "kl-power": "P",
    "kl-cap": "C",
    "optimizer": "NAME",
    "epochs": "N",
    "batch-size": "N",
    "lr": "X",
    "dropout": "P|table",
    "augment": "LIST",
    "seed": "N",
}
# The other processes wait while the first one downloads, decodes and validates.
_PATIENCE = datetime.timedelta(hours=6)
_INTERRUPTED = 130


class _Terminal(Listener):
    """Speaks as the command line does, and only for the first process."""

    def warning(self, text: str) -> None:
        self.note(f"warning: {text}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m siamlda.torch.train", description=__doc__, allow_abbrev=False)
    parser.add_argument("data", metavar="DATA", help="a folder, a manifest, a benchmark's files, or a name")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run folder (default: runs/NAME)")
    parser.add_argument("--val", metavar="DATA", help="validate on these images, and hold no training images out")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with a run that was stopped")
    existing.add_argument("--force", action="store_true", help="replace a run that already exists")
    parser.add_argument("--skip-bad", action="store_true", help="leave out unreadable images instead of stopping")
    recipe = parser.add_argument_group("recipe", "as in `siamlda train --help`; a batch is that of all processes")
    recipe.add_argument("--config", metavar="FILE")
    for flag, value in _RECIPE_FLAGS.items():
        recipe.add_argument(f"--{flag}", dest=flag, metavar=value)
    recipe.add_argument("--set", action="append", default=[], type=_setting, metavar="KEY=VALUE")
    computing = parser.add_argument_group("computing")
    computing.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    computing.add_argument("--precision", choices=["auto", "f32", "bf16"], default="auto", help="auto: bf16 on a GPU")
    computing.add_argument("--threads", type=int, metavar="N", help="for each process (default: its share of cores)")
    return parser


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key.strip(), value.strip()


def _default_folder(data: str) -> Path:
    path = Path(data).resolve()
    return Path("runs", (path.stem if path.is_file() else path.name).removeprefix("builtin:") or "run")


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise ValueError(f"process {index} needs a GPU of its own, and PyTorch sees {count}; use fewer or --device cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _join(options: argparse.Namespace) -> Run:
    """Joins the other processes, if torchrun started any, and loads the data."""
    device = _device(options.device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    share = max(available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)
    threads = share if options.threads is None else options.threads
    if threads < 1:
        raise ValueError(f"--threads must be at least 1, not {threads}")
    torch.set_num_threads(threads)
    if options.precision == "f32" and device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
    compute = Compute(threads, "f32" if options.precision == "f32" else "auto", _Terminal(_is_leader()))

    def open_data() -> list[_native.Dataset | None]:
        return [None if spec is None else _native.Dataset.open(spec, compute) for spec in (options.data, options.val)]

    # The first process goes ahead, so that a download happens once on its machine.
    opened = open_data() if _is_leader() else None
    _group.from_leader(None)
    data, validation = opened or open_data()
    assert data is not None
    flags = [(flag, value) for flag in _RECIPE_FLAGS if (value := getattr(options, flag)) is not None]
    training = _native.Training(data, validation, options.config, options.set + flags, options.skip_bad)
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    bf16 = options.precision == "bf16" or (options.precision == "auto" and has_bf16)
    run = Run(training.in_folder(options.out, options.resume, options.force), compute, device, bf16)
    compute.listener.note(f"PyTorch: {run.world} × {device.type}, {'bf16' if bf16 else 'f32'}")
    return run


def _is_leader() -> bool:
    return _group.rank_and_world()[0] == 0


def _print_scores(scores: dict[str, Any], out: Path) -> None:
    for name in ("validation", "test"):
        if (metrics := scores[name]) and metrics["accuracy_interval"]:
            (low, high), count = metrics["accuracy_interval"], metrics["count"] - metrics["unseen_count"]
            print(f"{name} accuracy {metrics['accuracy']:.4f} (95%: {low:.4f} to {high:.4f}) on {count} images")
    print(f"model:  {out / 'model.safetensors'}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options = _parser().parse_args(arguments)
    options.out = options.out or _default_folder(options.data)
    try:
        run = _join(options)
        if not run.train():
            run.compute.listener.note(f"error: interrupted. The run is saved in {options.out}; add --resume to go on")
            return _INTERRUPTED
        if run.rank == 0:
            _print_scores(run.finish(), options.out)
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        return _INTERRUPTED
    # PyTorch reports a lost process and a full GPU as runtime errors.
    except (ValueError, OSError, FloatingPointError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    finally:
        if _group.is_joined():
            dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
