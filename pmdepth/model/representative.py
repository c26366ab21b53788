"""The draws that ship with a model, and what they say about new rows."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.layout import Layout
from pmdepth.model.distributions import Observations
from pmdepth.model.registry import HURDLE
from pmdepth.model.scorer import DesignRows, Scorer
from pmdepth.model.terms import Terms

#: A row's spread must pass the greatest among the fit's rows by more than rounding.
SPREAD_TIE = 1e-9

#: The most draws that a file may hold. Choosing them takes memory in proportion to their number.
MOST_SAVED_DRAWS = 8_000


class Part(NamedTuple):
    """A term as a user would count it: its design columns, and its average for each output."""

    name: str
    columns: tuple[int, ...]
    mean: tuple[float, ...]


class RowProfile(NamedTuple):
    """Summaries of a set of rows, by which others can be compared with it. It holds no row.

    Attributes
    ----------
    n_rows
    shares
        The share of the rows that is "contested", and so on, by name.
    means, sds
        Of each design column, each offset, and each of `Terms.slopes_by_level`. NaN if withheld.
    largest_spread
        A posterior standard deviation that no row's linear predictor exceeds.
    edges, bands
        For each score, some values that cut it into bands, and the number of rows in each band.
    levels
        For each factor that is a column, the rows of each level. The last counts all other rows.
    parts
        The terms that explain a row. None in a file of format version 2.
    tails
        By the position of each long-tailed column, its standard deviation over its mean deviation.
    parameters
        The profile under each other parameter that is a linear predictor, of the training rows.
    """

    n_rows: int
    shares: dict[str, float]
    means: Array
    sds: Array
    largest_spread: float
    edges: Sequence[Sequence[float]] = ()
    bands: Sequence[Sequence[int]] = ()
    levels: Sequence[Sequence[int]] = ()
    parts: tuple[Part, ...] | None = None
    tails: Mapping[str, float] = {}
    parameters: Mapping[str, RowProfile] = {}

    def encode(self) -> dict[str, Any]:
        """Return the fields of the saved file."""
        means, sds = ([None if np.isnan(x) else x for x in own.tolist()] for own in self[2:4])
        parts = self.parts and [part._asdict() for part in self.parts]
        others = {name: own.encode() for name, own in self.parameters.items()}
        return self._asdict() | {"means": means, "sds": sds, "parts": parts, "parameters": others}

    @classmethod
    def decode(cls, content: dict[str, Any]) -> RowProfile:
        """Read the fields that `encode` wrote."""
        moments = {name: np.array(content[name], float) for name in ("means", "sds")}
        parts = content.get("parts") and tuple(
            Part(x["name"], tuple(map(int, x["columns"])), tuple(x["mean"]))
            for x in content["parts"]
        )
        others = {name: cls.decode(x) for name, x in content.get("parameters", {}).items()}
        fields: dict[str, Any] = content | moments | {"parts": parts, "parameters": others}
        return cls(**fields)


@dataclass(frozen=True, eq=False)
class RepresentativeDraws:
    """Draws that stand for the whole posterior. Intervals, votes and spreads use all of them.

    Attributes
    ----------
    vectors : (draws, coefficients)
    weights : (draws,)
        They sum to 1.
    auxiliary
        The (draws,) values of the other parameters on which the response depends.
    bounds
        Whether the observed response was "censored" or "truncated".
    mean
        The mean of the whole posterior. A file of format version 2 has none.
    n_averaged
        How many of the first draws the averages use; None for all.
    error
        How far those averages are from the whole posterior's, on the worst of the rows that were
        checked: as a probability, or for a regression in posterior standard deviations.
    profile
        Of the rows that the median was found on. It is None only while these draws work it out.
    recentred
        Whether `slopes` shifts the draws so that their mean is `mean`.
    parameters
        The model of each other parameter that is itself a linear predictor. Its coefficients
        follow the main ones in ``vectors``.
    """

    vectors: Array
    weights: Array
    auxiliary: dict[str, Array] = field(default_factory=dict)
    bounds: str | None = None
    mean: Array | None = None
    n_averaged: int | None = None
    error: float = 0.0
    profile: RowProfile | None = None
    recentred: bool = False
    parameters: dict[str, Scorer] = field(default_factory=dict)

    @property
    def known(self) -> list[str]:
        """The names of the other parameters that the draws have, as numbers or as predictors."""
        return [*self.auxiliary, *self.parameters]

    def with_parameters(self, names: Collection[str] = ()) -> RepresentativeDraws:
        """Keep the main coefficients, and those of the named `parameters`."""
        if self.mean is None or all(name in names for name in self.parameters):
            return self
        sizes = [len(x.vector) for x in self.parameters.values()]
        wanted = [True, *(name in names for name in self.parameters)]
        kept = np.repeat(wanted, [len(self.mean) - sum(sizes), *sizes])
        others = {name: x for name, x in self.parameters.items() if name in names}
        return replace(self, vectors=self.vectors[:, kept], mean=self.mean[kept], parameters=others)

    def of_parameter(self, name: str) -> Predictive:
        """Return the predictions of one of the other `parameters`, as a model of its own."""
        model, both = self.parameters[name], self.with_parameters([name])
        own, profile = (
            slice(-len(model.vector), None),
            self.profile and self.profile.parameters[name],
        )
        mean = None if both.mean is None else both.mean[own]
        draws = RepresentativeDraws(both.vectors[:, own], self.weights, mean=mean, profile=profile)
        return Predictive(model, draws)

    @property
    def averaged(self) -> RepresentativeDraws:
        """The draws over which every probability, expected value and cost is averaged.

        With their mean shifted to the posterior's, a few draws get the linear part of an average
        exactly right on every row, and only its curvature rests on the choice of draws.
        """
        if self.mean is None:
            return self
        first, count = slice(self.n_averaged), len(self.weights[: self.n_averaged])
        weights = self.weights if count == len(self.weights) else None
        return replace(self.take(first, weights), recentred=True)

    def take(self, which: Array | slice, weights: Array | None = None) -> RepresentativeDraws:
        """Select draws by position. Unless ``weights`` are given, they weigh the same."""
        vectors = self.vectors[which]
        return replace(
            self,
            vectors=vectors,
            weights=np.full(len(vectors), 1 / len(vectors)) if weights is None else weights,
            auxiliary={name: values[which] for name, values in self.auxiliary.items()},
        )

    def in_single_precision(self) -> RepresentativeDraws:
        """Round each draw's deviation from the mean, which halves its size in a file."""
        assert self.mean is not None
        with np.errstate(over="ignore"):
            deviations = (self.vectors - self.mean).astype(np.float32)
        return replace(self, vectors=self.mean + deviations)

    def slopes(self, layout: Layout, terms: Terms | None) -> Array:
        """Return each draw's (outputs, columns) slopes, then those of the terms' extra columns."""
        slopes = np.array([layout.slopes(vector) for vector in self.vectors])
        mean = None if self.mean is None else layout.slopes(self.mean)
        if terms is not None and terms.averages.shape[0]:
            slopes = np.concatenate([slopes, *_of_unseen_groups(terms, slopes, mean)], axis=2)
        if self.recentred and mean is not None:
            mean = mean if terms is None else terms.with_averages(mean)
            slopes += mean - np.tensordot(self.weights, slopes, 1)
        return slopes

    def encode(self) -> dict[str, Any]:
        """Return the fields of the saved file."""
        assert self.profile is not None
        values = self.vectors.astype("<f8", copy=False)
        if self.mean is not None and np.array_equal(self.in_single_precision().vectors, values):
            values = (values - self.mean).astype("<f4")
        return {
            "draws_error": self.error,
            "auxiliary": {name: values.tolist() for name, values in self.auxiliary.items()},
            "bounds": self.bounds,
            "profile": self.profile.encode(),
            "draws": {
                "count": len(values),
                "averaged": self.n_averaged,
                "weights": self.weights.tolist() if np.ptp(self.weights) else None,
                "mean": None if self.mean is None else self.mean.tolist(),
                "type": values.dtype.name,
                "values": base64.b64encode(values.tobytes()).decode(),
            },
        }

    @classmethod
    def decode(
        cls, content: dict[str, Any], parameters: dict[str, Scorer]
    ) -> RepresentativeDraws | None:
        """Read the fields that `encode` wrote, if the file has them."""
        if (draws := content["draws"]) is None:
            return None
        count = int(draws["count"])
        kind = {"float32": "<f4", "float64": "<f8"}[draws["type"]]
        values = np.frombuffer(base64.b64decode(draws["values"]), kind).reshape(count, -1)
        mean = None if draws["mean"] is None else np.array(draws["mean"], float)
        return cls(
            mean + values if draws["type"] == "float32" else values,
            np.array(draws["weights"] or [1 / count] * count, float),
            {name: np.array(x, float).reshape(count) for name, x in content["auxiliary"].items()},
            content["bounds"],
            mean,
            draws["averaged"] and int(draws["averaged"]),
            float(content["draws_error"]),
            RowProfile.decode(content["profile"]),
            parameters=parameters,
        )


