"""Terms and the labels of classes as JSON, and back. The manual's reference describes the form."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import (
    MAX_NESTING,
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    Parameter,
    Polynomial,
    walk,
)
from pmdepth.model.table import ON_DESIGN
from pmdepth.model.terms import Held, Term, Terms


def encode_classes(classes: Array) -> tuple[list[Any], str]:
    """Return labels as JSON can hold them, and their dtype. Refuse any that would change."""
    dtype = "str" if classes.dtype.kind == "U" else str(classes.dtype)
    with suppress(KeyError, TypeError, ValueError):
        plain = classes.astype({"M": str, "m": np.int64}.get(classes.dtype.kind, classes.dtype))
        labels = [_encode_label(label) for label in plain]
        if (decode_classes(labels, dtype) == classes).all():
            return labels, dtype
    raise ValueError(
        f"The classes {classes.tolist()!r} would not come back from a file as they are. Name them "
        "with classes= as text, numbers, booleans, dates, durations or intervals."
    )


def decode_classes(labels: list[Any], dtype: str | None) -> Array:
    """Rebuild the labels that `encode_classes` wrote. A file of version 1 has no dtype."""
    if dtype is not None and dtype.startswith("timedelta"):
        return np.array(labels, dtype=np.int64).astype(dtype)
    return np.array([_decode_label(label) for label in labels], dtype=dtype)


def plain_labels(labels: Any) -> list[Any]:
    """Return labels as JSON has them. Those of other types, such as dates, become text."""
    return [
        x if isinstance(x, str | int) or (isinstance(x, float) and np.isfinite(x)) else str(x)
        for x in pd.Index(labels, tupleize_cols=False).tolist()
    ]


def _encode_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and not math.isfinite(label):
        return {"float": str(label)}
    if isinstance(label, str | int | float):
        return label
    if isinstance(label, pd.Interval):
        ends = [_encode_label(label.left), _encode_label(label.right)]
        return {"interval": ends, "closed": label.closed}
    if isinstance(label, dt.datetime):
        return {"timestamp": label.isoformat(), "zone": label.tzinfo and str(label.tzinfo)}
    if isinstance(label, dt.date):
        return {"date": label.isoformat()}
    if isinstance(label, dt.timedelta):
        return {"duration": pd.Timedelta(label).isoformat()}
    if isinstance(label, pd.Period):
        return {"period": str(label), "frequency": label.freqstr}
    raise TypeError(label)


def _decode_label(label: Any) -> Any:
    match label:
        case {"interval": [left, right], "closed": closed}:
            return pd.Interval(_decode_label(left), _decode_label(right), closed)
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


def require_no_leak(terms: Terms, action: str) -> None:
    """Refuse to ship terms that would give a training row away. ``action`` follows "cannot be"."""
    if terms.leak is not None:
        other = "" if terms.is_formula else f" Or ship another form: {ON_DESIGN}"
        raise ValueError(
            f"This model cannot be {action} without giving training rows away, because "
            f"{terms.leak}, and fit again.{other}"
        )


def encode_terms(terms: Terms) -> dict[str, Any]:
    """Return the file's fields. A factor comes after those that its own source looks up."""
    require_no_leak(terms, "saved" if terms.is_formula else "saved with its terms")
    factors = sorted(terms.factors, key=lambda x: getattr(x.source, "nesting", 0))
    places: dict[Any, int] = {factor: at for at, factor in enumerate(factors)}
    held = [
        {"name": x.name, "column": x.column, "value": _encode(x.shipped, places)}
        for x in terms.held
    ]
    shared = []
    for part in _shared_parts(terms.offsets):
        shared.append(_encode(part, places))
        places[part] = len(shared) - 1
    return {
        "inputs": list(terms.inputs),
        "matrices": {name: list(columns) for name, columns in terms.matrices.items()},
        "matrix_dims": dict(terms.matrix_dims),
        "fixed_inputs": list(terms.fixed),
        **({"fixed_values": held} if held else {}),
        "factors": [
            {
                "name": x.name,
                "source": x.source if isinstance(x.source, str) else _encode(x.source, places),
                "group": x.is_group,
                "levels": list(x.levels),
                "labels": list(x.labels),
                "dimension": x.dimension,
                "codes_only": x.codes_only,
            }
            for x in factors
        ],
        "terms": [
            {
                "name": term.name,
                "value": _encode(term.value, places),
                "factors": [places[factor] for factor in term.factors],
                "columns": term.columns.tolist(),
                "weights": None if term.weights is None else term.weights.tolist(),
            }
            for term in terms.terms
        ],
        **({"shared_parts": shared} if shared else {}),
        "offset_terms": [_encode(offset, places) for offset in terms.offsets],
    }


