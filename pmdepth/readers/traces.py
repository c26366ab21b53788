"""Reading a trace, whatever holds it, and the sampler's statistics in it."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array, by_column
from pmdepth.messages import listed
from pmdepth.model.checks import (
    MAX_CELLS,
    MAX_DRAWS,
    as_numbers,
    require_finite,
    require_size,
    unmasked,
)
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients

#: A trace's groups by name. ``posterior`` is there, with leading dimensions chain and draw.
Trace: TypeAlias = Mapping[str, xr.Dataset]

#: The group that keeps the labels of stacked draws, which are read as one chain.
STACKED = "stacked_draws"


def is_trace(data: Any) -> bool:
    """Whether the draws are labelled, and are not a plain array."""
    return isinstance(data, str | os.PathLike | Mapping | xr.DataArray)


def read_trace(data: Any) -> Trace:
    """Open an InferenceData, DataTree, Dataset, DataArray, dict of arrays or netCDF path."""
    from arviz_base import convert_to_datatree, dict_to_dataset

    if not is_trace(data):
        raise TypeError(
            f"Expected a trace (InferenceData, DataTree, Dataset or a netCDF path); got "
            f"{type(data).__name__}. Pass what pm.sample returned."
        )
    if isinstance(data, str | os.PathLike):
        data = _open(os.fspath(data))
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "coef")
    if isinstance(data, dict) and "posterior" not in data:
        data = dict_to_dataset(_with_chains({name: unmasked(x) for name, x in data.items()}))
    if isinstance(data, xr.DataTree) and not data.children and data.data_vars:
        data = data.to_dataset() if data.name in (None, "posterior") else {data.name: data}
    if isinstance(data, xr.Dataset):
        groups = {"posterior": data}
    else:
        tree = xr.DataTree.from_dict(data) if isinstance(data, dict) else convert_to_datatree(data)
        groups = {name: node.to_dataset() for name, node in tree.children.items()}
    if "posterior" not in groups:
        raise ValueError(
            f"The trace has no posterior group (it has {listed(groups) or 'none'}). Pass what "
            "pm.sample returned."
        )
    if "draw" not in groups["posterior"].dims and "sample" in groups["posterior"].indexes:
        groups[STACKED] = groups["posterior"]["sample"].coords.to_dataset()
    return {**groups, "posterior": _with_sample_dims(groups["posterior"])}


def size_of(posterior: xr.Dataset, names: Iterable[Any]) -> tuple[int, int]:
    """Count the draws, and the values that some variables have in each, without reading any."""
    sizes = [posterior[name].sizes for name in names if name in posterior.data_vars]
    values = sum(math.prod(n for dim, n in x.items() if dim not in SAMPLE_DIMS) for x in sizes)
    return math.prod(posterior.sizes.get(dim, 1) for dim in SAMPLE_DIMS), values


def as_trace(groups: Trace) -> Any:
    """Wrap groups in the kind of trace that the installed PyMC and Bambi take."""
    import arviz

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def select(posterior: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Return the named variables' draws, in that order, as finite float64."""
    if missing := [name for name in names if name not in posterior.data_vars]:
        raise ValueError(
            f"The posterior has no variable {listed(missing)}; it has "
            f"{listed(posterior.data_vars)}. Check the names, and that this is the model's trace."
        )
    n_draws, n_values = size_of(posterior, names)
    if n_draws > MAX_DRAWS or n_draws * n_values > MAX_CELLS:
        require_size(n_draws, n_values)
    chosen = {}
    for name in names:
        variable = posterior[name].reset_coords(drop=True)
        if not set(SAMPLE_DIMS) <= set(variable.dims):
            raise ValueError(f"{name!r} has no chain and draw dimensions, so it holds no draws.")
        variable = variable.transpose(*SAMPLE_DIMS, ...)
        values = as_numbers(variable.values, f"The variable {name!r}")
        axes = [(str(dim), variable[dim].values) for dim in variable.dims]
        require_finite(values, f"The variable {name!r}", axes, "Drop that draw or chain.")
        chosen[name] = variable.copy(data=values, deep=False)
    return xr.Dataset(chosen)


def _open(path: str) -> xr.DataTree:
    if not os.path.isfile(path):
        raise ValueError(f"There is no file {path!r}. Pass a trace, or the path of a netCDF file.")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{path!r} is not a netCDF trace ({error}). Save one with idata.to_netcdf, or convert "
            "the sampler's files with ArviZ."
        ) from error


