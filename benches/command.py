"""Runs the binary that SIAMLDA_BIN names, or else the one on the path."""

import os
import subprocess
from collections.abc import Mapping


def siamlda(*arguments: object, environment: Mapping[str, str] | None = None) -> str:
    command = [os.environ.get("SIAMLDA_BIN", "siamlda"), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, env={**os.environ, **(environment or {})}
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout
