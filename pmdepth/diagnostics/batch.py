"""A batch of new rows beside those of the fit, and how far chance alone sets their means apart.

Rows of one group are alike. Let a share rho of a column's variance lie between the groups, and let
the groups have the shares v of the fit's rows and w of the new ones. For each unit of that
variance, the difference of the two means then has the variance

    (1 - rho) * (1 / rows of the fit + 1 / new rows) + rho * sum((w - v) ** 2).

So groups cost nothing if the batch has the same mix of them as the fit, and a column that is
constant within them counts once for each group. An unseen group has v = 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.profiles import FEWEST_SUMMARISED, profile_of
from pmdepth.model.representative import Predictive, RowProfile
from pmdepth.model.row_groups import column_factors
from pmdepth.model.within_groups import GroupSums


class Clustering(NamedTuple):
    """One factor that puts the new rows into groups."""

    name: str
    groups: GroupSums
    #: What it adds to the variance of the fit's mean and to that of the new one, if rho is 1.
    added: Array


class Batch(NamedTuple):
    """The summaries of the fit's rows and of the new ones, and the groups of the latter."""

    fit: RowProfile
    new: RowProfile
    groupings: list[Clustering]

    def noise(self, key: str, before: Any, after: Any) -> tuple[Array, Array]:
        """Return one over the effective number of rows, in the fit and in the batch.

        It is for each column of ``key``, whose variances in those two are given. If the fit has
        no rho for a column, any of its variance that the batch lacks is put down to the groups.
        """
        added = np.zeros((2, np.size(after)))
        for name, groups, most in self.groupings:
            rho = groups.correlations(key, np.fmax(before, after))
            own = np.where(after > 0, groups.correlations(key, after), 0)
            for at, earlier in self.fit.correlations.get(name, {}).get(key, {}).items():
                rho[int(at)] = min(rho[int(at)], max(own[int(at)], earlier))
            added += np.outer(most, rho)
        return 1 / self.fit.n_rows + added[0], 1 / self.new.n_rows + added[1]

    def noise_of_shares(self, key: str, fit: Any, new: Any) -> tuple[Array, Array]:
        """Return `noise` for columns of 0 and 1 that have these means."""
        return self.noise(key, fit * (1 - fit), new * (1 - new))


def read_batch(predictive: Predictive, rows: Any) -> Batch:
    """Summarise new rows in one pass."""
    fit = predictive.draws.profile
    assert fit is not None
    new, groups = profile_of(predictive, rows, fit.edges)
    # A fit on design columns, or a version 2 file, has fewer means and sds. Pad them with NaN.
    means, sds = (np.append(x, np.full(len(new.means), np.nan))[: len(new.means)] for x in fit[2:4])
    counts, groupings = dict(zip(column_factors(predictive.model), fit.levels, strict=False)), []
    for factor, own in groups.items():
        shares = shares_of_levels(counts.get(factor, [1] * len(factor.levels) + [0]))
        groupings.append(Clustering(factor.name, own, _added(shares, fit.n_rows, own)))
    return Batch(fit._replace(means=means, sds=sds), new, groupings)


def shares_of_levels(counts: Sequence[int]) -> Array:
    """Estimate the fit's share of each level. Those that a file has pooled get equal shares."""
    own = np.array(counts[:-1], float)
    pooled = counts[-1] / max((own == 0).sum(), 1)
    own[own == 0] = np.clip(pooled, 0.5, FEWEST_SUMMARISED - 1)
    return own / own.sum()


def _added(before: Array, n_rows: int, groups: GroupSums) -> Array:
    """Return `Clustering.added`, given the groups' shares of the fit's ``n_rows`` rows."""
    after, known = groups.sizes / groups.sizes.sum(), groups.numbers < len(before)
    # Each set of rows has this much more variance than independent rows would. The groups that they
    # have in common cancel part of it.
    added = np.maximum([before @ before - 1 / n_rows, after @ after - 1 / groups.sizes.sum()], 0)
    common = 2 * before[groups.numbers[known]] @ after[known]
    return added * max(1 - common / (added.sum() or 1), 0)
