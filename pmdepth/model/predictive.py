"""The table of `LinearModel.predictive`, and the labels of `LinearModel.decide`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from numbers import Real

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import warn
from pmdepth.model.designs import Design
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import RowsToScore

#: ArviZ's default, for an installation that only scores and has no ArviZ.
CI_PROB = 0.89


def read_ci_prob(ci_prob: float | None) -> float:
    """Check the probability of an interval. None stands for the value in ArviZ's rcParams."""
    if ci_prob is None and find_spec("arviz_base") is not None:
        from arviz_base import rcParams

        return float(rcParams["stats.ci_prob"])
    if ci_prob is not None and not (isinstance(ci_prob, Real) and 0 < float(ci_prob) < 1):
        raise ValueError(f"ci_prob must lie between 0 and 1, both excluded; got {ci_prob!r}.")
    return CI_PROB if ci_prob is None else float(ci_prob)


def predictive_table(
    predictive: Predictive, rows: RowsToScore, ci_prob: float, coerce: bool
) -> pd.DataFrame:
    """Return the mean, the interval, the vote and ``unfamiliar``, under the rows' own index."""
    cells = np.concatenate(rows.in_blocks(partial(_summary, predictive, ci_prob)))
    percent = int(ci_prob * 100)
    names = ["mean", f"eti{percent}_lb", f"eti{percent}_ub", *["vote"] * predictive.decides]
    columns = pd.Index(names)
    if predictive.model.classes is not None and predictive.n_classes > 2:
        columns = pd.MultiIndex.from_product(
            [pd.Index(predictive.model.classes, dtype=object), names]
        )
    table = pd.DataFrame(cells[:, :-1], index=rows.index, columns=columns)
    last = "unfamiliar" if columns.nlevels == 1 else ("unfamiliar", "")
    table[last] = pd.array(cells[:, -1], dtype="boolean") if coerce else cells[:, -1] > 0
    draws, family = predictive.averaged.draws, predictive.model.family
    what = "the probability" if family.classifies else "the expected response"
    what += f", had it not been {draws.bounds}" if draws.bounds else ""
    table.attrs.update(describes=what, draws=len(draws.weights), draws_error=draws.error)
    if (outside := np.isnan(cells[:, 0]) & ~np.isnan(cells[:, -1])).any():
        warn(
            f"On {outside.sum():,} rows some draws give no valid mean under the {family.link} "
            "link, so predictive is NaN there. A log link gives one on every row."
        )
    return table


def least_cost_labels(predictive: Predictive, costs: Array, design: Design) -> Array:
    """Return the label of the decision of least expected cost on each row."""
    assert predictive.model.classes is not None
    return predictive.model.classes[predictive.decisions(design, costs)]


def _summary(predictive: Predictive, ci_prob: float, design: Design) -> Array:
    blank = design.blank[:, None]
    cells = predictive.summary(replace(design, offset=np.where(blank, 0, design.offset)), ci_prob)
    return np.where(blank, np.nan, cells)
