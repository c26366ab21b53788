"""Choosing a small subset of the draws, saved with a median, that predicts like all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pmdepth.core.arrays import Array, resampled
from pmdepth.core.blocks import own_threads
from pmdepth.core.draws import with_weight
from pmdepth.fit.calibration import MOST_CALIBRATED, calibrated, in_every_group
from pmdepth.fit.moved_rows import (
    MOST_MOVED_COLUMNS,
    ROWS_MOVED,
    along_each_column,
    at_even_odds,
    in_new_groups,
)
from pmdepth.fit.new_groups import simulated_effects
from pmdepth.fit.problem import Problem
from pmdepth.fit.small_draws import projected_draws
from pmdepth.messages import warn
from pmdepth.model.designs import Design
from pmdepth.model.intervals import OUTSIDE_OF_SUBSET, widest_interval
from pmdepth.model.joint import can_join, joined, joint_design
from pmdepth.model.profiles import private_profile
from pmdepth.model.representative import MOST_SAVED_DRAWS, Predictive, RepresentativeDraws
from pmdepth.model.scorer import Scorer
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.model_terms import explained_terms

#: The fewest draws that are kept for intervals, and the fewest over which a mean is taken.
FEWEST_KEPT, SHORTEST_PREFIX = 256, 16

#: The errors allowed on the checked rows: absolute, in a probability; in posterior standard
#: deviations, in a regression's mean; relative, in a positive mean; and relative, in a total over
#: rows. They are stricter than the documented aims, since a new row may have a larger error.
PROBABILITY_ERROR, SD_ERROR, RELATIVE_ERROR, TOTAL_ERROR = 0.015, 0.1, 0.1, 0.01

#: The error allowed in a total over the few rows that are moved along one column.
MOVED_TOTAL_ERROR = 0.02

#: This is added to the error allowed in a probability, so that tinier ones need not be accurate.
NEGLIGIBLE = 1e-9

#: Accuracy is checked on this many of the fit's most uncertain rows, and this many pseudo-random
#: ones. Totals are checked over groups of `ROWS_IN_A_TOTAL` consecutive rows.
UNCERTAIN_ROWS, OTHER_ROWS, ROWS_IN_A_TOTAL = 128, 512, 128

#: The features for `balanced_order` come from about this many linear predictors.
BALANCED_OUTPUTS = 256

#: The interval of an unseen group is mostly that of its simulated effects. So the draws are also
#: balanced at the ends of the usual intervals, with this weight beside the other features.
TAILS, TAIL_WEIGHT = (0.025, 0.055, 0.1, 0.25, 0.75, 0.9, 0.945, 0.975), 4

#: How often `balanced_order` visits each pair of draws. Later swaps can make earlier ones poor.
SWEEPS = 3

#: If averages would take more numbers than this, as draws x coefficients, group effects are
#: calibrated so that fewer draws will do. A query of so many is 2 MB long.
MANY_NUMBERS = 100_000

#: Calibrated draws are also checked on so many rows that were put into groups at random.
HELD_OUT_ROWS = 1_024

#: Draws are stored in single precision if that moves no predictor by so many standard deviations.
ROUNDING_ERROR = 1e-4


@own_threads()
def choose_draws(
    problem: Problem, model: Scorer, whole: RepresentativeDraws, most: int | None = None
) -> RepresentativeDraws:
    """Choose the draws to save from the `whole_posterior`, up to ``most`` if that is given."""
    design, joint = problem.data.design, joined(model, whole.parameters)
    if whole.parameters:
        # Only the training rows are sure to have the inputs of the other parameters.
        training = problem.data.parameters[next(iter(whole.parameters))].design
        design = joint_design(joint.predictor, training).without_blanks()
    rows = _rows_to_check(Predictive(joint, whole.take(resampled(whole.weights, 32))), design)
    draws = whole
    if len(whole.weights) > (most or FEWEST_KEPT):
        draws = _shortest_accurate(Predictive(joint, whole), rows, design, most)
    if model.is_linear and _survives_rounding(Predictive(joint, draws), rows):
        draws = draws.in_single_precision()
    return draws


@own_threads()
def with_profile(
    problem: Problem, model: Scorer, draws: RepresentativeDraws
) -> RepresentativeDraws:
    """Add to the chosen draws a summary of the fit's rows, which takes a pass over them."""
    decides = model.family.classifies or problem.predicates == "decision"
    main = Predictive(model, draws.with_parameters(), decides)
    terms = explained_terms(problem.data, model) if model.is_linear else {}
    profile = private_profile(main, _as_new_rows(model, problem.data.design), terms)
    others = {
        name: private_profile(draws.of_parameter(name), problem.data.parameters[name].design, {})
        for name in draws.parameters
    }
    return replace(draws, profile=profile._replace(parameters=others))


