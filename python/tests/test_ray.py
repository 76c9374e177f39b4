"""The Ray Data example, on a cluster of one machine that cannot reach any other."""

import sys
import tempfile

import numpy as np
import pytest
from support import ROOT, finish, start_offline

from siamlda import SiameseLDA

pytest.importorskip("ray")
parquet = pytest.importorskip("pyarrow.parquet")

# Stating that there is no TPU keeps Ray from looking for one, and then asking a cloud's metadata server about it.
ON_A_SMALL_CLUSTER = """
import runpy, sys, ray
ray.init("local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, object_store_memory=10**8)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_ray_gives_the_descriptors_of_one_process(photos, trained, tmp_path):
    # Without this file Ray asks metadata servers which cloud it is on, even with its usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    arguments = [ROOT / "examples/ray_embed.py", trained, photos, tmp_path / "out"]
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as sockets:
        variables = {
            "HOME": str(tmp_path),
            "RAY_TMPDIR": sockets,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On any system, this makes Ray use loopback instead of finding its address by a public DNS server's.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        finish(start_offline([sys.executable, "-c", ON_A_SMALL_CLUSTER, *arguments], tmp_path, **variables))
    table = parquet.read_table(tmp_path / "out").to_pydict()
    assert sorted(table["path"]) == sorted(map(str, photos.rglob("*.png")))
    np.testing.assert_allclose(table["descriptor"], SiameseLDA.load(trained).transform(table["path"]), atol=1e-4)
