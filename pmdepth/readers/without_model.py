"""Reading draws and a design that come without a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.layout import Layout
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_size
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.families import Family
from pmdepth.model.labels import as_index, is_counting, is_default, is_invented, match
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.outcomes import read_classes
from pmdepth.model.registry import FAMILIES
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import Frame, as_table, upright
from pmdepth.readers.function import read_with_function
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import Trace, flatten, select, size_of


class DesignOptions(Protocol):
    """The options of `pmdepth.median` that bear on draws without a model."""

    @property
    def coef(self) -> str | Sequence[str] | None: ...
    @property
    def intercept(self) -> str | None: ...
    @property
    def cutpoints(self) -> str | None: ...
    @property
    def family(self) -> str | None: ...
    @property
    def link(self) -> str | None: ...
    @property
    def classes(self) -> Sequence[Any] | None: ...
    @property
    def predictor(self) -> Any: ...
    @property
    def observed(self) -> str | None: ...
    @property
    def log_weights(self) -> Any: ...
    @property
    def of_rows(self) -> RowOptions: ...
    def given(self, *names: str) -> list[str]: ...


def read_array(
    draws: Any, dims: Sequence[str], require: Callable[[int, int], None] = require_size
) -> Array:
    """Return draws as float64 of shape (chain, draw, *dims). The axis of chains may be absent.

    ``require`` is given the numbers of draws and of values in each, before anything is copied.
    """
    draws = draws if hasattr(draws, "shape") else as_numbers(draws, "The array of draws")
    if len(draws.shape) not in (len(dims) + 1, len(dims) + 2):
        raise ValueError(
            f"The draws have shape {draws.shape}; expected (draw, {', '.join(dims)}) or "
            f"(chain, draw, {', '.join(dims)})."
        )
    shape = (1, *draws.shape)[-len(dims) - 2 :]
    require(math.prod(shape[:2]), math.prod(shape[2:]))
    return as_numbers(draws, "The array of draws").reshape(shape)


def select_variables(
    posterior: xr.Dataset,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
) -> xr.Dataset:
    """Keep the variables and coordinates that ArviZ's selection arguments pick."""
    from arviz_base import extract

    if on_draws := [dim for dim in SAMPLE_DIMS if dim in (coords or {})]:
        raise ValueError(
            f"coords picks coefficients, not {listed(on_draws)}. Select those first, as with "
            "idata.sel(chain=[0, 1])."
        )
    # A single label keeps its dimension, and so its place in the coefficient's name.
    picks = {dim: [at] if np.isscalar(at) else at for dim, at in (coords or {}).items()}
    chosen = posterior
    try:
        if var_names is not None:
            chosen = extract(
                posterior,
                var_names=var_names if isinstance(var_names, str) else list(var_names),
                filter_vars=filter_vars,
                sample_dims=list(SAMPLE_DIMS),
                combined=False,
                keep_dataset=True,
            )
        chosen = chosen.sel(picks)
    except (KeyError, IndexError, ValueError) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(posterior.data_vars)} ({error})."
        ) from error
    if not chosen.data_vars:
        raise ValueError(f"var_names={var_names!r} picks no variable of the posterior.")
    return chosen


def _label_array(draws: Any, X: Any, family: Family) -> xr.Dataset:
    """Turn an array of draws into a posterior, named by the draws' own columns or by X's."""
    dims = ["column", "class"] if family.unordered else ["column"]
    values = read_array(draws, dims)
    width = values.shape[2]

    frame = Frame.of(X, width)
    columns = getattr(frame.cells, "columns", None)
    names = [] if pd.api.types.is_integer_dtype(columns) else frame.names or []
    if isinstance(table := as_table(draws), pd.DataFrame):
        names = list(table.columns)
        if not table.columns.is_unique:
            match(columns, table.columns, "X", "the columns of the draws", extra=True)
    coords = {"column": pd.Index(names, tupleize_cols=False)}
    distinct = len(set(names)) == len(names) == width
    return xr.Dataset({"coef": ((*SAMPLE_DIMS, *dims), values)}, coords=coords if distinct else {})


def _parameter_names(draws: Any) -> list[str]:
    """Return the columns of a table of draws, if they are text."""
    names = list(getattr(as_table(draws), "columns", ()))
    if len(set(names)) < len(names):
        raise ValueError("The draws repeat a column's name. Give each parameter its own.")
    return names if all(isinstance(x, str) for x in names) else []


