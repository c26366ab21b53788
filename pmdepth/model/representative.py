"""The few draws that ship with a model, and what they say about new rows."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.layout import Layout
from pmdepth.model.scorer import DesignRows, Scorer
from pmdepth.model.terms import Terms

#: A row's spread must pass the greatest among the fit's rows by more than rounding.
SPREAD_TIE = 1e-9

#: The most draws that a file may hold. Choosing them takes memory in proportion to their number.
MOST_SAVED_DRAWS = 8_000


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
    """

    n_rows: int
    shares: dict[str, float]
    means: Array
    sds: Array
    largest_spread: float


@dataclass(frozen=True, eq=False)
class RepresentativeDraws:
    """Draws that stand for the whole posterior.

    Attributes
    ----------
    vectors : (draws, coefficients)
    weights : (draws,)
        They sum to 1.
    error
        How far their predictive mean is from the whole posterior's, on the worst of the fit's rows:
        as a probability, or for a regression in posterior standard deviations.
    profile
        Of the rows that the median was found on. It is None only while these draws work it out.
    auxiliary
        The (draws,) values of the other parameters on which the expected response depends.
    bounds
        Whether the observed response was "censored" or "truncated".
    """

    vectors: Array
    weights: Array
    error: float
    profile: RowProfile | None
    auxiliary: dict[str, Array] = field(default_factory=dict)
    bounds: str | None = None

    def slopes(self, layout: Layout, terms: Terms | None) -> Array:
        """Return each draw's (outputs, columns) slopes, then those of the terms' extra columns.

        In an extra column each draw takes the coefficient of one of the groups, so an unseen group
        varies as the known ones do. Terms on the same groups take the same one in a draw.
        """
        slopes = np.array([layout.slopes(vector) for vector in self.vectors])
        parts, every = [slopes], np.arange(len(slopes))[:, None]
        for term in (x for x, _, _ in (terms.flat_tables if terms else ()) if x.n_groups):
            names = repr([factor.name for factor in term.factors if factor.is_group])
            order = np.random.default_rng(zlib.crc32(names.encode())).permutation(len(slopes))
            groups = ((order + 0.5) * term.n_groups / len(slopes)).astype(int)
            columns, weights = (table[:, groups].T for table in term.by_group())
            parts.append(np.moveaxis(slopes[every, :, columns] * weights[..., None], 1, 2))
        return np.concatenate(parts, axis=2)

    def encode(self) -> dict[str, Any]:
        """Return the fields of the saved file."""
        assert self.profile is not None
        means, sds = (
            [None if np.isnan(x) else x for x in own.tolist()] for own in self.profile[2:4]
        )
        profile = self.profile._asdict() | {"means": means, "sds": sds}
        pairs = zip(self.weights.tolist(), self.vectors.tolist(), strict=True)
        return {
            "draws_error": self.error,
            "auxiliary": {name: values.tolist() for name, values in self.auxiliary.items()},
            "bounds": self.bounds,
            "profile": profile,
            "draws": [{"weight": weight, "values": vector} for weight, vector in pairs],
        }

    @classmethod
    def decode(cls, content: dict[str, Any]) -> RepresentativeDraws | None:
        """Read the fields that `encode` wrote, if the file has them."""
        if not content.get("draws"):
            return None
        profile = RowProfile(**content["profile"])
        return cls(
            np.array([draw["values"] for draw in content["draws"]], dtype=float),
            np.array([draw["weight"] for draw in content["draws"]], dtype=float),
            float(content["draws_error"]),
            profile._replace(
                means=np.array(profile.means, float), sds=np.array(profile.sds, float)
            ),
            {
                name: np.array(values, dtype=float).reshape(len(content["draws"]))
                for name, values in content.get("auxiliary", {}).items()
            },
            content.get("bounds"),
        )


