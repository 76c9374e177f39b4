"""One process of a torchrun job fails, and the job ends."""

import os
import sys
from pathlib import Path

import pytest
from support import command, finish, start_offline

torch = pytest.importorskip("torch")

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
FAILING_STEP = 3
SECONDS_TO_END = 60


def test_both_processes_end_within_a_minute_and_the_checkpoint_is_whole(photos, small_network, tmp_path):
    flags = [photos, "--arch", small_network, "--epochs", 6, "--set", "checkpoint_seconds=0", "--out", tmp_path / "run"]
    process = start_offline([*TORCHRUN, __file__, *flags, "--device", "cpu"], tmp_path)
    try:
        # The minute starts with the failure, since starting up may be slow.
        assert any("a planted failure" in line for line in process.stdout)
        process.communicate(timeout=SECONDS_TO_END)
    finally:
        if process.poll() is None:
            process.terminate()
            finish(process, succeeds=False)
    assert process.returncode != 0
    for rank in range(2):
        assert not Path("/proc", (tmp_path / f"{rank}.pid").read_text()).exists()
    assert f"resuming at step {FAILING_STEP} " in command("train", *flags, "--resume").stderr


if __name__ == "__main__":
    import threading

    from siamlda.torch import train
    from siamlda.torch._loop import Run

    backward = Run.backward
    steps = iter(range(sys.maxsize))

    def fail_while_the_other_waits(run, gradient):
        if next(steps) == FAILING_STEP and run.rank == 1:
            print("a planted failure", flush=True)
            raise RuntimeError("this process is lost")
        backward(run, gradient)

    Run.backward = fail_while_the_other_waits
    # NCCL's never returns while a peer is in a collective. Gloo's does, and would hide that.
    torch.distributed.destroy_process_group = threading.Event().wait
    Path(f"{os.environ['RANK']}.pid").write_text(str(os.getpid()))
    sys.exit(train.main())
