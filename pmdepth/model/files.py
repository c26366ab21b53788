"""Reading a file, and writing one so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Any, TypeAlias

#: A path, or a file that is open in text or binary mode.
File: TypeAlias = str | os.PathLike[str] | IO[Any]


def write_whole(path: File, content: bytes) -> None:
    """Write beside the target and rename. A file that is replaced keeps its permissions."""
    if not isinstance(path, str | os.PathLike):
        if not hasattr(path, "write"):
            raise TypeError(f"Expected a path or an open file; got {type(path).__name__}.")
        path.write(content.decode() if hasattr(path, "encoding") else content)
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save in. Make it.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_start(path: File, size: int) -> bytes | str:
    """Return a file's content, up to some size."""
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            return file.read(size)
    if not hasattr(path, "read"):
        raise TypeError(f"Expected a path or an open file; got {type(path).__name__}.")
    return path.read(size)
