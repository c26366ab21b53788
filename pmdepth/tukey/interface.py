"""`tukey_depth` and `tukey_median`, which need only draws and no rows, and how they read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.display import Displayed
from pmdepth.fit.median import as_problem
from pmdepth.fit.result import FittedModel
from pmdepth.messages import listed
from pmdepth.model.checks import (
    MAX_TUKEY_VALUES,
    as_numbers,
    read_seed,
    require_finite,
    require_size,
)
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.progress import progress, with_progress
from pmdepth.readers.points import as_vectors
from pmdepth.readers.traces import flatten, is_trace, read_trace, select, size_of
from pmdepth.readers.weights import beside_draws, read_weights
from pmdepth.readers.without_model import read_array, select_variables
from pmdepth.tukey.depth import N_DIRECTIONS, Method, default_method, depths, random_directions
from pmdepth.tukey.median import find_median, ranked_cells
from pmdepth.tukey.whitening import WhitenedDraws

METHODS = ("auto", "exact", "refined", "random")

MAX_DIRECTIONS = 1_000_000
#: By rank, the most draws whose exact depth takes seconds a point rather than minutes.
MAX_EXACT_DRAWS = {3: 10_000, 4: 500}
#: The limit on directions x draws, which the search for a median stores sorted: 512 MiB of doubles.
MAX_RANKED = 2**26


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws of shape (chain, draw, coefficient), with (chain, draw) weights or None."""

    coefficients: Coefficients
    draws: Array
    weights: Array | None = None
    notes: tuple[str, ...] = ()
    #: The labels of a table of draws whose columns are not all named by text.
    columns: pd.Index | None = None

    def read_points(self, points: Any) -> Array:
        """Return one point or many, with the coefficients on the last axis."""
        return as_vectors(self.coefficients, points, self.columns)


def as_sample(
    data: Any,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
    log_weights: Any,
    smooth: bool,
) -> Sample:
    """Read an array, a table, a trace or a fit, and keep what ArviZ's selection arguments pick."""
    if isinstance(data, FittedModel):
        own = as_problem(data, {"log_weights": log_weights}).data
        posterior = own.coefficients.unpack(own.draws, SAMPLE_DIMS)
        sample = as_sample(posterior, var_names, filter_vars, coords, None, True)
        return replace(sample, weights=own.weights, notes=own.notes)
    trace = read_trace(data) if is_trace(data) else {}
    picked = var_names is not None or bool(coords)
    posterior = trace["posterior"] if trace else _as_posterior(data, picked)
    chosen = select_variables(posterior, var_names, filter_vars, coords)
    _require_size(*size_of(chosen, chosen.data_vars))
    coefficients, draws = flatten(select(chosen, list(map(str, chosen.data_vars))))
    importance = read_weights(beside_draws(log_weights, data), trace, draws.shape[:2], smooth)
    numbered = isinstance(data, pd.DataFrame) and not _is_named(data)
    columns = data.columns if numbered and data.shape[1] == coefficients.size else None
    return Sample(coefficients, draws, importance.weights, importance.notes, columns)


def _require_size(n_draws: int, n_values: int) -> None:
    if n_values > MAX_TUKEY_VALUES:
        raise ValueError(
            f"A draw has {n_values:,} values, and the limit for Tukey depth is "
            f"{MAX_TUKEY_VALUES}. Choose the parameters of interest with var_names."
        )
    require_size(n_draws, n_values)


def _as_posterior(data: Any, picked: bool) -> xr.Dataset:
    """Make a posterior of an array, or of a table with a variable in each column.

    If ``picked`` is true, the user selects variables, so the limit on their number is not checked.
    """

    def require(n_draws: int, n_values: int) -> None:
        _require_size(n_draws, 1 if picked else n_values)

    array = data if hasattr(data, "shape") else as_numbers(data, "The array of draws")
    if len(array.shape) == 1:
        require(len(array), 1)
        array = as_numbers(array, "The array of draws")[:, None]
    values = read_array(array, ["coefficient"], require)
    if isinstance(data, pd.DataFrame) and _is_named(data):
        columns = {name: (SAMPLE_DIMS, values[..., at]) for at, name in enumerate(data.columns)}
        if len(columns) < data.shape[1] or set(columns) & set(SAMPLE_DIMS):
            raise ValueError(
                f"Each column of the draws must be a coefficient with a name of its own; got "
                f"{listed(data.columns)}. Drop chain, draw and any repeats."
            )
        return xr.Dataset(columns)
    axes = [(dim, None) for dim in (*SAMPLE_DIMS, "column")]
    require_finite(values, "The array of draws", axes, "Drop that draw.")
    return xr.Dataset({"coef": ((*SAMPLE_DIMS, "column"), values)})


