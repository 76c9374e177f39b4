"""Small generated data, and ways to run commands, that several test files share."""

import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
CLASSES = ("dent", "good", "scratch")
# Every kind of block, and flattening of a map that is not square.
SMALL_NETWORK = """
conv = [
    { channels = 24, whiten = true, activation = "hard-gelu" },
    { channels = 16, pool = true },
    { channels = 16, pool = true, activation = "none" },
]
hidden = [{ units = 24 }]
"""
_LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def pictures(kinds, count, seed=0, size=(12, 14)):
    """`count` noisy colour images of each kind of part, and their labels."""
    rng, (height, width) = np.random.default_rng(seed), size
    labels = np.array(list(kinds) * count)
    images = rng.normal((100, 120, 140), 15, (len(labels), height, width, 3))
    for image, kind in zip(images, labels, strict=True):
        row, column = rng.integers(1, height - 4), rng.integers(1, width - 4)
        if kind == "dent":
            image[row : row + 4, column : column + 4] -= 80
        elif kind == "scratch":
            image[row : row + 2] += 90
        elif kind == "crack":
            image[:, column : column + 3] = (255, 0, 0)
    return images.clip(0, 255).astype(np.uint8), labels


def write_folder(folder, kinds, count, seed=0):
    for index, (image, label) in enumerate(zip(*pictures(kinds, count, seed), strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{index // len(kinds)}.png")
    return folder


def blobs(count=40, classes=3, features=5, seed=0):
    labels = np.arange(count * classes) % classes
    return 6 * np.eye(classes, features)[labels] + np.random.default_rng(seed).normal(
        size=(len(labels), features)
    ), labels


def command(*arguments, status=0):
    """Runs the `siamlda` command."""
    done = subprocess.run([sys.executable, "-m", "siamlda", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@functools.cache
def _has_namespaces():
    try:
        return subprocess.run([*_LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0
    except OSError:
        return False


def start_offline(arguments, cwd, **variables):
    """Starts a command, in a session of its own, in a network namespace that has nothing but loopback."""
    if not _has_namespaces():
        pytest.skip("needs `unshare` and `ip`, to keep the command off the network")
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.Popen(
        [*_LOOPBACK_ONLY, *map(str, arguments)],
        cwd=cwd,
        env={**environment, "PATH": path, "GLOO_SOCKET_IFNAME": "lo", **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process, succeeds=True):
    """Waits for a command from `start_offline`, and returns all that it printed."""
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
    assert (process.returncode == 0) == succeeds, output
    return output
