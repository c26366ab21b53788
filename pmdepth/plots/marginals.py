"""The chosen variables' draws and estimates, for `plot_dist` and `plot_forest`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.estimators import estimators
from pmdepth.diagnostics.variables import ChosenVariables, positions_in
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.plots.canvas import misfit
from pmdepth.plots.labels import VariableEntry, entries_of, labelled
from pmdepth.plots.places import GivenFigure, Place

#: The user's ``var_names``, ``filter_vars`` and ``coords``.
Selection: TypeAlias = tuple[str | Sequence[str] | None, str | None, Mapping[str, Any] | None]


class Marginals(NamedTuple):
    """The chosen entries, and the values of each estimator that has any; NaN where it has none."""

    chosen: ChosenVariables
    entries: list[VariableEntry]
    points: dict[str, Array]

    @property
    def note(self) -> str:
        """What the legend calls the draws."""
        return "posterior" if self.chosen.data.weights is None else "weighted posterior"

    def draws(self) -> Array:
        """Return (chain, draw, entry) draws that have no weights."""
        draws, weights = self.chosen.draws(), self.chosen.data.weights
        return draws if weights is None else _resampled(draws, weights)


def marginals(
    fit: PredicateMedian,
    problem: Problem,
    points: Mapping[str, Any] | None,
    selection: Selection,
    most: int,
) -> Marginals:
    """Gather up to ``most`` entries, for a new figure."""
    chosen = ChosenVariables.of(problem.data, *selection)
    if not 0 < len(chosen.positions) <= most:
        raise ValueError(
            f"This plot holds from 1 to {most} coefficients; got {len(chosen.positions):,}. "
            "Choose some with var_names= or coords=."
        )
    return _estimated(fit, problem, points, chosen)


def marginals_on(
    figure: GivenFigure,
    fit: PredicateMedian,
    problem: Problem,
    points: Mapping[str, Any] | None,
    selection: Selection,
) -> tuple[Marginals, list[Place]]:
    """Gather the entries that a figure shows, with their places on it.

    Each variable must be there. So must each entry, on the dimensions that ``coords`` picks from.
    """
    data, (var_names, filter_vars, coords) = problem.data, selection
    known = [*data.coefficients.dims, *(data.posterior or ())]
    if not (shared := [name for name in figure.variables if name in known]):
        raise misfit(
            f"it shows {listed(figure.variables)}, and the fit has {listed(dict.fromkeys(known))}. "
            "Plot the trace that the median was found on."
        )
    if var_names is None or filter_vars or all(str(x)[:1] == "~" for x in np.ravel(var_names)):
        # A pattern or an exclusion picks among the variables that the figure shows.
        var_names, filter_vars = _picked(shared, var_names, filter_vars), None
    chosen = ChosenVariables.of(data, var_names, filter_vars, coords)
    entries = entries_of(chosen.names, chosen.positions)
    places = figure.places(entries)
    placed = [entry for entry, place in zip(entries, places, strict=True) if place]
    names = {x.name for x in placed}
    found = {(x.name, dim, str(value)) for x in placed for dim, value in x.sel.items()}
    missing = [
        labelled(x)
        for x in entries
        if x.name not in names
        or any((x.name, dim, str(x.sel[dim])) not in found for dim in x.sel.keys() & (coords or ()))
    ]
    if missing or not placed:
        raise misfit(
            f"it does not show {listed(missing) or 'what is picked'}. Pick from what it shows, "
            "with var_names= and coords=."
        )
    chosen = chosen._replace(positions=chosen.positions[[x is not None for x in places]])
    return _estimated(fit, problem, points, chosen), [x for x in places if x is not None]


def _picked(names: list[str], var_names: Any, filter_vars: str | None) -> list[str]:
    scalars = Coefficients(dict.fromkeys(names, ()), {})
    return [names[at] for at in positions_in(scalars, var_names, filter_vars, None)]


def _estimated(
    fit: PredicateMedian,
    problem: Problem,
    points: Mapping[str, Any] | None,
    chosen: ChosenVariables,
) -> Marginals:
    values = chosen.values(estimators(problem, fit, points).points)
    with_any = {name: x for name, x in values.items() if not np.isnan(x).all()}
    return Marginals(chosen, entries_of(chosen.names, chosen.positions), with_any)


def _resampled(draws: Array, weights: Array) -> Array:
    """Resample weighted draws into one chain of equally weighted ones.

    Each coefficient is resampled on its own, at evenly spaced quantiles. Nothing is random, and
    each marginal distribution function is off by at most half of one draw's share.
    """
    flat = draws.reshape(weights.size, -1)
    levels = (np.arange(weights.size) + 0.5) / weights.size
    columns = [
        np.quantile(column, levels, weights=weights.ravel(), method="inverted_cdf")
        for column in flat.T
    ]
    return np.column_stack(columns)[None]