def read_without_model(trace: Trace, data: Any, X: Any, options: DesignOptions) -> ModelData:
    """Pair a trace, or if that is empty the array ``data``, with the columns of ``X``."""
    family = _read_family(X, options)
    if options.predictor is not None:
        if given := options.given("coef", "intercept", "cutpoints", "offset"):
            raise ValueError(
                f"The function in predictor= does the work of {listed(given)}. Leave that out."
            )
        draws = None if trace else read_array(data, ["parameter"])
        if draws is not None and (names := _parameter_names(data)):
            each = {
                x: (SAMPLE_DIMS, draws[..., at])
                for at, x in enumerate(names)
                if x not in SAMPLE_DIMS
            }
            trace, draws = {"posterior": xr.Dataset(each)}, None
        return read_with_function(trace, draws, X, family, options.predictor, options)
    if trace:
        weights_variable = isinstance(options.log_weights, str) and options.coef is None
        dropped = [options.log_weights] if weights_variable else []
        posterior = trace["posterior"].drop_vars(dropped, errors="ignore")
    elif options.given("coef", "intercept", "cutpoints"):
        raise ValueError(
            "coef=, intercept= and cutpoints= name variables of a trace. With an array of "
            "draws X is the whole design, a column of ones included."
        )
    else:
        posterior = _label_array(data, X, family)
    return replace(_read_variables(posterior, X, family, options), posterior=trace.get("posterior"))


def _read_family(X: Any, options: DesignOptions) -> Family:
    """Return the family, and refuse arguments that are missing or that need a model."""
    if options.predictor is not None and not callable(options.predictor):
        raise ValueError(
            "predictor= names a part of a model, so pass model= too. Without one, it is a function "
            "(parameters, X) of one draw."
        )
    if X is None and options.predictor is None:
        raise ValueError(
            "There are no rows to compare hypotheses on. Pass the model with model=, or the "
            "design X with family=."
        )
    if options.family is None:
        raise ValueError(
            f"Without model=, say what the response is with family=: one of {', '.join(FAMILIES)}."
        )
    if options.observed is not None:
        raise ValueError("observed= names a variable of a model. Pass model= too, or leave it out.")
    return Family.named(options.family, options.link)


def _read_variables(
    posterior: xr.Dataset, X: Any, family: Family, options: DesignOptions
) -> ModelData:
    intercept, cutpoints, classes = options.intercept, options.cutpoints, options.classes
    rows = options.of_rows
    constants = [name for name in (intercept, cutpoints) if name is not None]
    slopes = _slope_names(posterior, options.coef, constants)
    if (cutpoints is None) == family.ordered:
        raise ValueError("family='ordinal' and cutpoints=, the name of a variable, go together.")
    leading = [] if intercept is None else [intercept]
    variables = [*leading, *slopes, *constants[len(leading) :]]
    if set(variables) <= set(posterior.data_vars):
        require_size(*size_of(posterior, variables))
    chosen = select(posterior, variables)
    coefficients, draws = flatten(chosen)

    class_dim = _class_dim(chosen, slopes, intercept, X) if family.unordered else None
    if class_dim is not None:
        outputs = chosen.sizes[class_dim]
        classes = coefficients.coords[class_dim] if classes is None else classes
    else:
        outputs = 1 if cutpoints is None else int(np.prod(coefficients.shape(cutpoints)))
    labels = read_classes(classes, family.n_classes(outputs)) if family.classifies else None

    layout = _layout(coefficients, intercept, cutpoints, class_dim, outputs)
    offset = rows.offset
    offset_names = (offset,) if isinstance(offset, str) else ()
    X, names, named = _name_columns(chosen, coefficients, slopes, class_dim, X, offset_names)
    shared = not offset_names and np.ndim(offset) == 0
    level = (float(as_numbers(0 if offset is None else offset, "offset")),) if shared else None
    dims = (str(X.dims[1]),) if isinstance(X, xr.DataArray) and X.ndim == 2 else ()
    offsets = level and level * outputs
    columns = Columns(names, named, bool(constants), layout, offsets, offset_names, dims)
    predictor = LinearPredictor(coefficients, family, labels, columns)
    return ModelData(draws, predictor, predictor.read_sample(X, rows))


def column_names(
    coefficients: Coefficients, class_dims: Mapping[str, str | None]
) -> tuple[tuple[str, ...], bool]:
    """Name the design columns of some variables, ignoring each one's dimension of classes.

    If all their coordinates are distinct words, those are the names and the flag is true. A
    variable with numbers for coordinates gives labels such as ``beta[0]``.
    """
    short: list[str] = []
    full: list[str] = []
    named = True
    for name, class_dim in class_dims.items():
        dims = tuple(dim for dim in coefficients.dims[name] if dim != class_dim)
        labels = Coefficients({name: dims}, coefficients.coords).labels
        words = len(dims) == 1 and as_index(coefficients.coords[dims[0]]).inferred_type == "string"
        short += list(coefficients.coords[dims[0]]) if words else labels
        full += labels
        named &= words
    distinct = len(set(short)) == len(short)
    return tuple(short if distinct else full), named and distinct


