"""What is needed to open the files of format versions 1 to 3, and the pickles of pmdepth 0.1.0.

The manual's page on the saved file says how those versions differ. `pmdepth.aliases` enters the
last two definitions here under the names that the pickles use.
"""

import base64
from typing import Any

import numpy as np
from scipy import sparse

from pmdepth.model.columns import Columns
from pmdepth.model.designs import Design, InputRows, read_design
from pmdepth.model.expressions import Factor
from pmdepth.model.families import Family
from pmdepth.model.intervals import CI_PROB, OUTSIDE_OF_SUBSET, OUTSIDE_OF_WHOLE, widest_interval
from pmdepth.model.levels import spelt_number
from pmdepth.model.table import as_table
from pmdepth.model.terms import Terms


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Return a file's fields as the present version would have written them."""
    if content["version"] == 1:
        absent = dict.fromkeys(["class_type", "untranslated", "terms", "kept_terms", "draws"])
        content = content | absent | {"version": 2, "column_dims": [], "dropped_columns": []}
    if content["version"] == 2:
        content = _from_version_2(content)
    return _from_version_3(content) if content["version"] == 3 else content


def _from_version_3(content: dict[str, Any]) -> dict[str, Any]:
    """Add what the draws are enough for. A profile without ``ranges`` is read as having none."""
    content = content | {"version": 4, "estimator": "predicate_median", "linear": True}
    content["parameters"] = [x | {"linear": True} for x in content.get("parameters", ())]
    if "kernel" not in content and content["classes"] is None:
        content["temperature"] = None
    if not (draws := content.get("draws")):
        return content
    is_whole = draws["mean"] is not None and draws["averaged"] is None
    weights = np.array(draws["weights"] or [1] * draws["count"], float)
    widest = widest_interval(weights, OUTSIDE_OF_WHOLE if is_whole else OUTSIDE_OF_SUBSET)
    family = Family.named(content["family"], content["link"])
    is_recorded = family.definition.tail_index in content["auxiliary"]
    if is_plain := draws["mean"] is None:
        # These are the draws of version 2, which are neither shifted nor fitted to a small model.
        values = np.frombuffer(base64.b64decode(draws["values"]), "<f8").reshape(len(weights), -1)
        draws = draws | {"mean": np.average(values, axis=0, weights=weights).tolist()}
    use_all_terms = is_plain and bool(content["dropped_columns"])
    return content | {
        "draws": draws | {"adjusted": not is_plain, "use_all_terms": use_all_terms},
        # A temperature gives the probabilities only where the draws cannot.
        "temperature": content["temperature"] if use_all_terms else None,
        # However few its draws, the file keeps the interval that it gave by default.
        "widest_interval": max(widest, CI_PROB),
        "has_mean": not is_recorded or family.has_mean(content["auxiliary"]),
    }


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    content = content | {"version": 3, "metadata": {}, "parameters": []}
    if content.get("untranslated"):
        note = f"This model takes design columns, because {content['untranslated']}."
        content["notes"] = [*content["notes"], note]
    if content.get("terms") is not None:
        content["factors"] = [_factor_of_version_2(x, content) for x in content["factors"]]
    if draws := content.get("draws"):
        content["profile"] = {"parts": None, "parameters": {}} | content["profile"]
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
    """Add to a factor the dimension of its labels, and whether its input holds only codes.

    In version 2 the input could hold labels too. It still may, unless a label spells a code.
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


class PickledFactor(Factor):
    """A factor in a pickled Pipeline, whose levels may be of any type."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


def design_with_offset(terms: Terms | None, columns: Columns, average_groups: bool, X: Any) -> Any:
    """Do the first step of a pickled Pipeline: return the design of rows, then their offset."""

    def joined(design: Design) -> Any:
        return sparse.hstack([sparse.csr_array(x) for x in (design.matrix, design.offset)])

    rows = InputRows.of(terms, as_table(X), average_groups) if terms else read_design(columns, X)
    return sparse.vstack(rows.in_blocks(joined), format="csr")