def _as_new_rows(model: Scorer, design: Design) -> Design:
    """Return the design without observation-level effects, which new rows will not have."""
    if model.terms is None or not model.terms.own_effects:
        return design
    return design.changed(partial(joint_design, model.predictor))


def whole_posterior(problem: Problem, model: Scorer) -> RepresentativeDraws:
    """Return all draws of positive weight, with the other parameters that predictions need."""
    data, posterior = problem.data, problem.posterior
    vectors, weights = posterior.draws, posterior.weights / posterior.total
    others = {
        name: x
        for name, x in data.parameters.items()
        if can_join(model.predictor) and can_join(x.predictor)
    }
    if others:
        theirs = [with_weight(x.draws, data.weights)[0] for x in others.values()]
        vectors = np.hstack([vectors, *theirs])
    auxiliary = {
        name: with_weight(np.asarray(data.auxiliary[name], float)[..., None], data.weights)[0][:, 0]
        for name in data.family.all_parameters
        if name in data.auxiliary
    }
    if model.dropped:
        vectors = projected_draws(model, vectors, weights, auxiliary, data.design)
    draws = RepresentativeDraws(vectors, weights, weights @ vectors, auxiliary, data.bounds)
    # A formula may have no value where its parameters are zero, so it takes a draw.
    parameters = {
        name: Scorer(x.predictor, np.where(model.is_linear, 0.0, x.draws[0, 0]), 0.5)
        for name, x in others.items()
    }
    return replace(
        draws,
        parameters=parameters,
        widest_interval=widest_interval(weights),
        has_mean=has_mean(data),
        new_groups=simulated_effects([data, *others.values()], joined(model, parameters), draws),
    )


def has_mean(data: ModelData) -> bool:
    """Whether every draw gives the response a mean. Without the model, the family's name says."""
    if data.model is None and not data.auxiliary:
        return True
    weighed = slice(None) if data.weights is None else data.weights > 0
    return data.family.has_mean({name: x[weighed] for name, x in data.auxiliary.items()})


def _rows_to_check(few: Predictive, design: Design) -> Design:
    """Pick the most uncertain rows and a pseudo-random sample, whatever their order or units."""
    spread, first, second = np.concatenate(design.in_blocks(partial(_traits, few))).T
    scale = spread.max() or 1.0
    # The fractional part of a large multiple is a hash of the row that rounding barely changes.
    keys = 1000 * (np.pi * spread + np.e * first + second) / scale + 0.5**0.5
    distinct = np.unique((keys % 1).round(7), return_index=True)[1]
    picked = np.arange(len(distinct)) < OTHER_ROWS
    picked[np.argsort(-(spread[distinct] / scale).round(7), kind="stable")[:UNCERTAIN_ROWS]] = True
    rows = design.take(np.sort(distinct[picked]))
    return rows.take(distinct[picked].argsort().argsort())


def _traits(few: Predictive, design: Design) -> Array:
    """Return each row's posterior sd, and its linear predictor under the first and last draws."""
    parts = [
        np.column_stack([few.spread(eta), np.nan_to_num(eta[:, [0, -1], -1], neginf=0)])
        for eta in few.predictors(design)
    ]
    return np.concatenate(parts)


