"""Warning the user, and listing names in a message."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str) -> None:
    """Warn at the user's own line, however deep the call."""
    frames = enumerate(walk_stack(currentframe()), 1)
    outermost = max(
        at for at, (frame, _) in frames if frame.f_code.co_filename.startswith(_PACKAGE)
    )
    warnings.warn(message, UserWarning, stacklevel=outermost + 1)


def listed(names: Iterable[Any], most: int = 8) -> str:
    """Quote the first few names."""
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def joined(phrases: Iterable[str]) -> str:
    """Join phrases as a sentence would: "a, b and c"."""
    *first, last = phrases
    return f"{', '.join(first)} and {last}" if first else last
