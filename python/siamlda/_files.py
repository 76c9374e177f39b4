"""Writing files, and what Python adds to a model file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ._inputs import PathLike

# The library reads only its own key of a safetensors file's metadata, so this one travels unseen.
_KEY = "siamlda.python"
_LENGTH_BYTES = 8


def check_free(path: PathLike, force: bool) -> None:
    if not force and os.path.lexists(path):
        raise FileExistsError(f"{os.fspath(path)}: already exists; replace it with force=True")


def with_note(model: bytes, note: dict[str, Any]) -> bytes:
    """The content of a model file, with ``note`` in its metadata."""
    end = _LENGTH_BYTES + int.from_bytes(model[:_LENGTH_BYTES], "little")
    header = json.loads(model[_LENGTH_BYTES:end])
    header["__metadata__"][_KEY] = json.dumps(note)
    text = json.dumps(header, separators=(",", ":")).encode()
    # Padding keeps the tensors aligned.
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(_LENGTH_BYTES, "little"), text, memoryview(model)[end:]])


def read_note(path: PathLike) -> dict[str, Any]:
    """The note of a model file or run folder that the library has accepted. Other writers leave none."""
    path = Path(path)
    with open(path / "model.safetensors" if path.is_dir() else path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
    return dict(json.loads(header["__metadata__"].get(_KEY, "{}")))
