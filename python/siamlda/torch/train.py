"""Trains as ``siamlda train`` does, with PyTorch taking the steps: on a GPU, or on many through ``torchrun``."""

from __future__ import annotations

import argparse
import datetime
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import torch
import torch.distributed as dist

from .. import _native
from .._compute import Compute, Listener, available_cores
from . import _device, _group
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
    computing.add_argument("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto")
    computing.add_argument("--precision", choices=["auto", "f32", "bf16"], default="auto", help="auto: bf16 on a GPU")
    computing.add_argument("--threads", type=int, metavar="N", help="for each process (default: its share of cores)")
    options, others = parser.parse_known_args(arguments)
    return options, _native.TrainCommand(others, parser.format_help())


def _join(options: argparse.Namespace, command: _native.TrainCommand) -> Run:
    """Joins the other processes, if torchrun started any, and loads the data."""
    device = _device.find("torch-cpu" if options.device == "cpu" else options.device) or torch.device("cpu")
    if "RANK" in os.environ:
        if device.type == "mps":
            raise ValueError("Apple's GPU serves one process; leave torchrun out, or use `device=cpu`")
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    share = max(available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)
    threads = share if options.threads is None else options.threads
    if threads < 1:
        raise ValueError(f"--threads must be at least 1, not {threads}")
    torch.set_num_threads(threads)
    on_device = _device.Device(device, options.precision, processes=_group.rank_and_world()[1])
    compute = Compute(threads, "f32" if options.precision == "f32" else "auto", _Terminal(_is_leader()), on_device)

    # The first process goes ahead, so that a download happens once on its machine.
    training = command.training(compute) if _is_leader() else None
    _group.from_leader(None)
    run = Run(training or command.training(compute), compute, device, on_device.bf16)
    compute.listener.note(f"PyTorch: {run.world} × {device.type}, {'bf16' if run.bf16 else 'f32'}")
    return run


def _is_leader() -> bool:
    return _group.rank_and_world()[0] == 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options, command = _parse(arguments)
    try:
        return _train(options, command)
    except Exception:
        if not _group.is_joined():
            raise
        traceback.print_exc()
        _abandon_the_others()


def _train(options: argparse.Namespace, command: _native.TrainCommand) -> int:
    try:
        run = _join(options, command)
        run.train()
        if run.rank == 0:
            print(command.finish(run.session, run.compute))
        status = 0
    except KeyboardInterrupt as stop:
        if _is_leader():
            print(f"error: {_native.with_flags(str(stop)) or 'interrupted'}", file=sys.stderr)
        status = _INTERRUPTED
    # PyTorch reports a lost process and a full GPU as runtime errors.
    except (ValueError, OSError, FloatingPointError, RuntimeError) as error:
        print(f"error: {_native.with_flags(str(error))}", file=sys.stderr)
        status = 1
    if _group.is_joined():
        if status != 0:
            _abandon_the_others(status)
        dist.destroy_process_group()
    return status


def _abandon_the_others(status: int = 1) -> NoReturn:
    """Ends this process at once, which closes its connections and so ends the others.

    They may be waiting in a collective, and destroying the group, as the interpreter's exit does, would wait for them.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    sys.exit(main())
