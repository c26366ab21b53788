"""Convert between the draws that Bambi returns and the variables of the PyMC model behind it.

The PyMC model centres the common predictors, so its intercept is the predictor at their means. It
also samples a group's effect as a standard normal, named ``*_offset``, times a scale. Bambi's
trace has the intercept at zero, and the effects without those normals. A coefficient or a scale
may itself be a function of free variables, as under a horseshoe prior.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import ancestors

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.labels import locate
from pmdepth.readers.agreement import same_values
from pmdepth.readers.pymc.graphs import GraphCopier, Node, batch_evaluator, input_names
from pmdepth.readers.pymc.source import current_values, joined_chains
from pmdepth.readers.traces import select

#: Bambi's dimension of rows, and the attribute by which it marks its traces.
ROW_DIM = "__obs__"
INTERFACE_ATTR = "modeling_interface"


OTHER_MODEL = "Is this the trace of another model, or of other data?"


def _pymc_model(model: Any) -> pm.Model:
    """Return the PyMC model of a Bambi model, without changing one that is not built yet."""
    if model.built:
        return model.backend.model
    from bambi.backend import PyMCModel

    backend = PyMCModel()
    backend.build(model)
    return backend.model


def parameters(model: Any) -> Mapping[str, Any]:
    """Return the likelihood's parameters, which Bambi 0.17 calls components."""
    return model.parameters if hasattr(model, "parameters") else model.components


def response_term(model: Any) -> Any:
    return model.response_term if hasattr(model, "response_term") else model.response_component.term


def trace_name(term: Any) -> str:
    return term.alias or term.name