class Predictive:
    """The predictions of representative draws, made for a few rows at a time.

    ``decides`` is whether the draws vote on a side of the threshold, as a classifier's do.
    """

    def __init__(self, model: Scorer, draws: RepresentativeDraws, decides: bool) -> None:
        self.model, self.draws, self.decides = model, draws, decides
        self._slopes = draws.slopes(model.columns.layout, model.terms)

    @property
    def n_classes(self) -> int:
        """The number of classes that the draws vote between."""
        return self.model.family.n_classes(self._slopes.shape[1])

    def predictors(self, design: DesignRows) -> Iterator[Array]:
        """Yield the (rows, draws, outputs) linear predictors of consecutive rows."""
        n_draws, outputs, _ = self._slopes.shape
        slopes = np.ascontiguousarray(
            self._slopes[..., : design.matrix.shape[1]].reshape(n_draws * outputs, -1).T
        )
        for part in chunks(len(design.offset), n_draws * outputs, 2**18):
            eta = (design.matrix[part] @ slopes).reshape(-1, n_draws, outputs)
            yield eta + design.offset[part, None]

    def responses(self, eta: Array) -> Array:
        """Return each draw's class probabilities, or its expected response, on a last axis."""
        auxiliary = {name: values[:, None] for name, values in self.draws.auxiliary.items()}
        return self.model.family.expected(eta, auxiliary)

    def mean(self, eta: Array) -> Array:
        """Return the posterior mean of `responses`."""
        return self.draws.weights @ self.responses(eta)

    def votes(self, eta: Array) -> Array:
        """Return the (rows, classes) share of the draws that predicts each class."""
        decided = self.model.family.decide(eta, self.model.threshold)
        shares = [(decided == at) @ self.draws.weights for at in range(self.n_classes)]
        return np.column_stack(shares).round(14)

    def spread(self, eta: Array) -> Array:
        """Return the posterior standard deviation of each row's most uncertain output."""
        eta = np.where(eta > -np.inf, eta, 0)  # Nothing is uncertain on a row without exposure.
        if self.model.family.unordered:  # A softmax ignores what all classes have in common.
            eta = eta - eta.mean(axis=2, keepdims=True)
        deviations = eta - (self.draws.weights @ eta)[:, None]
        return np.sqrt(self.draws.weights @ deviations**2).max(axis=1)

    def unfamiliar(self, spread: Array) -> Array:
        """Mark the rows whose predictor is less certain than that of any of the fit's rows."""
        assert self.draws.profile is not None
        return spread > self.draws.profile.largest_spread * (1 + SPREAD_TIE)

    def summary(self, design: DesignRows, ci_prob: float) -> Array:
        """Return a row of numbers for each row. The last is 1 if the row is unfamiliar.

        The others are the mean, the interval's ends and any vote, for each class in turn. Of two
        classes only the second is given.
        """
        tails, results = [(1 - ci_prob) / 2, (1 + ci_prob) / 2], []
        for eta in self.predictors(design):
            each, weights = self.responses(eta), self.draws.weights
            shown = slice(-1, None) if self.n_classes == 2 else slice(None)
            each = each[..., shown]
            if weights.min() == weights.max():
                ends = np.quantile(each, tails, axis=1)
            else:
                ends = np.quantile(each, tails, axis=1, weights=weights, method="inverted_cdf")
            votes = [self.votes(eta)[:, shown]] if self.decides else []
            blocks = [weights @ each, *ends, *votes]
            cells = np.stack(blocks, axis=2).reshape(len(eta), -1)
            results.append(np.column_stack([cells, self.unfamiliar(self.spread(eta))]))
        return np.concatenate(results)

    def decisions(self, design: DesignRows, costs: Array) -> Array:
        """Return the position of the class of least expected cost, by (truth, decision) costs."""
        family = self.model.family
        if not family.knows_mean(self.draws.auxiliary):
            raise ValueError(
                f"The costs of a {family.name} model depend on its share of zeros, which varies "
                "by row or is not known. Work them out from the model's posterior predictive."
            )
        return np.concatenate(
            [(self.mean(eta) @ costs).argmin(axis=1) for eta in self.predictors(design)]
        )