def _shortest_accurate(
    whole: Predictive, rows: Design, design: Design, most: int | None
) -> RepresentativeDraws:
    """Order the draws by `balanced_order`, and find how few of the first predict accurately.

    They are balanced on the rows of `along_each_column` too only if they fail on those.
    """
    weights, features = whole.draws.weights, _features(whole, rows)
    if not whole.model.is_linear:  # A parameter that these rows do not show may matter on others.
        features = np.hstack([features, _of_parameters(whole.draws)])
    unseen = in_new_groups(whole, rows)
    if (new := whole.draws.new_groups) is not None and unseen:
        # A total over many unseen groups varies as the medians of their effects do.
        centres = replace(whole.draws, new_groups=replace(new, values=new.medians))
        of_totals = _features(Predictive(whole.model, centres), unseen[0], TAILS) / 2
        features = np.hstack([features, _features(whole, unseen[0], TAILS), of_totals])
    checks = [_AccuracyCheck(whole, x) for x in (rows, *at_even_odds(whole, rows))]
    checks += [_AccuracyCheck(whole, x, simulated=new is not None) for x in unseen]
    order, prefix = _first_to_pass(whole, features, checks, most)
    of_rows = checks.copy()
    if prefix is not whole and (moved := along_each_column(whole, rows, design)) is not None:
        checks.append(_AccuracyCheck(whole, moved, ROWS_MOVED, MOVED_TOTAL_ERROR))
        if not checks[-1].passes(prefix):
            # With many columns, half of them are held out for the check.
            first = moved.take(slice(MOST_MOVED_COLUMNS * ROWS_MOVED))
            features = np.hstack([features, _features(whole, first)])
            order, prefix = _first_to_pass(whole, features, checks, most)
    if whole.model.is_linear and unseen and prefix.draws.vectors.size > MANY_NUMBERS:
        if (moved := along_each_column(whole, rows, design, of_groups=False)) is not None:
            of_rows.append(_AccuracyCheck(whole, moved, ROWS_MOVED, MOVED_TOTAL_ERROR))
        fewer = order[: len(prefix.draws.weights) // 2]
        if found := _first_calibrated(whole, fewer, unseen[0], design, of_rows):
            prefix, checks = found, of_rows
    if prefix is whole:
        return whole.draws
    length, error = len(prefix.draws.weights), checks[0].error(prefix)
    if length == min(most or MOST_SAVED_DRAWS, len(order)) and not _all_pass(checks, prefix):
        unit = "in a probability" if whole.model.family.classifies else "standard deviations"
        warn(
            f"{length:,} draws are too few to stand for this posterior. On the fit's rows they "
            f"miss its mean by up to {error:.2g} {unit}. Rare events, totals and rows unlike the "
            "fit's may be far off."
            + (" Leave draws= out, to keep as many as are needed." if most else "")
        )
    kept = whole.draws.take(order[: most or max(length, FEWEST_KEPT)])
    widest = min(widest_interval(kept.weights, OUTSIDE_OF_SUBSET), widest_interval(weights))
    kept = replace(kept, calibrated=prefix.draws.calibrated)
    return replace(kept, n_averaged=length, error=error, widest_interval=widest)


def _first_calibrated(
    whole: Predictive,
    order: Array,
    unseen: Design,
    design: Design,
    checks: Sequence[_AccuracyCheck],
) -> Predictive | None:
    """Return the shortest prefix of ``order`` that passes once it is `calibrated`, if any does.

    It is checked on other rows than those that it was calibrated on.
    """
    rows, others = (in_every_group(whole, unseen, design, seed) for seed in (0, 1))
    for even in at_even_odds(whole, rows):
        twice = rows.take(np.tile(np.arange(len(rows)), 2))
        rows = replace(twice, offset=np.vstack([rows.offset, even.offset]))
    longest = min(len(order), FEWEST_KEPT, MOST_CALIBRATED // rows.offset.size)
    if not (lengths := prefix_lengths(longest + 1)):
        return None
    target = _AccuracyCheck(whole, rows)
    held_out = _AccuracyCheck(whole, others.take(slice(HELD_OUT_ROWS)))
    for length in lengths:
        first = whole.draws.take(order[:length])
        moved = calibrated(Predictive(whole.model, first), rows, target.means, target.allowed)
        prefix = Predictive(whole.model, replace(first, calibrated=moved))
        if _all_pass([*checks, held_out], prefix):
            return prefix
    return None


def _first_to_pass(
    whole: Predictive, features: Array, checks: Sequence[_AccuracyCheck], most: int | None
) -> tuple[Array, Predictive]:
    """Return the draws' order, and its shortest prefix that passes, or else the longest allowed."""
    weights = whole.draws.weights
    count = min(len(weights), MOST_SAVED_DRAWS)
    uneven = np.ptp(weights) or count < len(weights)
    candidates = resampled(weights, count) if uneven else np.arange(count)
    order, longest = candidates[balanced_order(features[candidates])], min(count, most or count)
    # No shift mends the draws of a model that is not linear, so its averages use all that are kept.
    shortest = SHORTEST_PREFIX if whole.model.is_linear else FEWEST_KEPT
    for length in (*(x for x in prefix_lengths(longest) if x >= shortest), longest):
        if length == len(weights):
            return order, whole
        prefix = Predictive(whole.model, whole.draws.take(order[:length]))
        if _all_pass(checks, prefix):
            break
    return order, prefix


def _all_pass(checks: Sequence[_AccuracyCheck], prefix: Predictive) -> bool:
    return all(check.passes(prefix) for check in checks)


class _AccuracyCheck:
    """The whole posterior's means on some rows, against which those of fewer draws are checked.

    A regression's mean over ``simulated`` effects can rest on a few extreme draws. It need only be
    matched to within two of its own standard errors.
    """

    def __init__(
        self,
        whole: Predictive,
        rows: Design,
        rows_in_a_total: int = ROWS_IN_A_TOTAL,
        total_error: float = TOTAL_ERROR,
        simulated: bool = False,
    ) -> None:
        self.starts, self.total_error = np.arange(0, len(rows), rows_in_a_total), total_error
        family, weights = whole.model.family, whole.draws.weights
        means, sds, positive = [], [], family.classifies or family.link_function.multiplicative
        for eta in whole.averaged.predictors(rows):
            each = whole.responses(eta).clip(-1e150, 1e150)
            means.append(np.where(whole.across_pole(eta), np.nan, weights @ each))
            if not family.classifies:
                sds.append(np.sqrt(weights @ (each - means[-1][:, None]) ** 2))
        self.rows, self.means = rows, np.concatenate(means)
        self.units = np.concatenate(sds) + 1e-9 * abs(self.means) + 1e-300 if sds else np.ones(1)
        self.allowed = self.units * (PROBABILITY_ERROR if family.classifies else SD_ERROR)
        self.floor = NEGLIGIBLE * family.classifies
        if positive or family.definition.positive or not family.definition.on_response_scale:
            self.allowed = np.minimum(self.allowed, RELATIVE_ERROR * abs(self.means) + self.floor)
        self.noise = np.zeros(self.means.shape)
        if simulated and sds:
            self.noise = np.nan_to_num(2 * self.units * np.linalg.norm(weights))

    def error(self, prefix: Predictive) -> float:
        """Return the largest error: in a probability, or in posterior standard deviations."""
        return float(np.nanmax(abs(self._misses(prefix)) / self.units, initial=0))

    def passes(self, prefix: Predictive) -> bool:
        """Whether every row is accurate, and every total of consecutive rows."""
        misses, starts = self._misses(prefix), self.starts
        missed = np.add.reduceat(misses.clip(-1e150, 1e150), starts)
        totals = np.add.reduceat(np.nan_to_num(abs(self.means)), starts)
        allowed = np.maximum(self.total_error * totals, np.add.reduceat(self.noise, starts))
        rows_fail = abs(misses) > np.maximum(self.allowed, self.noise)
        return not (rows_fail.any() or (abs(missed) > allowed + self.floor).any())

    def _misses(self, prefix: Predictive) -> Array:
        """Return the error in each mean. It is infinite where only one of the two means exists."""
        means = prefix.mean(self.rows).clip(-1e150, 1e150)
        both_or_neither = np.isnan(means) == np.isnan(self.means)
        return np.where(both_or_neither, np.nan_to_num(means - self.means), np.inf)


def _features(whole: Predictive, rows: Design, tails: Sequence[float] = ()) -> Array:
    """Return the (draws, features) to balance: responses, totals, squares and smoothed CDFs.

    With ``tails``, the exact CDFs at those quantiles take the place of the smoothed ones.
    """
    outputs, weights = rows.offset.shape[1], whole.draws.weights
    # At most half of the rows are used, so that the others are held out for the accuracy check.
    some = rows.take(np.arange(0, len(rows), max(len(rows) * outputs // BALANCED_OUTPUTS, 2)))
    eta = np.concatenate(list(whole.predictors(some)))
    responses = np.nan_to_num(whole.responses(eta)).clip(-1e150, 1e150)
    responses = np.concatenate([responses, responses.sum(axis=0, keepdims=True)])
    linear = _standardised(np.nan_to_num(eta, neginf=0), weights)
    responses = _standardised(responses, weights)
    # If there are few linear predictors, each one's CDF is taken at several random points.
    cuts = np.random.default_rng(0).normal(size=max(BALANCED_OUTPUTS, linear.shape[1]))
    linear = linear[:, np.arange(len(cuts)) % linear.shape[1]]
    below = np.tanh(2 * (linear - cuts))
    if tails:
        shares = np.random.default_rng(0).choice(tails, len(cuts))
        order = linear[resampled(weights, min(len(weights), MOST_SAVED_DRAWS))].T.copy()
        order.sort()
        cuts = order[np.arange(len(cuts)), (shares * order.shape[1]).astype(int)]
        below = TAIL_WEIGHT * (linear < cuts) / np.sqrt(shares * (1 - shares))
    features = np.hstack([below, linear**2 / 2, responses / 2])
    return features - weights @ features


def _of_parameters(draws: RepresentativeDraws) -> Array:
    """Return the (draws, features) smoothed CDFs of the parameters, to balance."""
    count = max(BALANCED_OUTPUTS, size := draws.vectors.shape[1])
    values = _standardised(draws.vectors[None], draws.weights)[:, np.arange(count) % size]
    features = np.tanh(2 * (values - np.random.default_rng(0).normal(size=count)))
    return (features - draws.weights @ features) * (BALANCED_OUTPUTS / count) ** 0.5


def _standardised(values: Array, weights: Array) -> Array:
    """Standardise (rows, draws, outputs) values over the draws, and give each draw one row."""
    values = np.moveaxis(values, 1, 0).reshape(len(weights), -1)
    deviations = values - weights @ values
    sds = np.sqrt(weights @ deviations**2)
    return deviations / np.where(sds > 1e-12 * np.abs(values).max(axis=0), sds, np.inf)


def _survives_rounding(exact: Predictive, rows: Design) -> bool:
    """Tell whether single precision is enough. It is not where large coefficients cancel."""
    rounded = Predictive(exact.model, exact.draws.in_single_precision())
    rows = replace(rows, offset=np.zeros(rows.offset.shape))
    with np.errstate(invalid="ignore"):
        return all(
            (abs(eta - other).max(axis=(1, 2)) <= ROUNDING_ERROR * exact.spread(eta)).all()
            for eta, other in zip(exact.predictors(rows), rounded.predictors(rows), strict=True)
        )


def prefix_lengths(n_draws: int) -> list[int]:
    """Return the lengths 16, 32, 64 and so on that are less than ``n_draws``."""
    lengths = SHORTEST_PREFIX << np.arange(n_draws.bit_length())
    return lengths[lengths < n_draws].tolist()


def balanced_order(features: Array) -> Array:
    """Order equally weighted draws so that the first 16, 32, 64, ... have nearly the mean of all.

    ``features`` is (draws, features), with means of 0. The draws are paired, and of each pair the
    one goes first that keeps the first half's sum nearest zero. That half is then halved in turn.
    This follows Dwivedi and Mackey, *Kernel Thinning* (2021), with explicit features.
    """
    order = np.random.default_rng(0).permutation(len(features))
    before = len(order)
    for length in reversed(prefix_lengths(len(order))):
        # Each draw that is to leave the prefix is paired with one that is to stay.
        stays, leaves = order[: before - length], order[length:before]
        differences = features[leaves] - features[stays]
        halves = np.einsum("ij,ij->i", differences, differences) / 2
        total = features[order[:length]].sum(axis=0)
        for at in list(range(len(leaves))) * SWEEPS:
            if total @ differences[at] + halves[at] < 0:
                total += differences[at]
                differences[at] *= -1
                stays[at], leaves[at] = leaves[at], stays[at]
        before = length
    return order
