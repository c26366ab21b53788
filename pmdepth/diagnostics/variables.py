"""The coefficients, or other variables of the trace, that `summary` and the plots are asked for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.draws import with_weight
from pmdepth.core.values import SortedValues
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.labels import locate
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.points import as_vector
from pmdepth.readers.traces import flatten, select


class ChosenVariables(NamedTuple):
    """The entries that ArviZ's selection arguments pick. By default they are the coefficients."""

    data: ModelData
    #: The coefficients, followed by the ``others``.
    names: Coefficients
    #: The positions in ``names`` of the entries that are picked.
    positions: Array
    #: The variables that are asked for and are not coefficients, such as a scale, and their draws.
    others: Coefficients
    their_draws: Array

    @classmethod
    def of(
        cls,
        data: ModelData,
        var_names: str | Sequence[str] | None,
        filter_vars: str | None,
        coords: Mapping[str, Any] | None,
    ) -> Self:
        if var_names is not None and not isinstance(var_names, str):
            var_names = list(var_names)
        own, (others, draws) = data.coefficients, _other_variables(data, var_names, filter_vars)
        names = Coefficients({**own.dims, **others.dims}, {**others.coords, **own.coords})
        return cls(data, names, positions_in(names, var_names, filter_vars, coords), others, draws)

    def labels(self) -> list[str]:
        return [self.names.labels[at] for at in self.positions]

    def draws(self) -> Array:
        """Return the draws, as (chain, draw, entry)."""
        draws = self.data.draws
        if self.others.size:
            draws = np.concatenate([draws, self.their_draws], axis=-1)
        return draws[..., self.positions]

    def values(self, points: Mapping[str, Array]) -> dict[str, Array]:
        """Return each estimator's values, given its coefficients; NaN where it has none."""
        theirs = _estimates(self.data, self.others, self.their_draws) if self.others.size else {}
        blank = np.full(self.others.size, np.nan)
        return {
            name: np.append(point, theirs.get(name, blank))[self.positions]
            for name, point in points.items()
        }


def positions_in(
    names: Coefficients,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
) -> Array:
    """Return the positions in the vector that ArviZ's selection arguments pick."""
    from arviz_base import extract

    positions = names.unpack(np.arange(names.size)[None, None], SAMPLE_DIMS)
    try:
        chosen = extract(
            positions,
            var_names=var_names,
            filter_vars=filter_vars,
            sample_dims=list(SAMPLE_DIMS),
            combined=False,
            keep_dataset=True,
        ).sel(coords or {})
        return np.concatenate([x.values.ravel() for x in chosen.values()])
    except (KeyError, ValueError, re.error) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(names.labels)} ({error})."
        ) from error


def _other_variables(
    data: ModelData, var_names: str | Sequence[str] | None, filter_vars: str | None
) -> tuple[Coefficients, Array]:
    """Return the names and draws of what ``var_names`` asks for besides the coefficients."""
    posterior, own = data.posterior or xr.Dataset(), data.coefficients
    given = [var_names] if isinstance(var_names, str) else var_names or ()
    asked: list[Any] = [x for x in given if not str(x).startswith("~")]
    if filter_vars:
        pattern = re.escape if filter_vars == "like" else str
        try:
            asked = [x for x in posterior if any(re.search(pattern(y), str(x)) for y in asked)]
        except re.error as error:
            raise ValueError(f"var_names is not a valid regular expression: {error}.") from error
    if not (asked := [x for x in asked if x in posterior.data_vars and x not in own.dims]):
        return Coefficients({}, {}), data.draws[..., :0]
    chosen = select(posterior, asked)
    for dim in own.coords.keys() & chosen.dims:
        order = locate(chosen.get_index(dim), own.coords[dim])
        chosen = chosen.isel({dim: order}).assign_coords({dim: own.coords[dim]})
    return flatten(chosen)


def _estimates(data: ModelData, names: Coefficients, draws: Array) -> dict[str, Array]:
    """Return each estimator's values for variables that are not coefficients, such as a scale."""
    flat, weights = with_weight(draws, data.weights)
    at_map = np.full(names.size, np.nan)
    for name in set(names.dims) & set(data.optimum.variables):
        alone = Coefficients({name: names.dims[name]}, names.coords)
        at_map[names.slices[name]] = as_vector(alone, data.optimum.variables, "The MAP")
    found = {"map": at_map, "mean": np.average(flat, axis=0, weights=weights)}
    if data.log_density is not None:
        found["best_draw"] = draws.reshape(-1, names.size)[data.log_density.argmax()]
    return found | {"marginal_median": SortedValues.of(flat.T, weights).median()}
