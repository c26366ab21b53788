"""The labels of classes in a saved file, with the types that JSON lacks."""

from __future__ import annotations

import datetime as dt
import math
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array


def encode_classes(classes: Array) -> tuple[list[Any], str]:
    """Return labels as JSON can hold them, and their dtype. Refuse any that would change."""
    dtype = "str" if classes.dtype.kind == "U" else str(classes.dtype)
    try:
        plain = classes.astype({"M": str, "m": np.int64}.get(classes.dtype.kind, classes.dtype))
        labels = [_encode(label) for label in plain]
        if (decode_classes(labels, dtype) == classes).all():
            return labels, dtype
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError(
        f"The classes {classes.tolist()!r} would not come back from a file as they are. Name them "
        "with classes= as text, numbers, booleans, dates, durations or intervals."
    )


def decode_classes(labels: list[Any], dtype: str | None) -> Array:
    """Rebuild the labels. A file of version 1 has no dtype."""
    if dtype is not None and dtype.startswith("timedelta"):
        return np.array(labels, dtype=np.int64).astype(dtype)
    return np.array([_decode(label) for label in labels], dtype=dtype)


def plain_labels(labels: Any) -> list[Any]:
    """Return labels as JSON has them. Those of other types, such as dates, become text."""
    return [
        x if isinstance(x, str | int) or (isinstance(x, float) and np.isfinite(x)) else str(x)
        for x in pd.Index(labels, tupleize_cols=False).tolist()
    ]


def _encode(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and not math.isfinite(label):
        return {"float": str(label)}
    if isinstance(label, str | int | float):
        return label
    if isinstance(label, pd.Interval):
        return {"interval": [_encode(label.left), _encode(label.right)], "closed": label.closed}
    if isinstance(label, dt.datetime):
        return {"timestamp": label.isoformat(), "zone": label.tzinfo and str(label.tzinfo)}
    if isinstance(label, dt.date):
        return {"date": label.isoformat()}
    if isinstance(label, dt.timedelta):
        return {"duration": pd.Timedelta(label).isoformat()}
    if isinstance(label, pd.Period):
        return {"period": str(label), "frequency": label.freqstr}
    raise TypeError(label)


def _decode(label: Any) -> Any:
    match label:
        case {"interval": [left, right], "closed": closed}:
            return pd.Interval(_decode(left), _decode(right), closed)
        case {"timestamp": text, "zone": zone}:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case {"date": text}:
            return dt.date.fromisoformat(text)
        case {"duration": text}:
            return pd.Timedelta(text)
        case {"period": text, "frequency": frequency}:
            return pd.Period(text, frequency)
        case {"float": text}:
            return float(text)
    return label
