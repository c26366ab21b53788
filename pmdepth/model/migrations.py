"""Bringing the fields of a file of an earlier format version up to the present one."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from pmdepth.model.levels import spelt_number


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