def _is_named(table: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in table.columns)


def prepare(
    sample: Sample, method: Any, n_directions: Any, random_seed: Any, for_median: bool = False
) -> tuple[WhitenedDraws, Method, np.random.Generator]:
    """Check the options; return the whitened draws, the method to use, and the generator."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}; got {method!r}.")
    if isinstance(n_directions, bool) or not isinstance(n_directions, int | np.integer):
        raise TypeError(f"n_directions must be a whole number; got {n_directions!r}.")
    if not 1 <= n_directions <= MAX_DIRECTIONS:
        raise ValueError(f"n_directions must be from 1 to {MAX_DIRECTIONS:,}; got {n_directions}.")
    rng = read_seed(random_seed)

    whitened = WhitenedDraws.of(sample.draws, sample.weights)
    n_draws, rank = whitened.white.shape
    if method == "auto" or rank <= 1:
        method = default_method(whitened)
    if method == "exact" and rank > 2 and not whitened.within(MAX_EXACT_DRAWS):
        raise ValueError(
            f"The posterior has {n_draws:,} draws in {rank} dimensions, and exact depth is limited "
            f"to {MAX_EXACT_DRAWS[3]:,} draws in three and {MAX_EXACT_DRAWS[4]} in four. Use "
            "method='refined', or fewer draws or variables."
        )
    if for_median and method != "exact":
        most = MAX_RANKED // (n_draws if method == "random" else ranked_cells(n_draws))
        if n_directions > most:
            raise ValueError(
                f"With {n_draws:,} draws, the limit of n_directions for a {method} median is "
                f"{most:,}; got {n_directions:,}. Lower it, or thin the draws."
            )
    return whitened, method, rng


@dataclass(frozen=True, eq=False)
class TukeyDepth:
    """Depths with their directions, as :func:`tukey_depth` returns with ``details=True``.

    Attributes
    ----------
    depth : float or ndarray
        One share for each point.
    direction : ndarray
        For each point a unit vector, on the last axis, such that the draws with
        ``(draw - point) @ direction >= 0`` weigh `depth`.
    method : {"exact", "refined", "random"}
        The method that was used.
    """

    depth: Any
    direction: Array
    method: str

    @property
    def exact(self) -> bool:
        """Whether `depth` is the exact Tukey depth. If not, it is an upper bound."""
        return self.method == "exact"


@dataclass(frozen=True, eq=False, repr=False)
class TukeyMedian(Displayed):
    """The point of greatest Tukey depth among the draws.

    It is made by :func:`tukey_median`, and cannot be changed.

    Attributes
    ----------
    vector : ndarray
        The point, as a read-only float64 vector in the order of the variables.
    depth : float
        Its depth, counted from `vector`.
    direction : ndarray
        A unit vector such that the draws with ``(draw - vector) @ direction >= 0`` weigh `depth`.
    method : {"exact", "refined", "random"}
        The method that was used.
    notes : tuple of str
        What was done to the input, and what to be wary of.
    """

    vector: Array
    depth: float
    direction: Array
    method: str
    notes: tuple[str, ...]
    _coefficients: Coefficients
    _counted_exactly: bool = False

    @property
    def coef(self) -> xr.Dataset:
        """The point under the trace's names, dimensions and coordinates."""
        return self._coefficients.unpack(self.vector)

    @property
    def exact(self) -> bool:
        """Whether it is proved deepest. If not, `depth` may be only an upper bound on its depth."""
        return self.method == "exact"

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame({"tukey_median": self.vector}, self._coefficients.labels)

    def _heading(self) -> list[str]:
        if self.exact:
            return [f"Tukey median, exact: depth {self.depth:.4f}"]
        bound = "" if self._counted_exactly else "at most "
        return [f"Tukey median, approximate ({self.method}): depth {bound}{self.depth:.4f}"]


