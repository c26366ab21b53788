"""The saved file: one JSON object. The manual's reference lists its fields."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.layout import Layout
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.earlier import migrated
from pmdepth.model.families import Family
from pmdepth.model.formulas import FormulaPredictor
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.new_groups import NewEffects
from pmdepth.model.predictor import Predictor
from pmdepth.model.representative import Part, RepresentativeDraws, RowProfile
from pmdepth.model.saved_terms import (
    decode_classes,
    decode_terms,
    encode_classes,
    encode_terms,
    plain_labels,
)
from pmdepth.model.scorer import Scorer
from pmdepth.version import __version__

#: A path, or a file that is open in text or binary mode.
File: TypeAlias = str | os.PathLike[str] | IO[Any]


T = TypeVar("T")

FORMAT = "pmdepth.median"
VERSION = 4

#: Twice the size of the largest model's file with 1,000 draws.
MAX_BYTES = 2**30


class DepthFacts(NamedTuple):
    """What a file says of a model's depth."""

    depth: float
    predicates: str
    delta: float
    exact: bool
    notes: tuple[str, ...]

    @classmethod
    def of_fields(cls, content: dict[str, Any]) -> DepthFacts:
        facts = cls(*(content[field] for field in cls._fields))
        return facts._replace(notes=tuple(facts.notes))


def write_fields(
    path: File, fields: dict[str, Any], metadata: Mapping[str, Any], if_too_large: str
) -> None:
    """Write the fields as JSON with a checksum. ``if_too_large`` ends the error on size."""
    content = {"format": FORMAT, "version": VERSION, "pmdepth_version": __version__}
    content |= {"metadata": _checked_metadata(metadata), **fields}
    content["sha256"] = _digest(content)
    lines = (f"  {_json(key)}: {_field(value)}" for key, value in content.items())
    text = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(text) > MAX_BYTES:
        raise ValueError(
            f"The file would take {len(text) >> 20} MiB, and the limit is {MAX_BYTES >> 20}. "
            f"{if_too_large}"
        )
    write_whole(path, text)


def write_whole(path: File, content: bytes) -> None:
    """Write a file whole or not at all. A file that is replaced keeps its permissions."""
    if not isinstance(path, str | os.PathLike):
        _method(path, "write")(content.decode() if hasattr(path, "encoding") else content)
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


def read_saved(path: File, decode: Callable[[dict[str, Any]], T]) -> T:
    """Check a file of this or any earlier version, and decode its fields."""
    name = repr(os.fspath(path)) if isinstance(path, str | os.PathLike) else "The file"
    cure = "Load a file that fit.save wrote, or save the fit again."
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            text = file.read(MAX_BYTES + 1)
    else:
        text = _method(path, "read")(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise ValueError(f"{name} is over {MAX_BYTES >> 20} MiB, so it is no saved median. {cure}")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is damaged, or is not JSON ({error}). {cure}") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{name} is not a saved median. {cure}")
    version = content.get("version")
    if isinstance(version, int | float) and version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this pmdepth reads up to version {VERSION}. "
            "Upgrade pmdepth."
        )
    try:
        if content.pop("sha256") != _digest(content):
            raise ValueError("its checksum does not match")
        return decode(migrated(content))
    except (KeyError, IndexError, TypeError, ValueError, RecursionError) as error:
        reason = f"it has no field {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is damaged, or was edited: {reason}. {cure}") from error


def _method(file: Any, name: str) -> Any:
    if not hasattr(file, name):
        raise TypeError(f"Expected a path or an open file; got {type(file).__name__}.")
    return getattr(file, name)


