"""Reading draws from any sampler, with a predictor that is the user's function of one draw."""

from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array, resampled
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.computed import ComputedPredictor, require_few_parameters
from pmdepth.model.families import Family
from pmdepth.model.labels import align_together
from pmdepth.model.outcomes import read_classes
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import NO_ROWS, UNLABELLED, as_table, copied_columns, given_names
from pmdepth.readers.model_data import Cloudpickled, ModelData
from pmdepth.readers.traces import Trace, flatten, select, size_of

#: The function is called at so many draws, to see which of a trace's variables it reads.
WATCHED_DRAWS = 16


@dataclass(frozen=True, eq=False)
class FunctionPredictor(Cloudpickled, ComputedPredictor):
    """A predictor that calls ``function(parameters, X)`` once for each point."""

    function: Callable[[Any, Any], Any]
    #: The variables that hold integers. None if the function takes one vector, and not a dict.
    integers: frozenset[str] | None
    #: The fit's rows, whose form later rows are given.
    like: Any
    #: The trace's variables that the function did not read on those rows.
    unread: frozenset[str] = frozenset()

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(x for x in given_names(_unlabelled(self.like)) if x not in self._settings)

    @cached_property
    def _settings(self) -> dict[Any, Any]:
        """The entries of a dict of inputs that have no value for each row, such as some knots."""
        if not isinstance(self.like, Mapping):
            return {}
        size = _length(self.like)
        return {name: x for name, x in self.like.items() if np.shape(x)[:1] != (size,)}

    @property
    def untranslated(self) -> str:
        return "its predictor is a Python function, and no file holds code"

    def compute(self, given: Any, vectors: Array) -> Array:
        each: Any = np.array(vectors)
        if self.integers is not None:
            names, variables = self.coefficients, []
            for name, values in names.split(each).items():
                variables.append(values.round().astype(int) if name in self.integers else values)
            each = (
                _Draw(zip(names.dims, x, strict=True), self.unread)
                for x in zip(*variables, strict=True)
            )
        with np.errstate(all="ignore"):
            values = np.array([np.asarray(self.function(x, given), float) for x in each])
        return values.reshape(len(vectors), -1, self.width)

    def of_rows(self, given: Any, positions: Array) -> Any:
        if not isinstance(given, Mapping):
            return given.take(positions, axis=0)
        own = {x: y for x, y in given.items() if x not in self._settings}
        size = _length(own)
        by_row = {x: y for x, y in own.items() if np.shape(y)[:1] == (size,)}
        return {**given, **{x: y.take(positions, axis=0) for x, y in by_row.items()}}

    def read_inputs(self, X: Any, options: RowOptions) -> tuple[Any, pd.Index | None, bool]:
        if self.like is None:
            raise ValueError("The predictor was given no rows X, so it cannot take new ones.")
        given, index = _copied(X, self.like)
        given = self._settings | given if self._settings else given
        try:
            self.compute(given, self.example[None])
        except (LookupError, AttributeError) as error:
            raise ValueError(
                f"The predictor could not read these rows ({error!r}). The fit's rows had "
                f"{listed(self.inputs)}. The function gets all the rows as they are, so mend or "
                "drop any that it cannot take, such as one with a missing or unseen group."
            ) from error
        return given, index, False

    def columns_of(self, given: Any, size: int) -> dict[str, Any]:
        return copied_columns(_unlabelled(given), pd.RangeIndex(size))


