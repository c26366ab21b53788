"""The draws that are saved with a model, and what they predict for new rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.designs import Design
from pmdepth.model.distributions import Observations
from pmdepth.model.families import POLE_TIE
from pmdepth.model.new_groups import NewEffects, told_apart
from pmdepth.model.predictor import AtDraws
from pmdepth.model.ranges import outside_ranges
from pmdepth.model.registry import HURDLE
from pmdepth.model.scorer import Scorer

#: A row is unfamiliar if the posterior standard deviation of its linear predictor, its *spread*,
#: exceeds the largest among the fit's rows by more than this relative tolerance.
SPREAD_TIE = 1e-9

#: The most draws that a file may hold. Choosing them takes memory in proportion to their number.
MOST_SAVED_DRAWS = 8_000


class Part(NamedTuple):
    """A term as `explain` shows it: its design columns, and its mean contribution to each output.

    The mean is over the fit's rows. An offset is a part with no columns.
    """

    name: str
    columns: tuple[int, ...]
    mean: tuple[float, ...]


class RowProfile(NamedTuple):
    """Summary statistics of a set of rows, with which other rows can be compared."""

    n_rows: int
    #: The share of the rows that is "contested", "unfamiliar" and so on, by name.
    shares: dict[str, float]
    #: The mean and standard deviation of each design column, offset and pooled covariate, as
    #: `Predictor.summarised` lists them. They are NaN where they could reveal a row.
    means: Array
    sds: Array
    #: The largest posterior standard deviation of any row's linear predictor.
    largest_spread: float
    #: For each score, the values that cut it into bands, and the number of rows in each band.
    edges: Sequence[Sequence[float]] = ()
    bands: Sequence[Sequence[int]] = ()
    #: For each factor that is a column, the number of rows at each level, and then at any other.
    levels: Sequence[Sequence[int]] = ()
    #: The terms that `explain` shows. None in a file of format version 2.
    parts: tuple[Part, ...] | None = None
    #: For each long-tailed column, by position: its standard deviation over its mean deviation.
    tails: Mapping[str, float] = {}
    #: The training rows' profile under each other parameter that is a linear predictor.
    parameters: Mapping[str, RowProfile] = {}
    #: By name, the (low, high) values of an input beyond which a row is unfamiliar.
    ranges: Mapping[str, Sequence[float]] = {}
    #: The inputs that `means` and `sds` describe, if the predictor has no design columns.
    inputs: Sequence[str] = ()
    #: For each factor of groups, the share of some columns' variance that lies between its groups.
    correlations: Mapping[str, Mapping[str, Mapping[str, float]]] = {}


@dataclass(frozen=True, eq=False)
class RepresentativeDraws:
    """Draws that stand for the whole posterior. Intervals, votes and spreads use all of them."""

    #: The (draws, coefficients) values, and their weights, which sum to 1.
    vectors: Array
    weights: Array
    #: The mean of the whole posterior.
    mean: Array
    #: Each draw's value of the response's other parameters, such as sigma.
    auxiliary: dict[str, Array] = field(default_factory=dict)
    #: Whether the observed response was "censored" or "truncated".
    bounds: str | None = None
    #: Whether a linear predictor adjusts them to `mean`: see `averaged` and `slopes_of_draws`.
    adjusted: bool = True
    #: Whether they use the terms that a small model's own coefficients have dropped.
    use_all_terms: bool = False
    #: Posterior means use only this many of the first draws; None for all. See `averaged`.
    n_averaged: int | None = None
    #: The averages' worst error on the rows that were checked: in probability, or for a regression
    #: in posterior standard deviations.
    error: float = 0.0
    #: A summary of the fit's rows. It is None only while it is being worked out.
    profile: RowProfile | None = None
    #: Whether a linear predictor shifts the draws so that their mean is `mean`.
    recentred: bool = False
    #: The other parameters that are linear predictors. In ``vectors`` they follow the main one.
    parameters: dict[str, Scorer] = field(default_factory=dict)
    #: The greatest probability of an interval for which these draws are enough.
    widest_interval: float = 0.0
    #: Whether the response has a mean in every draw of the whole posterior; see `Family.has_mean`.
    has_mean: bool = True
    #: An unseen group's effects, drawn from the model's hierarchy. Those of the other `parameters`
    #: follow the main predictor's. If there are none, each draw borrows a known group's.
    new_groups: NewEffects | None = None
    #: With many wide group effects, a copy of the first `n_averaged` draws in which those effects
    #: were moved to give the posterior's mean responses. It takes their place in `averaged`.
    calibrated: RepresentativeDraws | None = None

    @property
    def known(self) -> list[str]:
        """The names of the other parameters that the draws have, as numbers or as predictors."""
        return [*self.auxiliary, *self.parameters]

    @property
    def ranges(self) -> dict[str, Sequence[float]]:
        """The range of each input of the main predictor, and of those of the `parameters`."""
        assert self.profile is not None
        others = (self.profile.parameters[name].ranges for name in self.parameters)
        return {name: x for each in (*others, self.profile.ranges) for name, x in each.items()}

    def with_parameters(self, names: Collection[str] = ()) -> RepresentativeDraws:
        """Keep the main coefficients, and those of the named `parameters`."""
        if all(name in names for name in self.parameters):
            return self
        return self._of_predictors([True, *(name in names for name in self.parameters)])

    def of_parameter(self, name: str) -> Predictive:
        """Return the predictions of one of the other `parameters`, as a model of its own."""
        own = self._of_predictors([False, *(x == name for x in self.parameters)])
        profile = self.profile and self.profile.parameters[name]
        draws = RepresentativeDraws(own.vectors, self.weights, own.mean, profile=profile)
        return Predictive(self.parameters[name], replace(draws, new_groups=own.new_groups))

    def _of_predictors(self, wanted: Sequence[bool]) -> RepresentativeDraws:
        """Keep some of the predictors, given a mask of the main one and the other `parameters`."""

        def mask(sizes: list[int], total: int) -> Array:
            return np.repeat(wanted, [total - sum(sizes), *sizes])

        others, new = list(self.parameters.values()), self.new_groups
        kept = mask([len(x.vector) for x in others], len(self.mean))
        if new is not None:
            sizes = [x.terms.n_new_effects if x.terms else 0 for x in others]
            outputs = list(wanted) if others[0].is_linear else slice(None)
            new = new.part(outputs, mask(sizes, new.mean.shape[1]))
        return replace(
            self,
            vectors=self.vectors[:, kept],
            mean=self.mean[kept],
            parameters=dict(compress(self.parameters.items(), wanted[1:])),
            new_groups=new,
            calibrated=self.calibrated and self.calibrated._of_predictors(wanted),
        )

    @property
    def averaged(self) -> RepresentativeDraws:
        """The draws over which every probability, expected value and cost is averaged.

        A linear predictor shifts them to have the posterior's mean. The part of an average that is
        linear in the coefficients is then exact, and only the rest depends on which were chosen.
        """
        if not self.adjusted:
            return self
        first, count = slice(self.n_averaged), len(self.weights[: self.n_averaged])
        weights = self.weights if count == len(self.weights) else None
        own = self.take(first, weights)
        if moved := self.calibrated:
            own = replace(own, vectors=moved.vectors, new_groups=moved.new_groups)
        return replace(own, recentred=True)

    def take(self, which: Array | slice, weights: Array | None = None) -> RepresentativeDraws:
        """Select draws by position. Unless ``weights`` are given, they weigh the same."""
        vectors = self.vectors[which]
        return replace(
            self,
            vectors=vectors,
            weights=np.full(len(vectors), 1 / len(vectors)) if weights is None else weights,
            auxiliary={name: values[which] for name, values in self.auxiliary.items()},
            new_groups=self.new_groups and self.new_groups.take(which),
            calibrated=None,
        )

    def in_single_precision(self) -> RepresentativeDraws:
        """Round each draw's deviation from the mean, which halves its size in a file."""
        with np.errstate(over="ignore"):
            deviations = (self.vectors - self.mean).astype(np.float32)
        calibrated = self.calibrated and self.calibrated.in_single_precision()
        return replace(self, vectors=self.mean + deviations, calibrated=calibrated)


