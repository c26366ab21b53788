"""Tests of whether the outcomes of new rows are those that a model expects.

Wild outcomes are set aside. The mean of the others is compared with the expected one, by a test
that does not assume the family's distribution. If that is known, the intervals are checked too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.findings import FALSE_ALERTS, Finding, chance_of_shares
from pmdepth.diagnostics.outcome_means import Gap, gaps_of_means
from pmdepth.diagnostics.outcome_rows import (
    Outcomes,
    beside_means,
    in_chunks,
    is_count,
    is_positive,
    read_y,
    without_blanks,
)
from pmdepth.messages import counted
from pmdepth.model.families import Family
from pmdepth.model.rows import RowOptions
from pmdepth.model.scoring import Scoring
from pmdepth.model.within_groups import FEWEST_GROUPS, GroupSums

#: A residual is wild if it is so many times the root mean square of the smaller ones, and its
#: square is also this share of the sum of theirs. In a large batch a long tail is then kept.
WILD_SIZE, WILD_SHARE = 6.0, 0.25

#: A count or an amount may have a long tail on one side, without which its mean is too low. So a
#: wild one must also jump by so many usual steps of a Pareto tail, fitted to so many residuals.
WILD_STEPS, TAIL_ROWS = 4.5, 15

#: An outcome beyond this is always wild. Its square could overflow.
GREATEST = 1e100

#: The residuals of a response that has no mean are clipped at this multiple of their median size.
WINSORISED_AT = 2.0

#: The intervals that are checked, the share outside them that matters, and the most rows checked.
INTERVAL, NOTABLE_OUTSIDE, MOST_CHECKED = 0.89, 0.2, 1_000


#: The most bands of the expected mean in which outcomes are compared, and the rows for each.
OUTCOME_BANDS = 5, 20


class OutcomeTests(NamedTuple):
    """The results of the tests, which `monitor` and `report` both use."""

    gaps: list[Gap]
    #: The share that is wild, if any is.
    wild: list[Finding]
    #: The share outside the intervals, if the distribution is known.
    outside: list[Finding]
    #: What the groups and the fit's own error add to one over the number of rows, for that share.
    added_noise: float


class OutcomeChecks(NamedTuple):
    """The table's rows, the reasons to act, those to check again, and what is worth knowing."""

    findings: list[Finding]
    alarms: list[str]
    doubts: list[str]
    remarks: list[str]


def lacks_mean(scoring: Scoring) -> bool:
    """Tell whether the tails are too heavy for a mean, so that the location is tested instead."""
    return scoring.scorer.family.name == "cauchy" or not scoring.predictive.draws.has_mean


