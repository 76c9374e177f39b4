"""Thread counts respect a container's CPU quota."""

import os
import subprocess
import sys

import pytest

# In a mount namespace of its own, this mocks a control group of one core, in both versions of their files.
ONE_CORE = """
mount -t tmpfs none /sys/fs/cgroup || exit 77
cd /sys/fs/cgroup
while IFS=: read -r _ _ group; do
    mkdir -p "./$group" "cpu/$group"
    echo cpu > "./$group/cgroup.controllers"
    echo "100000 100000" > "./$group/cpu.max"
    echo 100000 | tee "cpu/$group/cpu.cfs_quota_us" > "cpu/$group/cpu.cfs_period_us"
done < /proc/self/cgroup
exec "$@"
"""
NAMESPACE = ["unshare", "--map-root-user", "--mount"]


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_every_core_means_those_of_the_quota():
    if subprocess.run(["env", *NAMESPACE, "sh", "-c", ONE_CORE, "sh", "true"], capture_output=True).returncode:
        pytest.skip("needs `unshare`, to set a quota")
    program = "from siamlda._compute import thread_count; print(thread_count(-1), thread_count(None))"
    arguments = [*NAMESPACE, "sh", "-c", ONE_CORE, "sh", sys.executable, "-c", program]
    done = subprocess.run(arguments, env={**os.environ, "OMP_NUM_THREADS": "64"}, capture_output=True, text=True)
    assert done.stdout.split() == ["1", "1"], done.stderr