class Predictive:
    """The predictions of representative draws, made for a few rows at a time.

    ``decides`` is whether each draw picks a class or a side of the threshold, so that they vote.
    """

    def __init__(self, model: Scorer, draws: RepresentativeDraws, decides: bool = False) -> None:
        self.model, self.draws, self.decides = model, draws, decides

    @property
    def n_classes(self) -> int:
        return self.model.family.n_classes(self.model.n_outputs)

    @cached_property
    def averaged(self) -> Predictive:
        return Predictive(self.model, self.draws.averaged, self.decides)

    @cached_property
    def predictors(self) -> AtDraws:
        """The function that yields the (rows, draws, outputs) values of consecutive rows."""
        return self.model.predictor.at_draws(self.draws)

    def told_apart(self, blocks: Sequence[Design], sums: Array) -> list[Design]:
        """Return blocks of rows in which the unseen groups of one sum have effects of their own."""
        if not any(self.model.predictor.in_unseen_groups(x).any() for x in blocks):
            return list(blocks)
        return told_apart(self.model.terms, blocks, sums)

    def responses(self, eta: Array) -> Array:
        """Return each draw's class probabilities, or its expected response, on a last axis."""
        return self.model.family.of_each_class(self._of_each_output(eta))

    def mean(self, design: Design) -> Array:
        """Return the (rows, classes) posterior mean of `responses`."""
        own = self.averaged
        means = [
            np.where(own.across_pole(eta), np.nan, own.draws.weights @ own._of_each_output(eta))
            for eta in own.predictors(design)
        ]
        return self.model.family.of_each_class(np.concatenate(means))

    def across_pole(self, eta: Array) -> Array | bool:
        """Mark the rows whose draws lie on both sides of the link's pole. They have no mean."""
        if not self.model.family.link_function.decreasing:
            return False
        return abs(self.draws.weights @ np.sign(self._main(eta))) < 1 - POLE_TIE

    def decisions(self, design: Design, costs: Array, coerce: bool = False) -> Array:
        """Return the position of each row's class of least expected cost; see `read_costs`.

        A row on which some draw has no value is refused, or with ``coerce`` gets -1.
        """
        risks = self.mean(design) @ costs
        if (undefined := np.isnan(risks[:, 0])).any() and not coerce:
            raise ValueError(
                "Some draws give the predictor no value on rows such as "
                f'{listed(design.index[undefined][:3])}. Drop such rows, or pass errors="coerce" '
                "to leave them blank."
            )
        return np.where(undefined, -1, risks.argmin(axis=1))

    def observations(self, eta: Array) -> list[Observations]:
        """Return the distribution of a new observation, or of the indicator of each class."""
        family, others = self.model.family, self._others(eta)
        location = (
            self.responses(eta) if family.classifies else family.inverse_link(self._main(eta))
        )
        others = {name: values[..., 0] for name, values in others.items()}
        name, hurdle = family.without_zeros, family.zeros == HURDLE
        return [Observations.of(name, x, others, hurdle) for x in np.moveaxis(location, 2, 0)]

    def _of_each_output(self, eta: Array) -> Array:
        """Return each draw's mean for each output. If ordinal, it is P(above the cutpoint)."""
        family = self.model.family
        with np.errstate(all="ignore"):
            return family.response_mean(family.inverse_link(self._main(eta)), self._others(eta))

    def _others(self, eta: Array) -> dict[str, Array]:
        """Return the other parameters, in a shape that broadcasts against the main predictor."""
        found = {name: values[:, None] for name, values in self.draws.auxiliary.items()}
        for at, (name, own) in enumerate(self.model.predictor.parameters.items(), 1):
            found[name] = own.inverse_link(eta[..., at, None])
        return found

    def _main(self, eta: Array) -> Array:
        """Leave out the predictors of other parameters."""
        return eta[..., :1] if self.model.predictor.parameters else eta

    def votes(self, eta: Array) -> Array:
        """Return the (rows, classes) share of the draws that predicts each class."""
        decided = self.model.family.decide(self._main(eta), self.model.threshold)
        shares = [(decided == at) @ self.draws.weights for at in range(self.n_classes)]
        return np.column_stack(shares).round(14)

    def spread(self, eta: Array) -> Array:
        """Return the posterior standard deviation of each row's most uncertain output."""
        eta = self._main(eta)
        eta = np.where(eta == -np.inf, 0, eta)  # Nothing is uncertain on a row without exposure.
        if self.model.family.unordered:  # A softmax ignores a shift that all classes share.
            eta = eta - eta.mean(axis=2, keepdims=True)
        deviations = eta - (self.draws.weights @ eta)[:, None]
        return np.sqrt(self.draws.weights @ deviations**2).max(axis=1)

    def unfamiliar(self, design: Design, spread: Array) -> Array:
        """Mark the rows with a far input, or a predictor less certain than on any of the fit's."""
        assert self.draws.profile is not None
        uncertain = ~(spread <= self.draws.profile.largest_spread * (1 + SPREAD_TIE))
        return uncertain | outside_ranges(self.model, design, self.draws.ranges)