def outcome_tests(
    scoring: Scoring,
    X: Any,
    read: Callable[[Any], Array],
    options: RowOptions,
    bands: tuple[int, int] = OUTCOME_BANDS,
) -> OutcomeTests:
    """Compare the outcomes of the rows X with those that the draws predict.

    ``read`` returns the outcomes, given the rows' index. Those that are NaN are left out.
    """
    predictive = scoring.of_response if scoring.scorer.family.name == "cauchy" else scoring.of_mean
    scored = scoring.read(predictive.model.predictor, X, options)[0]
    blocks, rows = beside_means(predictive, scored, read(scored.index))
    outside, nonzero, added_noise = _check_intervals(scoring, X, options, rows)
    known, wild = ~np.isnan(rows.seen[:, 0]), np.zeros(len(rows.seen), bool)
    if not lacks_mean(scoring):
        wild[known] = _wild(predictive.model.family, rows.take(known))
    else:
        # The tails are symmetric, so outcomes with clipped residuals have the location as a mean.
        most = WINSORISED_AT * np.nanmedian(abs(rows.seen - rows.expected))
        rows = rows._replace(seen=rows.seen.clip(rows.expected - most, rows.expected + most))
    kept, gaps = known & ~wild, []
    if kept.any():
        n_bands = int(np.clip((kept & (rows.trials > 0)).sum() // bands[1], 1, bands[0]))
        gaps = list(gaps_of_means(predictive, blocks, rows, kept, nonzero, n_bands))
    return OutcomeTests(gaps, _of_wild(rows, wild), outside, added_noise)


def check_outcomes(scoring: Scoring, X: Any, y: Any, options: RowOptions) -> OutcomeChecks:
    """Test the outcomes ``y`` of the rows X, and put the results into words."""
    gaps, wild, outside, _ = outcome_tests(scoring, X, partial(read_y, scoring, X, y), options)
    checks = OutcomeChecks([*(x.finding for x in gaps), *outside, *wild], [], [], [])
    missed = [x for x in gaps if x.finding.alert]
    doubts = [x for x in gaps if x.is_doubtful]
    if missed or doubts:
        worst = min(missed or doubts, key=lambda x: x.chance).finding
        figures = f"{worst.name!r} has a mean of {worst.new:.4g}, against {worst.fit:.4g} expected"
        if missed:
            checks.alarms.append(
                f"The outcomes are not those expected: {figures}. Check how they are recorded, and "
                "fit the model again on recent rows."
            )
        else:
            checks.doubts.append(f"{figures}. That could be chance: check again on more rows.")
    checks.alarms.extend(
        f"{x.new:.0%} of the outcomes are outside their {INTERVAL:.0%} intervals: do not rely on "
        "the intervals until the model is fitted again."
        for x in outside
        if x.alert
    )
    for each in wild:
        (checks.alarms if each.alert else checks.remarks).append(
            f"The means leave out the wild outcomes of {each.measured_on}: look for errors, and "
            "for a code that stands for a missing value."
        )
    if not outside and not scoring.scorer.family.classifies:
        checks.remarks.append(
            "Only the outcomes' means were tested, since the model gives these rows no intervals."
        )
    return checks


def _wild(family: Family, rows: Outcomes) -> Array:
    """Mark the outcomes that are impossible, or whose residuals dwarf all the smaller ones."""
    seen = rows.seen[:, -1]
    is_share = family.without_zeros == "beta"
    impossible = (seen < 0) & (is_positive(family) or is_share) | (seen > 1) & is_share
    impossible |= abs(seen) > GREATEST
    sizes = abs(rows.seen - rows.expected).clip(max=GREATEST)
    if family.classifies or is_count(family):
        # One event more or less is never wild, nor is an error of a tenth in a large count.
        sizes = (sizes / np.hypot(np.sqrt(1 + rows.expected), rows.expected / 10)).clip(min=1)
    elif is_positive(family):
        sizes = sizes / rows.expected.clip(min=1e-100)
    sizes = sizes.max(axis=1).clip(max=GREATEST)
    # Where most outcomes are zero, the others would all look wild beside them.
    usual = np.sort(sizes[~impossible & ((seen != 0) | family.classifies)])
    least = _least_wild(usual[usual > 0], is_positive(family))
    return impossible | (sizes >= least)


def _least_wild(sizes: Array, long_tailed: bool) -> float:
    """Return the least size of a wild residual, given the sizes of the residuals in order.

    The search goes upwards from their median, so that wild ones cannot mask each other. It ends
    with a size that would dwarf them all, as the residual of a zero may.
    """
    if not (count := len(sizes)):
        return np.inf
    smaller = np.arange(1, count + 1)
    limits = np.sqrt(np.cumsum(sizes**2) * np.maximum(WILD_SIZE**2 / smaller, WILD_SHARE))
    if long_tailed:
        # In a Pareto tail, each step between logarithms is exponential once it is multiplied by the
        # number of sizes above it. Hill's estimator gives the mean, here from the steps below. Many
        # steps are tried, so only the root of that number is allowed for in the limit.
        above = np.maximum(count - smaller, 1)
        steps = np.append(0, np.diff(np.log(sizes)) * above[:-1])
        usual = np.convolve(steps, np.ones(TAIL_ROWS))[:count] / np.minimum(smaller, TAIL_ROWS)
        limits = np.maximum(
            limits, sizes * np.exp(np.minimum(WILD_STEPS * usual / above**0.5, 100))
        )
    dwarfs = (np.append(sizes[1:], np.inf) > limits) & (smaller >= max(count / 2, WILD_SIZE))
    return float(limits[dwarfs].min(initial=np.inf))


def _of_wild(rows: Outcomes, wild: Array) -> list[Finding]:
    """Describe any wild outcomes. A long tail gives about one, and more raise an alert."""
    if not (count := int(wild.sum())):
        return []
    alert = bool(special.pdtrc(count - 1, 1) < FALSE_ALERTS or 2 * count >= len(wild))
    values = np.sort(rows.seen[wild], axis=None)
    part = f"{counted(count, 'row')}, such as {values[abs(values).argmax()]:.6g}"
    return [Finding("wild", 0.0, wild.mean(), np.nan, np.nan, part, alert)]


def _check_intervals(
    scoring: Scoring, X: Any, options: RowOptions, rows: Outcomes
) -> tuple[list[Finding], float, float]:
    """Test the share of outcomes outside their intervals, if the distribution is known.

    Also return the share of the outcomes that is expected not to be zero, or else 1, and
    `OutcomeTests.added_noise`.
    """
    family, profile = scoring.scorer.family, scoring.predictive.draws.profile
    assert profile is not None
    if family.classifies:
        return [], 1.0, 0.0
    try:
        predictive = scoring.of_response
        designs, _ = without_blanks(scoring.read(predictive.model.predictor, X, options)[0])
    except ValueError:  # The distribution is not known, or the rows lack the inputs of its scale.
        return [], 1.0, 0.0
    if sum(map(len, designs)) != len(rows.seen):  # Some rows lack them.
        return [], 1.0, 0.0
    order, marked = (
        np.lexsort([rows.seen[:, 0], rows.expected[:, 0]]),
        np.zeros(len(rows.seen), bool),
    )
    marked[np.random.default_rng(0).permutation(order)[:MOST_CHECKED]] = True
    rows, weights = rows.take(marked), predictive.draws.weights
    below, at_most, zero = np.zeros((3, marked.sum()))
    for part, eta in in_chunks(predictive, designs, marked):
        (each,), seen = predictive.observations(eta), rows.seen[part]
        with np.errstate(all="ignore"):
            below[part] = at_most[part] = each.cdf(seen) @ weights
            if is_count(family) or family.zeros:
                before = np.ceil(seen) - 1 if is_count(family) else np.nextafter(seen, -np.inf)
                below[part], zero[part] = each.cdf(before) @ weights, each.cdf(0) @ weights
    outside = (at_most < (1 - INTERVAL) / 2) | (below > (1 + INTERVAL) / 2)
    # The ranks of a group's outcomes are alike if its effect is uncertain. Ranks are uniform.
    ranks = np.nan_to_num(below + (at_most - below) * np.random.default_rng(0).random(len(below)))
    of_fit, of_groups = 1 / profile.n_rows, 0.0
    for codes, n_known in rows.groups:
        if n_known >= FEWEST_GROUPS or codes.max() >= 0:
            groups = GroupSums.of(codes, {"ranks": ranks[:, None]})
            pairs = groups.sizes @ (groups.sizes - 1) / len(ranks) ** 2
            of_groups += pairs * groups.correlations("ranks", max(ranks.var(), 1 / 12)).item()
    chance = chance_of_shares(1 - INTERVAL, outside.mean(), of_fit, 1 / len(ranks) + of_groups)
    alert = bool(outside.mean() > NOTABLE_OUTSIDE and chance < FALSE_ALERTS)
    about = f"{len(ranks):,} rows, {INTERVAL:.0%} intervals"
    found = Finding("outside_interval", 1 - INTERVAL, outside.mean(), np.nan, np.nan, about, alert)
    return [found], 1 - float(np.nan_to_num(zero).mean()), of_fit + of_groups