@dataclass(frozen=True, eq=False)
class Backend:
    """The PyMC model of a Bambi model, and how its variables differ from the trace's."""

    model: pm.Model
    #: For each centred intercept, the training means of the columns of each common term.
    means: Mapping[str, Mapping[str, xr.DataArray]]
    #: For each non-centred effect, the name of its standard normal.
    noncentred: Mapping[str, str]
    #: The lengths of the model's dimensions, and any `pm.Data` of its priors.
    data: dict[str, Any]

    @classmethod
    def of(cls, model: Any) -> Self:
        built = _pymc_model(model)
        means = {
            trace_name(part.intercept_term): _column_means(built, list(part.common_terms.values()))
            for part in parameters(model).values()
            if model.center_predictors and getattr(part, "intercept_term", None)
            if part.common_terms
        }
        return cls(built, means, _noncentred(built), current_values(built))

    @property
    def free(self) -> list[str]:
        return [x.name for x in self.model.free_RVs]

    def dims(self, name: str) -> tuple[str, ...]:
        return tuple(self.model.named_vars_to_dims.get(name, ()))

    def trace_dims(self, name: str) -> tuple[str, ...]:
        """Return the dimensions of a variable in the order of Bambi's trace: groups last."""
        order = sorted(self.model.coords, key=lambda dim: dim.endswith("__factor_dim"))
        return tuple(dim for dim in order if dim in self.dims(name))

    @property
    def trace_names(self) -> list[str]:
        """The variables of Bambi's trace, except those that have a value for each row."""
        normals = set(self.noncentred.values())
        names = [x.name for x in self.model.free_RVs + self.model.deterministics]
        return [name for name in names if name not in normals and ROW_DIM not in self.dims(name)]

    @property
    def needed(self) -> list[str]:
        """The variables of Bambi's trace from which the free variables follow."""
        needed = {*self.free, *self.noncentred}
        needed |= {name for means in self.means.values() for name in means}
        return [name for name in self.trace_names if name in needed]

    def select(self, posterior: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
        """Return draws laid out as in Bambi's trace, with the model's levels in its order."""
        chosen = select(posterior, list(names))
        for name in map(str, list(chosen.data_vars)):
            dims, found = self.trace_dims(name), chosen[name].dims[2:]
            if set(dims) != set(found) and len(dims) == self.model[name].ndim:
                raise ValueError(
                    f"{name!r} has the dimensions {listed(found) or 'none'} in the trace and "
                    f"{listed(dims) or 'none'} in the model. {OTHER_MODEL}"
                )
            chosen[name] = chosen[name].transpose(*SAMPLE_DIMS, *dims, ...)
        for dim in set(chosen.dims) & set(self.model.coords):
            levels, own = list(self.model.coords[dim]), chosen.get_index(dim)
            positions = locate(own, levels)
            if len(own) != len(levels) or (positions < 0).any():
                raise ValueError(
                    f"The dimension {dim!r} holds {listed(own)} in the trace and "
                    f"{listed(levels)} in the model. {OTHER_MODEL}"
                )
            if list(own) != levels:
                chosen = chosen.isel({dim: positions}).assign_coords({dim: levels})
        return chosen

    def from_point(self, values: Mapping[str, Any]) -> xr.Dataset:
        """Turn one value of each of the PyMC model's free variables into a draw of Bambi's."""
        draws = {x: self._labelled(x, np.asarray(values[x], float)[None, None]) for x in self.free}
        return self.from_backend(xr.Dataset(draws))

    def move_intercepts(self, draws: xr.Dataset, sign: int) -> xr.Dataset:
        """Move the intercepts in ``draws`` to the predictors' means (1), or back to zero (-1)."""
        moved = {
            intercept: draws[intercept]
            + sign * sum((draws[name] * mean).sum(mean.dims) for name, mean in means.items())
            for intercept, means in self.means.items()
            if intercept in draws
        }
        return draws.assign(moved)

    def to_backend(self, posterior: xr.Dataset) -> xr.Dataset:
        """Return draws of the free variables, each with the PyMC model's order of dimensions.

        An effect's standard normal is recovered only if the effect is a shift plus a multiple of
        it, entry by entry. Otherwise it is left out.
        """
        draws = self.move_intercepts(self.select(posterior, self.needed), 1)
        for effect, normal in self.noncentred.items():
            wanted = draws[effect]
            if self.dims(normal) != self.dims(effect):
                continue
            shift, unit = (
                self._compute(effect, draws.assign({normal: xr.full_like(wanted, value)}))
                for value in (0, 1)
            )
            if shift is not None and unit is not None:
                solved = draws.assign({normal: (wanted - shift) / (unit - shift)})
                found = self._compute(effect, solved)
                if found is not None and same_values(found, wanted):
                    draws = solved
        return xr.Dataset({x: self._as_in_model(draws[x]) for x in self.free if x in draws})

    def from_backend(self, posterior: xr.Dataset) -> xr.Dataset:
        """Turn draws of the free variables into those of Bambi's trace, with its attribute."""
        draws = self.select(posterior, self.free)
        derived = {x: self._compute(x, draws) for x in self.trace_names if x not in draws}
        draws = self.move_intercepts(draws.assign(derived)[self.trace_names], -1)
        return draws.assign_attrs({**posterior.attrs, INTERFACE_ATTR: "bambi"})

    def graph(self, name: str) -> Node:
        """Return a variable as a function of the free ones, with its axes in the trace's order."""
        (node,), dims = GraphCopier(self.model).copy([self.model[name]]), self.dims(name)
        order = [dims.index(dim) for dim in self.trace_dims(name)]
        return node.transpose(order) if order != sorted(order) else node

    def _compute(self, name: str, draws: xr.Dataset) -> xr.DataArray | None:
        """Work out a Deterministic from draws of the free variables; None if some are missing."""
        node = GraphCopier(self.model).copy([self.model[name]])
        sources = [x for x in input_names(node) if x not in self.data]
        if not set(sources) <= set(draws):
            return None
        shape = tuple(draws.sizes[dim] for dim in SAMPLE_DIMS)
        flat = joined_chains(xr.Dataset({x: self._as_in_model(draws[x]) for x in sources}))
        (values,) = batch_evaluator(node, flat)(self.data | flat)
        own = values.shape[bool(flat) :]
        values = np.broadcast_to(values, (shape[0] * shape[1], *own)).reshape(*shape, *own)
        return self._labelled(name, values).transpose(*SAMPLE_DIMS, *self.trace_dims(name), ...)

    def _as_in_model(self, draws: xr.DataArray) -> xr.DataArray:
        return draws.transpose(*SAMPLE_DIMS, *self.dims(str(draws.name)), ...)

    def _labelled(self, name: str, draws: Array) -> xr.DataArray:
        """Give draws the model's dimensions, with ArviZ's names for those that have none."""
        dims = self.dims(name)
        unnamed = (f"{name}_dim_{axis}" for axis in range(len(dims), draws.ndim - 2))
        coords = {dim: list(self.model.coords[dim]) for dim in dims}
        return xr.DataArray(draws, coords, (*SAMPLE_DIMS, *dims, *unnamed))


def _column_means(model: pm.Model, terms: list[Any]) -> dict[str, xr.DataArray]:
    """Return the training means of each common term's columns, by which Bambi centres them."""
    # All columns are averaged at once, as Bambi does, so that single precision rounds alike.
    means = np.column_stack([term.data for term in terms]).mean(axis=0).astype(float)
    ends = np.cumsum([np.size(term.data[0]) for term in terms])
    found = {}
    for term, own in zip(terms, np.split(means, ends[:-1]), strict=True):
        # A term's own dimension comes before that of a softmax's classes.
        dims = list(model.named_vars_to_dims.get(trace_name(term), ()))[: len(term.coords)]
        found[trace_name(term)] = xr.DataArray(own if dims else own[0], dims=dims)
    return found


def _noncentred(model: pm.Model) -> dict[str, str]:
    """Return {name of an effect: name of its standard normal} for the non-centred effects."""
    free = {x.name: x for x in model.free_RVs}
    normals = {effect: free.get(f"{effect.name}_offset") for effect in model.deterministics}
    return {
        effect.name: normal.name
        for effect, normal in normals.items()
        if normal is not None and normal in ancestors([effect])
    }