def _with_chains(arrays: dict[str, Any]) -> dict[str, Any]:
    """Read as one chain the arrays that share their first axis only, as Stan and NumPyro give."""
    shapes = {np.shape(x)[:2] for x in arrays.values()}
    have_chains = len(shapes) <= 1 and all(len(x) == 2 for x in shapes)
    if have_chains or any(isinstance(x, xr.DataArray) for x in arrays.values()):
        return arrays
    if () in shapes or len({x[0] for x in shapes}) > 1:
        sizes = listed([f"{name} {np.shape(x)}" for name, x in arrays.items()])
        raise ValueError(
            f"The arrays have the shapes {sizes}. They must all start with the axes (chain, draw), "
            "or all with one axis of draws. Leave out those that hold no draws."
        )
    return {name: np.asarray(x)[None] for name, x in arrays.items()}


def _with_sample_dims(posterior: xr.Dataset) -> xr.Dataset:
    if "draw" not in posterior.dims and "sample" in posterior.dims:
        posterior = posterior.drop_vars(["sample", *SAMPLE_DIMS], errors="ignore")
        posterior = posterior.rename(sample="draw")
    if "draw" not in posterior.dims:
        raise ValueError(
            f"The posterior has dimensions {listed(posterior.dims) or 'none'}, and needs chain "
            "and draw. Rename them, or pass the whole trace."
        )
    return posterior if "chain" in posterior.dims else posterior.expand_dims("chain")


def flatten(posterior: xr.Dataset) -> tuple[Coefficients, Array]:
    """Name the variables of a posterior, and flatten them to (chain, draw, coefficient)."""
    dims = {str(name): tuple(map(str, var.dims[2:])) for name, var in posterior.items()}
    coords = {dim: posterior.get_index(dim) for each in dims.values() for dim in each}
    for dim, index in coords.items():
        if not index.is_unique:
            raise ValueError(
                f"The dimension {dim!r} repeats {listed(index[index.duplicated()])}. Give "
                "each coefficient its own name."
            )
    names = Coefficients(dims, coords)
    leading = [posterior.sizes.get(dim, 0) for dim in SAMPLE_DIMS]
    require_size(math.prod(leading), names.size)
    # Every trace is stored by column, as the search wants, so that its sums always round alike.
    flat = by_column(*(posterior[name].values.reshape(math.prod(leading), -1) for name in dims))
    return names, flat.reshape(*leading, -1)


#: The sign of a trace's log density is inferred from a rank correlation, if that is at least this
#: large in absolute value and this many standard errors from 0.
CLEAR, STANDARD_ERRORS = 0.3, 4


def read_log_density(trace: Trace, draws: Array) -> Array | None:
    """Return the log density of each of these draws; None if it or its sign is not known.

    PyMC's own sampler, BlackJAX, nutpie and Stan write the log density. NumPyro has the potential
    energy, which is minus the log density. PyMC and some of ArviZ's converters file that under
    ``lp`` as it is, and others change its sign, so the sign is decided from the values themselves.
    """
    values = _statistic(trace, "lp", draws)
    values = _statistic(trace, "logp", draws) if values is None else values
    if values is None:
        return None
    # The Hamiltonian energy is the kinetic energy less the log density.
    energy = _statistic(trace, "energy", draws)
    if energy is not None and (sign := _direction(values, -energy)):
        return sign * values
    sign = _direction(values, -_distances(draws))
    if any(group.attrs.get("inference_library") == "numpyro" for group in trace.values()):
        return sign * values if sign else None
    return None if sign < 0 else values


def count_divergences(trace: Trace, draws: Array) -> int | None:
    """Return how many of these draws ended in a divergence; None if the trace does not say."""
    diverging = _statistic(trace, "diverging", draws)
    return None if diverging is None else int(np.count_nonzero(diverging))


def _statistic(trace: Trace, name: str, draws: Array) -> Array | None:
    """Return a sampler statistic for the posterior's draws; None unless all of them have it."""
    stats = trace.get("sample_stats")
    if stats is None or name not in stats or set(stats[name].dims) != set(SAMPLE_DIMS):
        return None
    places = {dim: trace["posterior"][dim] for dim in SAMPLE_DIMS if dim in stats.indexes}
    values = stats[name].reindex(places).transpose(*SAMPLE_DIMS)
    whole = values.shape == draws.shape[:2] and values.notnull().all()
    return values.values.copy() if whole else None


def _distances(draws: Array) -> Array:
    """Return each draw's squared distance from the medians, in interquartile ranges."""
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=(0, 1))
    return np.square((draws - middle) / np.where(high > low, high - low, np.inf)).sum(axis=-1)


def _direction(first: Array, second: Array) -> int:
    """Return 1 if two statistics clearly rise together, -1 if one clearly falls, and else 0."""
    correlation = pd.DataFrame({0: first.ravel(), 1: second.ravel()}).corr("spearman").iloc[0, 1]
    clear = abs(correlation) >= max(CLEAR, STANDARD_ERRORS / np.sqrt(first.size))
    return int(np.sign(correlation)) if clear else 0