@with_progress("Tukey depth")
def tukey_depth(
    points: Any,
    draws: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    log_weights: Any = None,
    smooth: bool = True,
    method: Literal["auto", "exact", "refined", "random"] = "auto",
    n_directions: int = N_DIRECTIONS,
    random_seed: int | np.random.Generator | None = 0,
    details: bool = False,
    progressbar: bool = True,
) -> Any:
    """Return each point's Tukey depth: the least share of draws in a closed halfspace holding it.

    Parameters
    ----------
    points : array, dict, DataFrame, Dataset or result
        One point, or many with the coefficients on the last axis. Names are matched where both
        sides have them. Among draws of one coefficient, each number is a point.
    draws : array, DataFrame, trace or PredicateMedian
        An array has shape (draw,), (draw, coefficient) or (chain, draw, coefficient). A fit
        stands for the draws of its coefficients, with their weights.
    var_names, filter_vars, coords : optional
        Which of the variables to use, as in ``arviz.summary``. By default, all.
    log_weights : array, DataArray or str, optional
        The log of each draw's weight, up to a constant, or the trace's variable that holds it.
    smooth : bool, default True
        Pareto-smooth the weights. False uses them as they are.
    method : {"auto", "exact", "refined", "random"}, default "auto"
        "random" takes the least share over random directions in whitened coordinates (Algorithm 3
        of Gilad-Bachrach and Burges, 2013), and "refined" improves the best of them by gradient
        descent. Both give upper bounds. "auto" is exact in one and two dimensions, up to 1,000
        draws in three and 100 in four, and refined elsewhere.
    n_directions : int, default 1000
        How many directions to sample. The refinement grows in proportion.
    random_seed : int, Generator or None, default 0
        The seed of the directions. None gives new ones at each call.
    details : bool, default False
        Also return the method that was used, and the direction that attains each depth.
    progressbar : bool, default True
        Show a progress bar once the search has run for 1.5 seconds.

    Returns
    -------
    float, ndarray or TukeyDepth
        A share in [0, 1] for each point; with ``details=True``, a `TukeyDepth`.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> square = [[0, 0], [0, 2], [2, 0], [2, 2]]
    >>> pmd.tukey_depth([[1, 1], [0, 0], [3, 1]], square)
    array([0.5 , 0.25, 0.  ])
    >>> pmd.tukey_depth([1, 1], square, details=True).exact
    True
    """
    sample = as_sample(draws, var_names, filter_vars, coords, log_weights, smooth)
    values = sample.read_points(points)
    whitened, used, rng = prepare(sample, method, n_directions, random_seed)
    directions = random_directions(rng, 0 if used == "exact" else n_directions, whitened.rank)
    with progress("Tukey depth", progressbar) as report:
        flat = values.reshape(-1, values.shape[-1])
        found, normals = depths(whitened, flat, used, directions, report)
    depth = found.reshape(values.shape[:-1]) if values.ndim > 1 else float(found[0])
    return TukeyDepth(depth, normals.reshape(values.shape), used) if details else depth


@with_progress("Tukey median")
def tukey_median(
    draws: Any,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    log_weights: Any = None,
    smooth: bool = True,
    method: Literal["auto", "exact", "refined", "random"] = "auto",
    n_directions: int = N_DIRECTIONS,
    random_seed: int | np.random.Generator | None = 0,
    progressbar: bool = True,
) -> TukeyMedian:
    """Find the point of greatest Tukey depth, a multivariate median that is affine equivariant.

    Where many points are deepest, the exact median is the one nearest the mean in the metric of
    the draws' covariance. In one dimension it is the ordinary median.

    Parameters
    ----------
    draws, var_names, filter_vars, coords, log_weights, smooth
        As for :func:`tukey_depth`.
    method : {"auto", "exact", "refined", "random"}, default "auto"
        "random" finds the deepest point on random directions in whitened coordinates (Algorithm 4
        of Gilad-Bachrach and Burges, 2013). "refined" alternates that search with one for the
        directions in which its point is shallow. Either counts its point's depth exactly, up to
        5,000 draws in three dimensions and 300 in four, and elsewhere bounds it from above by a
        fresh search. "auto" chooses as it does for :func:`tukey_depth`.
    n_directions, random_seed, progressbar
        As for :func:`tukey_depth`.

    Returns
    -------
    TukeyMedian

    Examples
    --------
    >>> import pmdepth as pmd
    >>> median = pmd.tukey_median([[0, 0], [0, 2], [2, 0], [100, 100]])
    >>> median.vector.round(6), median.depth, median.exact
    (array([1., 1.]), 0.5, True)
    """
    sample = as_sample(draws, var_names, filter_vars, coords, log_weights, smooth)
    whitened, used, rng = prepare(sample, method, n_directions, random_seed, for_median=True)
    with progress("Tukey median", progressbar) as report:
        vector, depth, direction, counted = find_median(whitened, used, n_directions, rng, report)
    vector.flags.writeable = direction.flags.writeable = False
    notes, (n_draws, size) = sample.notes, whitened.draws.shape
    if 1 < n_draws <= size and whitened.rank >= n_draws - 1:
        notes += (
            f"{n_draws} draws of {size} coefficients are the corners of a simplex, which has no "
            "centre to speak of. Take more draws, or fewer variables with var_names.",
        )
    return TukeyMedian(vector, depth, direction, used, notes, sample.coefficients, counted)