def read_with_function(
    trace: Trace, draws: Array | None, X: Any, family: Family, function: Any, options: Any
) -> ModelData:
    """Pair a trace, or else (chain, draw, parameter) ``draws``, with a function of one draw."""
    given, index = _copied(X, X)
    unread = frozenset[str]()
    if draws is None:
        with _explaining_conversion(given):
            used = _variables_read(trace["posterior"], function, given)
        unread = frozenset(map(str, trace["posterior"])).difference(used)
        require_few_parameters(size_of(trace["posterior"], used)[1])
        posterior = select(trace["posterior"], used)
        integers = frozenset(x for x in used if trace["posterior"][x].dtype.kind in "biu")
    else:
        require_few_parameters(draws.shape[2])
        posterior = select(xr.Dataset({"coef": ((*SAMPLE_DIMS, "parameter"), draws)}), ["coef"])
        integers = None
    names, values = flatten(posterior)
    flat = values.reshape(-1, names.size)
    predictor = FunctionPredictor(
        names, family, None, 1, False, flat[0], function, integers, given, unread
    )
    with _explaining_conversion(given):
        width = _width(predictor, given)
    classes = read_classes(options.classes, family.n_classes(width)) if family.classifies else None
    predictor = replace(predictor, classes=classes, width=width).tested_on(given)
    design = predictor.sample_of(given, index, flat, options.of_rows.coerce)
    return ModelData(values, predictor, design, posterior=trace.get("posterior"))


@contextmanager
def _explaining_conversion(given: Any) -> Iterator[None]:
    """Say what the function was given, if it fails on rows that came from another library."""
    try:
        yield
    except (TypeError, AttributeError, LookupError, pd.errors.InvalidIndexError) as error:
        if not getattr(given, "attrs", {}).get(UNLABELLED):
            raise
        raise TypeError(
            f"predictor= failed on the rows ({error!r}). It gets them as a pandas "
            f"{type(given).__name__}, even if they came from Polars or Arrow. Write it for pandas, "
            "or begin it with X = polars.from_pandas(X)."
        ) from error


def _width(predictor: FunctionPredictor, given: Any) -> int:
    """Return the number of values that the function gives each row, and refuse other shapes."""
    results: list[Any] = []

    def watched(parameters: Any, X: Any) -> float:
        results.append(predictor.function(parameters, X))
        return 0.0

    replace(predictor, function=watched).compute(given, predictor.example[None])
    shape, family = as_numbers(results[0], "The result of predictor=").shape, predictor.family
    if family.several_outputs and len(shape) == 2 and shape[1] >= 1 + family.unordered:
        return shape[1]
    if not family.several_outputs and shape[1:] in ((), (1,)) and shape[:1] > (0,):
        return 1
    wanted = "a column for each class" if family.unordered else "a column for each cutpoint"
    raise ValueError(
        f"predictor= returned shape {shape} for one draw. With family={family.name!r} it must "
        f"return {wanted if family.several_outputs else 'one number'} for each row."
    )


class _Draw(dict[str, Any]):
    """One draw of the variables that the median has. Asking for the trace's others is an error."""

    def __init__(self, values: Iterable[tuple[str, Any]], unread: frozenset[str]) -> None:
        super().__init__(values)
        self._unread = unread

    def __missing__(self, name: str) -> Any:
        if name not in self._unread:
            raise KeyError(name)
        raise ValueError(
            f"predictor= reads the parameter {name!r} only for some rows or draws. It did not when "
            "it was first tried on the fit's rows, so the median has no value for it. Read it at "
            "the top of the function, put rows that need it in X, and fit again."
        )

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._unread

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._unread else super().get(name, default)


class _Watched(UserDict[str, Any]):
    """One draw of a trace's variables, each fetched when it is read."""

    def __init__(self, posterior: xr.Dataset, at: int, read: dict[str, None]) -> None:
        super().__init__()
        self.data = {str(x): y for x, y in posterior.items() if set(SAMPLE_DIMS) <= set(y.dims)}
        self._place = dict(zip(SAMPLE_DIMS, divmod(at, posterior.sizes["draw"]), strict=True))
        self._read = read

    def __getitem__(self, name: str) -> Any:
        if name not in self.data:
            raise ValueError(
                f"predictor= asks for the parameter {name!r}. The trace has {listed(self.data)}."
            )
        self._read[name] = None
        return np.array(self.data[name].isel(self._place))[()]