def _checked_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's metadata in JSON's types, and refuse any that would not come back."""
    with suppress(TypeError, ValueError):
        plain = json.loads(_json(dict(metadata), default=np.generic.item))
        if isinstance(metadata, Mapping) and plain == metadata:
            return plain
    raise TypeError(
        "metadata must be a dict with text for keys, which holds text, finite numbers, booleans, "
        "None, and lists and dicts of these. Turn anything else into text with str()."
    )


def encode_model(model: Scorer, draws: RepresentativeDraws | None) -> dict[str, Any]:
    """Return the fields that hold a model and its draws."""
    fields, others = _encode_scorer(model), {} if draws is None else draws.parameters
    fields["parameters"] = [{"name": name, **_encode_scorer(x)} for name, x in others.items()]
    return fields | ({"draws": None} if draws is None else _encode_draws(draws))


def _encode_scorer(scorer: Scorer) -> dict[str, Any]:
    model = scorer.predictor.without_row_labels()
    names, is_linear = model.coefficients, isinstance(model, LinearPredictor)
    each = zip(names.labels, scorer.vector.tolist(), strict=True)
    values = [{"label": label, "value": value} for label, value in each]
    classes, class_type = (None, None) if model.classes is None else encode_classes(model.classes)
    return {
        "family": model.family.name,
        "link": model.family.link,
        "threshold": scorer.threshold,
        "temperature": scorer.temperature,
        "classes": classes,
        "class_type": class_type,
        "linear": is_linear,
        "coefficients": values,
        **(_encode_design(model, values) if isinstance(model, LinearPredictor) else {}),
        "variables": [{"name": name, "dims": dims} for name, dims in names.dims.items()],
        **({"formulas": dict(names.formulas)} if names.formulas else {}),
        "coords": {dim: plain_labels(index) for dim, index in names.coords.items()},
        **({"terms": None} if model.terms is None else encode_terms(model.terms)),
    }


def _encode_design(model: LinearPredictor, values: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the fields that only a linear model has, and the coefficients with their columns."""
    columns, layout, first = model.columns, model.columns.layout, model.columns.constant
    further = [
        {"columns": x.columns.tolist(), "loadings": (x.loadings + 0.0).tolist()}
        for x in layout.further
    ]
    placed = zip(values, layout.columns.tolist(), (layout.loadings + 0.0).tolist(), strict=True)
    return {
        "columns": list(columns.names),
        "match_by_name": bool(columns.by_name),
        "column_dims": list(columns.dims),
        "offset": columns.offset,
        "offset_columns": list(columns.offset_names),
        "coefficients": [
            own | {"column": column - first if column >= first else None, "loadings": loadings}
            for own, column, loadings in placed
        ],
        **({"further": further} if further else {}),
        "kept_terms": None if model.kept_terms is None else list(model.kept_terms),
        "dropped_columns": [at - first for at in model.dropped],
    }


def decode_scorer(content: dict[str, Any]) -> Scorer:
    """Read the coefficients and the terms that `encode_model` wrote."""
    names = Coefficients(
        {variable["name"]: tuple(variable["dims"]) for variable in content["variables"]},
        {dim: pd.Index(values, name=dim) for dim, values in content["coords"].items()},
        content.get("formulas", {}),
    )
    family = Family.named(content["family"], content["link"])
    classes = content["classes"] and decode_classes(content["classes"], content["class_type"])
    vector = np.array([term["value"] for term in content["coefficients"]], dtype=float)
    predictor: Predictor
    if content["linear"]:
        predictor = _decode_design(content, names, family, classes)
    else:
        predictor = FormulaPredictor(names, family, classes, decode_terms(content, 0), vector)
    return Scorer(predictor, vector, content["threshold"], content["temperature"])


def _decode_design(
    content: dict[str, Any], names: Coefficients, family: Family, classes: Array | None
) -> LinearPredictor:
    terms = content["coefficients"]
    constant = any(term["column"] is None for term in terms)
    layout = Layout(
        np.array([0 if x["column"] is None else int(x["column"]) + constant for x in terms]),
        np.array([term["loadings"] for term in terms], dtype=float),
        tuple(
            Layout(np.array(x["columns"], dtype=int), np.array(x["loadings"], dtype=float))
            for x in content.get("further", ())
        ),
    )
    columns = Columns(
        tuple(content["columns"]),
        content["match_by_name"],
        constant,
        layout,
        content["offset"] and tuple(content["offset"]),
        tuple(content["offset_columns"]),
        tuple(content["column_dims"]),
    )
    predictor = LinearPredictor(names, family, classes, columns)
    if content["terms"] is not None:
        predictor = predictor.translated(decode_terms(content, columns.width))
    kept = None if content["kept_terms"] is None else tuple(content["kept_terms"])
    return predictor.keeping(kept, tuple(int(x) + constant for x in content["dropped_columns"]))


def _encode_draws(draws: RepresentativeDraws) -> dict[str, Any]:
    assert draws.profile is not None
    fields = {
        # The error is that of one row, so its digits are not all written.
        "draws_error": float(f"{draws.error:.2g}"),
        "widest_interval": draws.widest_interval,
        "has_mean": draws.has_mean,
        "auxiliary": {name: values.tolist() for name, values in draws.auxiliary.items()},
        "bounds": draws.bounds,
        "profile": _encode_profile(draws.profile),
        "draws": {
            "count": len(draws.vectors),
            "averaged": draws.n_averaged,
            "weights": draws.weights.tolist() if np.ptp(draws.weights) else None,
            "mean": draws.mean.tolist(),
            "adjusted": draws.adjusted,
            "use_all_terms": draws.use_all_terms,
            **_encode_vectors(draws),
        },
        **({"new_groups": _encode_new_effects(draws.new_groups)} if draws.new_groups else {}),
    }
    if (moved := draws.calibrated) and (new := moved.new_groups):
        fields["calibrated"] = _encode_vectors(moved) | {"new_groups": _encode_new_effects(new)}
    return fields


