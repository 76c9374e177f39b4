"""Trains as ``siamlda train`` does, with PyTorch taking the steps: on a GPU, or on many through ``torchrun``."""

from __future__ import annotations

import argparse
import datetime
import os
import sys
from collections.abc import Sequence

import torch
import torch.distributed as dist

from .. import _native
from .._compute import Compute, Listener, available_cores
from . import _group
from ._loop import Run

# The other processes wait while the first one downloads, decodes and validates.
_PATIENCE = datetime.timedelta(hours=6)
_INTERRUPTED = 130


class _Terminal(Listener):
    """Speaks as the command line does, and only for the first process."""

    def note(self, text: str) -> None:
        super().note(_native.with_flags(text))

    def warning(self, text: str) -> None:
        self.note(f"warning: {text}")


def _parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, _native.TrainCommand]:
    """The flags for PyTorch are parsed here, and all others by `siamlda train` itself."""
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False)
    computing = parser.add_argument_group("Computing", "A batch is that of all processes together.")
    computing.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    computing.add_argument("--precision", choices=["auto", "f32", "bf16"], default="auto", help="auto: bf16 on a GPU")
    computing.add_argument("--threads", type=int, metavar="N", help="for each process (default: its share of cores)")
    options, others = parser.parse_known_args(arguments)
    return options, _native.TrainCommand(others, parser.format_help())


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise ValueError(f"process {index} needs a GPU of its own, and PyTorch sees {count}; use fewer or --device cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _join(options: argparse.Namespace, command: _native.TrainCommand) -> Run:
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

    # The first process goes ahead, so that a download happens once on its machine.
    training = command.training(compute) if _is_leader() else None
    _group.from_leader(None)
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    bf16 = options.precision == "bf16" or (options.precision == "auto" and has_bf16)
    run = Run(training or command.training(compute), compute, device, bf16)
    compute.listener.note(f"PyTorch: {run.world} × {device.type}, {'bf16' if bf16 else 'f32'}")
    return run


def _is_leader() -> bool:
    return _group.rank_and_world()[0] == 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options, command = _parse(arguments)
    try:
        run = _join(options, command)
        run.train()
        if run.rank == 0:
            print(command.finish(run.session, run.compute))
    except KeyboardInterrupt as stop:
        if _is_leader():
            print(f"error: {_native.with_flags(str(stop)) or 'interrupted'}", file=sys.stderr)
        return _INTERRUPTED
    # PyTorch reports a lost process and a full GPU as runtime errors.
    except (ValueError, OSError, FloatingPointError, RuntimeError) as error:
        print(f"error: {_native.with_flags(str(error))}", file=sys.stderr)
        return 1
    finally:
        if _group.is_joined():
            dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
