"""The saved file: one JSON object. The manual's reference lists its fields."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from pmdepth.core.layout import Layout
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.families import Family
from pmdepth.model.levels import spelt_number
from pmdepth.model.representative import RepresentativeDraws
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


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return a file's fields as the present version would have written them."""
    if content["version"] == 1:
        content = _from_version_1(content)
    if content["version"] == 2:
        content = _from_version_2(content)
    return content


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    absent = dict.fromkeys(["class_type", "untranslated", "terms", "kept_terms", "draws"])
    return content | absent | {"version": 2, "column_dims": [], "dropped_columns": []}


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    content = content | {"version": 3, "metadata": {}, "parameters": []}
    if content.get("untranslated"):
        note = f"This model takes design columns, because {content['untranslated']}."
        content["notes"] = [*content["notes"], note]
    if content.get("terms") is not None:
        content["factors"] = [_factor_of_version_2(x, content) for x in content["factors"]]
    if draws := content.get("draws"):
        values = np.array([draw["values"] for draw in draws], "<f8")
        content["draws"] = {
            "count": len(draws),
            "averaged": None,
            "weights": [draw["weight"] for draw in draws],
            "mean": None,
            "type": "float64",
            "values": base64.b64encode(values.tobytes()),
        }
    return {"auxiliary": {}, "bounds": None, "draws": None} | content


def _factor_of_version_2(factor: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
    """Find the dimension that a factor's labels came from.

    Its own input held labels as well as codes, and still may unless a label spells a code.
    """
    labels = factor["labels"]
    spelt = [spelt_number(str(label)) for label in labels]
    if not labels or not isinstance(factor["source"], str):
        return factor | {"dimension": None, "codes_only": False}
    dims = [dim for dim, coords in content["coords"].items() if coords == labels]
    shared = sum(other["labels"] == labels for other in content["factors"]) > 1
    taken = not dims or shared or dims[0] in content["inputs"]
    return factor | {
        "dimension": f"{factor['source']}_label" if taken else dims[0],
        "codes_only": spelt != factor["levels"] and not set(spelt).isdisjoint(factor["levels"]),
    }


T = TypeVar("T")

FORMAT = "pmdepth.median"
VERSION = 3

#: Twice the file of the largest model with 1,000 draws.
MAX_BYTES = 2**30


class DepthFacts(NamedTuple):
    """What is known of a saved model's depth."""

    depth: float
    predicates: str
    delta: float
    exact: bool
    notes: tuple[str, ...]

    @classmethod
    def of_fields(cls, content: dict[str, Any]) -> DepthFacts:
        """Pick them out of a file's fields."""
        facts = cls(*(content[field] for field in cls._fields))
        return facts._replace(notes=tuple(facts.notes))


def write_saved(
    path: File,
    model: Scorer,
    facts: DepthFacts,
    draws: RepresentativeDraws | None,
    metadata: Mapping[str, Any],
) -> None:
    """Write a model, and any draws, so that no reader sees half a file."""
    others = {} if draws is None else draws.parameters
    fields = facts._asdict() | _encode(model)
    fields["parameters"] = [{"name": name, **_encode(x)} for name, x in others.items()]
    fields |= {"draws": None} if draws is None else draws.encode()
    write_fields(path, fields, metadata, "Save fewer draws with draws=.")


def write_fields(
    path: File, fields: dict[str, Any], metadata: Mapping[str, Any], if_too_large: str
) -> None:
    """Write any rule's fields, after the format and its version and before the checksum."""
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


def read_saved(path: File, decode: Callable[[dict[str, Any]], T]) -> T:
    """Check a file of this or any earlier version, and decode its fields."""
    name = repr(os.fspath(path)) if isinstance(path, str | os.PathLike) else "The file"
    cure = "Load a file that fit.save wrote, or save the fit again."
    text = read_start(path, MAX_BYTES + 1)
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


def _checked_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's metadata in JSON's types, and refuse any that would not come back."""
    try:
        plain = json.loads(_json(dict(metadata), default=np.generic.item))
        if isinstance(metadata, Mapping) and plain == metadata:
            return plain
    except (TypeError, ValueError):
        pass
    raise TypeError(
        "metadata must be a dict with text for keys, which holds text, finite numbers, booleans, "
        "None, and lists and dicts of these. Turn anything else into text with str()."
    )


def _encode(model: Scorer) -> dict[str, Any]:
    names, columns = model.coefficients, model.columns
    terms = zip(
        names.labels, model.vector, columns.layout.columns, columns.layout.loadings, strict=True
    )
    classes, class_type = (None, None) if model.classes is None else encode_classes(model.classes)
    return {
        "family": model.family.name,
        "link": model.family.link,
        "threshold": model.threshold,
        "temperature": model.temperature,
        "classes": classes,
        "class_type": class_type,
        "columns": list(columns.names),
        "match_by_name": bool(columns.by_name),
        "column_dims": list(columns.dims),
        "offset": columns.offset,
        "offset_columns": list(columns.offset_names),
        "coefficients": [
            {
                "label": label,
                "value": float(value),
                "column": int(column) - columns.constant if column >= columns.constant else None,
                "loadings": (loadings + 0.0).tolist(),
            }
            for label, value, column, loadings in terms
        ],
        **(
            {"further": [_part(x) for x in columns.layout.further]}
            if columns.layout.further
            else {}
        ),
        "variables": [{"name": name, "dims": dims} for name, dims in names.dims.items()],
        **({"formulas": dict(names.formulas)} if names.formulas else {}),
        "coords": {dim: plain_labels(index) for dim, index in names.coords.items()},
        "kept_terms": None if model.kept_terms is None else list(model.kept_terms),
        "dropped_columns": [at - columns.constant for at in model.dropped],
        **({"terms": None} if model.terms is None else encode_terms(model.terms)),
    }


def _part(layout: Layout) -> dict[str, Any]:
    return {"columns": layout.columns.tolist(), "loadings": (layout.loadings + 0.0).tolist()}


def decode_scorer(content: dict[str, Any]) -> Scorer:
    """Read the model among the fields that `write_saved` wrote."""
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
    names = Coefficients(
        {variable["name"]: tuple(variable["dims"]) for variable in content["variables"]},
        {dim: pd.Index(values, name=dim) for dim, values in content["coords"].items()},
        content.get("formulas", {}),
    )
    return Scorer(
        np.array([term["value"] for term in terms], dtype=float),
        names,
        columns,
        Family.named(content["family"], content["link"]),
        content["classes"] and decode_classes(content["classes"], content["class_type"]),
        content["threshold"],
        content["temperature"],
        None if content["terms"] is None else decode_terms(content, constant + len(columns.names)),
        kept_terms=None if content["kept_terms"] is None else tuple(content["kept_terms"]),
        dropped=tuple(int(at) + constant for at in content["dropped_columns"]),
    )


def _json(value: Any, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, **options)


def _field(value: Any) -> str:
    """Give each object of a list its own line, and keep all else on one."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(f"    {_json(item)}" for item in value) + "\n  ]"
    return _json(value)


def _digest(content: dict[str, Any]) -> str:
    """Hash the values, not the text: other line ends, indents or number formats are no damage."""
    values = json.loads(_json(content), parse_int=float)
    return hashlib.sha256(_json(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