def _encode_vectors(draws: RepresentativeDraws) -> dict[str, Any]:
    values = draws.vectors.astype("<f8", copy=False)
    if draws.adjusted and np.array_equal(draws.in_single_precision().vectors, values):
        values = (values - draws.mean).astype("<f4")
    return {"type": values.dtype.name, "values": base64.b64encode(values.tobytes()).decode()}


def _decode_vectors(content: dict[str, Any], count: int, mean: Array) -> Array:
    kind = {"float32": "<f4", "float64": "<f8"}[content["type"]]
    values = np.frombuffer(base64.b64decode(content["values"]), kind).reshape(count, -1)
    return mean + values if content["type"] == "float32" else values


def _encode_new_effects(new: NewEffects) -> dict[str, Any]:
    each = {"values": new.values, "quantiles": new.quantiles}
    texts = {name: base64.b64encode(x.astype("<f8").tobytes()).decode() for name, x in each.items()}
    return {"mean": new.mean.tolist(), **texts}


def _decode_new_effects(content: dict[str, Any], count: int) -> NewEffects:
    mean = np.array(content["mean"], float)
    each = (base64.b64decode(content[name]) for name in ("values", "quantiles"))
    values, quantiles = (np.frombuffer(x, "<f8").reshape(count, -1, *mean.shape) for x in each)
    return NewEffects(values[:, 0], quantiles, mean)


def decode_draws(content: dict[str, Any]) -> RepresentativeDraws | None:
    """Read the draws that `encode_model` wrote, if the file has any."""
    if (draws := content["draws"]) is None:
        return None
    count = int(draws["count"])
    mean, new = np.array(draws["mean"], float), content.get("new_groups")
    kept = RepresentativeDraws(
        _decode_vectors(draws, count, mean),
        np.array(draws["weights"] or [1 / count] * count, float),
        mean,
        {name: np.array(x, float).reshape(count) for name, x in content["auxiliary"].items()},
        content["bounds"],
        bool(draws["adjusted"]),
        bool(draws["use_all_terms"]),
        draws["averaged"] and int(draws["averaged"]),
        float(content["draws_error"]),
        _decode_profile(content["profile"]),
        parameters={x["name"]: decode_scorer(x) for x in content["parameters"]},
        widest_interval=float(content["widest_interval"]),
        has_mean=bool(content["has_mean"]),
        new_groups=new and _decode_new_effects(new, count),
    )
    if (moved := content.get("calibrated")) is None:
        return kept
    count = int(draws["averaged"])
    vectors = _decode_vectors(moved, count, mean)
    new = _decode_new_effects(moved["new_groups"], count)
    first = replace(kept.take(slice(count)), vectors=vectors, new_groups=new)
    return replace(kept, calibrated=first)


def _encode_profile(profile: RowProfile) -> dict[str, Any]:
    fields = profile._asdict()
    if not profile.inputs:
        del fields["inputs"]
    return fields | {
        "means": [None if np.isnan(x) else x for x in profile.means.tolist()],
        "sds": [None if np.isnan(x) else x for x in profile.sds.tolist()],
        "parts": profile.parts and [part._asdict() for part in profile.parts],
        "parameters": {name: _encode_profile(x) for name, x in profile.parameters.items()},
    }


def _decode_profile(content: dict[str, Any]) -> RowProfile:
    parts = content["parts"] and tuple(
        Part(x["name"], tuple(map(int, x["columns"])), tuple(x["mean"])) for x in content["parts"]
    )
    others = {name: _decode_profile(x) for name, x in content["parameters"].items()}
    means, sds = np.array(content["means"], float), np.array(content["sds"], float)
    return RowProfile(**content)._replace(means=means, sds=sds, parts=parts, parameters=others)


def _json(value: Any, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, **options)


def _field(value: Any) -> str:
    """Write a field's value as JSON on one line, or a list of objects with a line for each."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(f"    {_json(item)}" for item in value) + "\n  ]"
    return _json(value)


def _digest(content: dict[str, Any]) -> str:
    """Hash the values and not the text, so that other line ends or indents leave a file valid."""
    values = json.loads(_json(content), parse_int=float)
    return hashlib.sha256(_json(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