def _name_columns(
    chosen: xr.Dataset,
    coefficients: Coefficients,
    slopes: list[str],
    class_dim: str | None,
    X: Any,
    offset_names: tuple[str, ...],
) -> tuple[Any, tuple[str, ...], bool]:
    """Return X with its columns last, the columns' names, and whether later rows must have those.

    The names come from the draws' coordinates if there are any, and otherwise from X.
    """
    names, named = column_names(coefficients, dict.fromkeys(slopes, class_dim))
    dims = [dim for name in slopes for dim in coefficients.dims[name] if dim != class_dim]
    X = upright(X, len(names), names, dims)
    indexes = [chosen.indexes[dim] for dim in dims if dim in chosen.indexes]
    if len(indexes) == len(dims) == len(slopes):
        named |= not any(map(is_counting, indexes)) and len(set(dims)) == len(dims)
    # If the draws have no labels, X's own are kept, so that later rows can be matched by name.
    bare = all(dim not in chosen.indexes or is_invented(dim, chosen.indexes[dim]) for dim in dims)
    own = None if bare and dims else Frame.of(X, len(names), names).names
    own = own or _own_names(Frame.of(X, len(names)), bare)
    own = own and [name for name in own if name not in offset_names]
    if own and not named and not set(own) & set(names) and len(set(own)) == len(names):
        names, named = tuple(own), True
    return X, names, named


def _own_names(frame: Frame, even_counting: bool) -> list[str] | None:
    """Return the labels of a table's columns; 1, 2, 3, ... only if ``even_counting``."""
    columns = getattr(frame.cells, "columns", None)
    if even_counting and columns is not None and not is_default(columns):
        return [str(label) for label in columns]
    return frame.names


def _slope_names(
    posterior: xr.Dataset, coef: str | Sequence[str] | None, constants: list[str]
) -> list[str]:
    if coef is None:
        names = [str(name) for name in posterior.data_vars if name not in constants]
        if len(names) != 1:
            raise ValueError(
                f"Say which of {listed(names)} multiply the columns of X with coef=, and name the "
                "intercept with intercept=. Or pass the model with model=."
            )
        return names
    names = [coef] if isinstance(coef, str) else list(coef)
    if len(set(names + constants)) < len(names + constants):
        raise ValueError(f"A variable is named twice in {listed(names + constants)}.")
    return names


def _class_dim(chosen: xr.Dataset, slopes: list[str], intercept: str | None, X: Any) -> str:
    """Find the dimension of a softmax's coefficients that runs over the classes."""
    dims = chosen[slopes[0]].dims[2:]
    shared = [str(dim) for dim in dims if all(dim in chosen[name].dims for name in slopes)]
    if intercept is not None and len(own := chosen[intercept].dims[2:]) == 1 and own[0] in shared:
        return str(own[0])
    if "class" in shared:
        return "class"
    frame = Frame.of(X, 0)
    shared = [dim for dim in shared if not set(chosen.get_index(dim)) <= set(frame.names or ())]
    size = sum(chosen[name][0, 0].size for name in slopes)
    fitting = [dim for dim in shared if size == frame.width * chosen.sizes[dim]]
    if len(shared) != 1 and len(fitting) != 1:
        raise ValueError(
            f"Cannot tell which dimension of {listed(slopes)} runs over the classes. Rename it "
            "to 'class'. Every class needs coefficients, a reference class too (zeros)."
        )
    return (fitting or shared)[0]


def _layout(
    coefficients: Coefficients,
    intercept: str | None,
    cutpoints: str | None,
    class_dim: str | None,
    outputs: int,
) -> Layout:
    """Say which column each coefficient multiplies, and which outputs it enters."""
    taken = int(intercept is not None or cutpoints is not None)
    columns: list[Array] = []
    loadings: list[Array] = []
    for name, dims in coefficients.dims.items():
        shape = coefficients.shape(name)
        size = int(np.prod(shape))
        if name == cutpoints:
            place, loading = np.zeros(size, int), -np.eye(size)
        elif class_dim is None:
            place, loading = np.arange(size), np.ones((size, outputs))
        else:
            axis = dims.index(class_dim) if class_dim in dims else len(dims) - 1
            if axis < 0 or shape[axis] != outputs:
                raise ValueError(f"{name!r} has shape {shape}; it needs {outputs}, one a class.")
            others = np.arange(size // outputs).reshape(*shape[:axis], 1, *shape[axis + 1 :])
            place = np.broadcast_to(others, shape).ravel()
            loading = np.eye(outputs)[np.indices(shape)[axis].ravel()]
        if name == intercept and place.any():
            raise ValueError(
                f"The intercept {name!r} has shape {shape}, not one number. List it in coef=, "
                "with a column of X for each group."
            )
        if name not in (intercept, cutpoints):
            place, taken = place + taken, taken + place.max() + 1
        columns.append(place)
        loadings.append(loading)
    return Layout(np.concatenate(columns), np.concatenate(loadings))
