"""How much of a column's variance lies within groups of rows, and so how alike such rows are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.model.expressions import Factor
from pmdepth.model.row_groups import group_factors
from pmdepth.model.scorer import Scorer

#: With fewer levels than this, groups are taken for categories that every batch should have.
FEWEST_GROUPS = 6


class GroupSums(NamedTuple):
    """The groups that some rows have of one factor, and the scatter of columns within them."""

    #: The groups' numbers, as in `RowLevels.groups`, and their numbers of rows.
    numbers: Array
    sizes: Array
    #: By key, some columns' sums of squares within the groups, and their degrees of freedom.
    squares: dict[str, Array]
    freedom: int

    @classmethod
    def of(cls, numbers: Array, columns: Mapping[str, Matrix]) -> "GroupSums":
        """Summarise matrices whose rows are in the groups with these numbers."""
        numbers, codes, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        sums = sparse.csr_array((sizes[codes] ** -0.5, (codes, np.arange(len(codes)))))
        with np.errstate(all="ignore"):
            squares = {
                key: np.asarray((x**2).sum(axis=0) - ((sums @ x) ** 2).sum(axis=0))
                for key, x in columns.items()
            }
        return cls(numbers, sizes, squares, len(codes) - len(sizes))

    @classmethod
    def joined(cls, blocks: Sequence["GroupSums"]) -> "GroupSums":
        """Join blocks of rows. The scatter between a group's parts in two blocks is not used."""
        numbers, codes = np.unique(np.concatenate([x.numbers for x in blocks]), return_inverse=True)
        sizes = np.bincount(codes, np.concatenate([x.sizes for x in blocks]))
        squares = {key: np.sum([x.squares[key] for x in blocks], 0) for key in blocks[0].squares}
        return cls(numbers, sizes, squares, sum(x.freedom for x in blocks))

    def correlations(self, key: str, variances: Any) -> Array:
        """Return the share of these variances that lies between groups, erring high if few."""
        with np.errstate(all="ignore"):
            within = np.nan_to_num(self.squares[key] / self.freedom / variances, posinf=0)
        return 1 - within.clip(0, 1) * (1 - 1 / len(self.numbers) ** 2)


def grouping_factors(model: Scorer) -> list[Factor]:
    """Return the factors whose rows are not taken as independent."""
    return [x for x in group_factors(model) if len(x.levels) >= FEWEST_GROUPS]
