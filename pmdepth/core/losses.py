"""The cost of a decision, and the plug-in bound on what it loses to the Bayes decision."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pmdepth.core.arrays import Array

if TYPE_CHECKING:
    from pmdepth.model.families import Family


def costs(family: Family, n_classes: int, threshold: float) -> Array:
    """Return the (decided, true) loss for which the family's way of deciding is the best one.

    For a softmax, and for two classes at threshold one half, that is the error. Otherwise each
    cut that is wrongly passed costs twice the threshold, and each that is missed twice the rest.
    """
    if family.unordered:
        return 1 - np.eye(n_classes)
    above = np.subtract.outer(np.arange(n_classes), np.arange(n_classes))
    return 2 * np.where(above > 0, threshold * above, (threshold - 1) * above)


def errors(decided: Array, outcomes: Array) -> float:
    """Count the outcomes, given as (rows, classes), that are not of the class decided."""
    return float(outcomes.sum() - outcomes[np.arange(len(decided)), decided].sum())


def plugin_bound(family: Family, estimated: Array, true: Array) -> Array:
    """Bound each row's excess cost by the error in the probabilities that it was decided on."""
    if family.unordered:
        return np.abs(estimated - true).sum(axis=1)
    return 2 * np.abs(np.cumsum(estimated - true, axis=1)[:, :-1]).sum(axis=1)