def _variables_read(posterior: xr.Dataset, function: Any, given: Any) -> list[str]:
    """Name the variables that the function looks up, in the trace's order."""
    read: dict[str, None] = {}
    for at in resampled(np.ones(size_of(posterior, ())[0]), WATCHED_DRAWS):
        with np.errstate(all="ignore"):
            function(_Watched(posterior, at, read), given)
    if not read:
        raise ValueError(
            f"predictor= depends on no parameter. It is given a dict of {listed(posterior)}, then "
            "the rows, and must read at least one of those."
        )
    return [str(name) for name in posterior if name in read]


def _copied(X: Any, like: Any) -> tuple[Any, pd.Index | None]:
    """Return a copy of rows in the form of others, and their labels if they have any."""
    X = as_table(X)
    if X is None:
        return None, None
    if isinstance(X, pd.Series) and given_names(like) and not isinstance(like, pd.Series):
        X = X.to_frame().T.infer_objects()  # It is one record.
    if isinstance(like, pd.DataFrame) and not isinstance(X, pd.DataFrame):
        X = _frame(X, like.columns)
    if isinstance(like, pd.DataFrame) and set(X.columns) >= set(like.columns):
        X = X[[*like.columns, *X.columns.difference(like.columns, sort=False)]]
    if isinstance(like, pd.Series) and isinstance(X, Mapping) and "X" in X:
        X = X["X"]
    given: Any
    if isinstance(like, Mapping):
        columns, index = align_together({x: as_table(X[x]) for x in given_names(X).values()})
        rows = (x for x in columns if np.ndim(like.get(x, 0)))
        given = {
            x: np.array(y) if isinstance(y, list | pd.Series) else y for x, y in columns.items()
        }
        given = deepcopy(given | {x: np.atleast_1d(given[x]) for x in rows})
    elif isinstance(like, pd.DataFrame | pd.Series):
        given = X.copy() if isinstance(X, pd.DataFrame | pd.Series) else pd.Series(X)
        given, index = _with_categories_of(like, given), given.index
    else:
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        given = np.array(X["X"] if isinstance(X, Mapping) and "X" in X else X, ndmin=np.ndim(like))
        if given.shape[1:] != np.shape(like)[1:]:
            raise ValueError(f"X has shape {given.shape}, and the fit's rows {np.shape(like)}.")
    if not _length(given):
        raise ValueError(NO_ROWS)
    return given, index


def _frame(X: Any, columns: pd.Index) -> pd.DataFrame:
    if not isinstance(X, Mapping):
        return pd.DataFrame(np.reshape(X, (-1, len(columns))), columns=columns)
    arrays, index = align_together({name: as_table(x) for name, x in X.items()})
    one_record = not any(map(np.ndim, arrays.values()))
    frame = pd.DataFrame(arrays, [0] if one_record else index)
    return frame.rename(columns={str(name): name for name in columns})


def _with_categories_of(like: Any, rows: Any) -> Any:
    """Give categorical columns the fit's categories, so that their codes mean what they did."""
    if isinstance(like, pd.DataFrame):
        for name in like.select_dtypes("category").columns.intersection(rows.columns):
            rows[name] = _with_categories_of(like[name], rows[name])
    elif isinstance(like.dtype, pd.CategoricalDtype):
        codes = like.cat.categories.get_indexer(rows.astype(object))
        if (unseen := (codes < 0) & (rows.notna() | (not like.hasnans))).any():
            raise ValueError(
                f"{like.name!r} holds {listed(rows[unseen].unique())}, and the fit's categories "
                f"are {listed(like.cat.categories)}. A model that is not linear cannot score an "
                "unseen group. Drop such rows."
            )
        rows = pd.Series(pd.Categorical.from_codes(codes, dtype=like.dtype), rows.index)
        rows.name = like.name
    return rows


def _length(given: Any) -> int:
    """Return the number of rows: that of the longest array, if the inputs are a dict."""
    each = given.values() if isinstance(given, Mapping) else [given]
    return max((len(x) for x in each if np.ndim(x)), default=1)


def _unlabelled(given: Any) -> Any:
    """Return the inputs by name, without labels for their rows. An array is called X."""
    if isinstance(given, pd.DataFrame):
        return given.reset_index(drop=True)
    return given if given is None or isinstance(given, Mapping) else {"X": np.asarray(given)}