def _shared_parts(formulas: Sequence[Expression]) -> list[Expression]:
    """Return the operations on parameters that are used more than once, inner ones first."""
    uses = Counter([*formulas, *(x for part in walk(*formulas) for x in part.children)])
    shared = (x for x, count in uses.items() if count > 1 and x.has_parameters)
    return sorted((x for x in shared if isinstance(x, Apply)), key=lambda x: x.nesting)


def decode_terms(content: Mapping[str, Any], width: int) -> Terms:
    """Read the fields that `encode_terms` wrote, for a design of so many columns."""
    factors: list[Factor] = []
    for x in content["factors"]:
        source = x["source"] if isinstance(x["source"], str) else _decode(x["source"], factors)
        others = (x[key] for key in ("levels", "group", "labels", "dimension", "codes_only"))
        factors.append(Factor(x["name"], source, *others))
    terms = tuple(
        Term(
            x["name"],
            _decode(x["value"], factors),
            np.array(x["columns"], dtype=int),
            tuple(factors[int(at)] for at in x["factors"]),
            None if x["weights"] is None else np.array(x["weights"], dtype=float),
        )
        for x in content["terms"]
    )
    if any(term.columns.min() < 0 or term.columns.max() >= width for term in terms):
        raise ValueError("a term has a column that the design lacks")
    shared: list[Expression] = []
    for part in content.get("shared_parts", ()):
        shared.append(_decode(part, factors, shared))
    return Terms(
        terms,
        tuple(_decode(offset, factors, shared) for offset in content["offset_terms"]),
        width,
        {name: tuple(columns) for name, columns in content["matrices"].items()},
        content["matrix_dims"],
        tuple(content["fixed_inputs"]),
        tuple(
            Held(x["name"], x["column"], _decode(x["value"], factors))
            for x in content.get("fixed_values", ())
        ),
    )


def _encode(expression: Expression, places: Mapping[Any, int]) -> Any:
    """``places`` has the position in the file of each factor, and of each shared part."""
    if expression in places:
        return {"part": places[expression]}
    if isinstance(expression, Parameter):
        positions, factor = expression.positions.tolist(), expression.factor
        by_level = factor and {"factor": places[factor], "positions": positions}
        return {"parameter": by_level or positions}
    if isinstance(expression, Constant):
        value = float(expression.value)
        return value if np.isfinite(value) else {"constant": str(value)}
    if isinstance(expression, Input):
        return {"input": expression.name}
    if isinstance(expression, Apply):
        return {expression.function: [_encode(x, places) for x in expression.arguments]}
    if isinstance(expression, Lookup):
        # JSON has no infinity and no NaN, so those are written as text.
        *values, otherwise = plain_labels([*expression.values, expression.otherwise])
        table = {"factor": places[expression.factor], "values": values}
        other = {} if otherwise == "nan" else {"otherwise": otherwise}
        return {"lookup": table | other}
    assert isinstance(expression, Polynomial)
    table = {"starts": expression.starts.tolist(), "coefficients": expression.coefficients.tolist()}
    return {"polynomial": {"argument": _encode(expression.argument, places), **table}}


def _decode(
    content: Any, factors: Sequence[Factor], shared: Sequence[Expression] = (), nesting: int = 1
) -> Expression:
    if nesting > MAX_NESTING:
        raise ValueError(f"an expression is nested more than {MAX_NESTING} deep")
    if isinstance(content, int | float):
        return Constant(float(content))
    if not isinstance(content, dict) or len(content) != 1:
        raise ValueError("an expression is neither a number nor an object with one key")
    ((kind, parts),) = content.items()
    if kind == "constant" and parts in ("inf", "-inf", "nan"):  # JSON has no such numbers.
        return Constant(float(parts))
    if kind == "input":
        return Input(str(parts))
    if kind == "part":
        return shared[int(parts)]
    if kind == "parameter" and isinstance(parts, dict):
        factor = factors[int(parts["factor"])]
        return Parameter(_numbers(parts["positions"], len(factor.levels), 1).astype(int), factor)
    if kind == "parameter":
        return Parameter(np.array(int(parts)))
    if kind == "lookup":
        factor = factors[int(parts["factor"])]
        values = _numbers(parts["values"], len(factor.levels), 1)
        return Lookup(factor, values, float(parts.get("otherwise", np.nan)))
    if kind == "polynomial":
        starts = _numbers(parts["starts"], len(parts["coefficients"]), 1)
        argument = _decode(parts["argument"], factors, shared, nesting + 1)
        return Polynomial(argument, starts, _numbers(parts["coefficients"], len(starts), 2))
    return Apply(kind, tuple(_decode(part, factors, shared, nesting + 1) for part in parts))


def _numbers(values: Any, length: int, ndim: int) -> Array:
    array = np.array(values, dtype=float)
    if array.ndim != ndim or len(array) != length or not array.size:
        raise ValueError("a table of an expression has the wrong shape")
    return array