def _of_unseen_groups(terms: Terms, slopes: Array, mean: Array | None) -> Iterator[Array]:
    """Yield the (draws, outputs, columns) slopes of each term's extra columns.

    Each draw takes the coefficient of one of the groups, so an unseen group varies as the known
    ones do. Terms on the same groups take the same one in a draw. The groups are taken at even
    steps in the order of their ``mean`` coefficients, so that few draws cover their whole range.
    """
    chosen: dict[str, Array] = {}
    for term in (x for x, _, _ in terms.flat_tables if x.n_groups):
        names = repr([factor.name for factor in term.factors if factor.is_group])
        columns, weights = term.by_group()
        if names not in chosen:
            order = np.random.default_rng(zlib.crc32(names.encode())).permutation(len(slopes))
            chosen[names] = ((order + 0.5) * term.n_groups / len(slopes)).astype(int)
            if mean is not None:
                effects = (mean[-1, columns] * weights).sum(axis=0)
                chosen[names] = effects.argsort(kind="stable")[chosen[names]]
        columns, weights = columns[:, chosen[names]].T, weights[:, chosen[names]].T
        every = np.arange(len(slopes))[:, None]
        yield np.moveaxis(slopes[every, :, columns] * weights[..., None], 1, 2)


class Predictive:
    """The predictions of representative draws, made for a few rows at a time.

    ``decides`` is whether the draws vote on a side of the threshold, as a classifier's do.
    """

    def __init__(self, model: Scorer, draws: RepresentativeDraws, decides: bool = False) -> None:
        self.model, self.draws, self.decides = model, draws, decides

    @property
    def n_classes(self) -> int:
        """The number of classes that the draws vote between."""
        return self.model.family.n_classes(len(self.model.slopes) - len(self.model.parameters))

    @cached_property
    def averaged(self) -> Predictive:
        """The predictions of the draws that averages use."""
        return Predictive(self.model, self.draws.averaged, self.decides)

    @cached_property
    def _slopes(self) -> Array:
        """The (columns, draws x outputs) slopes."""
        slopes = self.draws.slopes(self.model.columns.layout, self.model.terms)
        return np.ascontiguousarray(slopes.reshape(-1, slopes.shape[2]).T)

    def predictors(self, design: DesignRows) -> Iterator[Array]:
        """Yield the (rows, draws, outputs) linear predictors of consecutive rows."""
        slopes = self._slopes[: design.matrix.shape[1]]
        for part in chunks(len(design.offset), slopes.shape[1], 2**17):
            eta = (design.matrix[part] @ slopes).reshape(
                -1, len(self.draws.weights), design.offset.shape[1]
            )
            if design.offset[part].any():
                eta += design.offset[part, None]
            yield eta

    def responses(self, eta: Array) -> Array:
        """Return each draw's class probabilities, or its expected response, on a last axis."""
        return self.model.family.of_each_class(self._of_each_output(eta))

    def mean(self, design: DesignRows) -> Array:
        """Return the (rows, classes) posterior mean of `responses`: the number that ships."""
        own = self.averaged
        means = [own.draws.weights @ own._of_each_output(eta) for eta in own.predictors(design)]
        return self.model.family.of_each_class(np.concatenate(means))

    def decisions(self, design: DesignRows, costs: Array) -> Array:
        """Return the position of the class of least expected cost, by (truth, decision) costs."""
        return (self.mean(design) @ costs).argmin(axis=1)

    def observations(self, eta: Array) -> list[Observations]:
        """Return the distribution of a new observation, or of the indicator of each class."""
        family, others = self.model.family, self._others(eta)
        location = self.responses(eta) if family.classifies else family.mean(self._main(eta))
        others = {name: values[..., 0] for name, values in others.items()}
        name, hurdle = family.without_zeros, family.zeros == HURDLE
        return [Observations.of(name, x, others, hurdle) for x in np.moveaxis(location, 2, 0)]

    def _of_each_output(self, eta: Array) -> Array:
        family = self.model.family
        with np.errstate(all="ignore"):
            return family.response_mean(family.mean(self._main(eta)), self._others(eta))

    def _others(self, eta: Array) -> dict[str, Array]:
        """Return the other parameters, in a shape that broadcasts against the main predictor."""
        found = {name: values[:, None] for name, values in self.draws.auxiliary.items()}
        for at, (name, own) in enumerate(self.model.parameters.items(), 1):
            found[name] = own.mean(eta[..., at, None])
        return found

    def _main(self, eta: Array) -> Array:
        """Leave out the predictors of other parameters."""
        return eta[..., :1] if self.model.parameters else eta

    def votes(self, eta: Array) -> Array:
        """Return the (rows, classes) share of the draws that predicts each class."""
        decided = self.model.family.decide(self._main(eta), self.model.threshold)
        shares = [(decided == at) @ self.draws.weights for at in range(self.n_classes)]
        return np.column_stack(shares).round(14)

    def spread(self, eta: Array) -> Array:
        """Return the posterior standard deviation of each row's most uncertain output."""
        eta = self._main(eta)
        eta = np.where(eta > -np.inf, eta, 0)  # Nothing is uncertain on a row without exposure.
        if self.model.family.unordered:  # A softmax ignores what all classes have in common.
            eta = eta - eta.mean(axis=2, keepdims=True)
        deviations = eta - (self.draws.weights @ eta)[:, None]
        return np.sqrt(self.draws.weights @ deviations**2).max(axis=1)

    def unfamiliar(self, spread: Array) -> Array:
        """Mark the rows whose predictor is less certain than that of any of the fit's rows."""
        assert self.draws.profile is not None
        return spread > self.draws.profile.largest_spread * (1 + SPREAD_TIE)
