"""Helpers for warnings, for the wording of messages, and for importing optional libraries."""

import importlib
import os
import warnings
from collections.abc import Iterable
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep


_PACKAGE_NAMES = {"sklearn": "scikit-learn"}


def warn(message: str) -> None:
    """Issue a UserWarning that points at the line from which the user called pmdepth."""
    frames = enumerate(walk_stack(currentframe()), 1)
    outermost = max(
        at for at, (frame, _) in frames if frame.f_code.co_filename.startswith(_PACKAGE)
    )
    warnings.warn(message, UserWarning, stacklevel=outermost + 1)


def listed(names: Iterable[Any], most: int = 8) -> str:
    """Quote the first ``most`` names, separated by commas, and say how many more there are."""
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def counted(count: float, noun: str = "row") -> str:
    """Write a number with its noun: "1 row", "2,000 rows"."""
    return f"{count:,.0f} {noun}{'s' * int(count != 1)}"


def joined(phrases: Iterable[str], word: str = "and") -> str:
    """Join phrases as a sentence would: "a, b and c"."""
    *first, last = phrases
    return f"{', '.join(first)} {word} {last}" if first else last


def optional(module: str, extra: str) -> Any:
    """Import a library that pmdepth does not require, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        package = _PACKAGE_NAMES.get(package, package)
        raise ImportError(
            f"This needs {package}, which is not installed. In a clone of pmdepth, run pip install "
            f'".[{extra}]"; or install {package} itself with pip.'
        ) from error
