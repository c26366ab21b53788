"""The table of `compare`, put together from its numbers, whether of draws or of votes."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.table import COLUMNS, Table, table
from pmdepth.diagnostics.verdict import verdict
from pmdepth.fit.cautions import Doubts


class Comparison(NamedTuple):
    """What `compare` has found, before it is judged and laid out."""

    #: Columns of `COLUMNS`, with a row for each estimator, then ``vote`` and any ``posterior``.
    frame: pd.DataFrame
    #: The further columns that `verdict.judge` needs, with a value for each estimator.
    beside_median: Mapping[str, Array]
    #: The name of the median that may use every term.
    median: str
    #: The number of rows that each depth leaves out.
    aside: int
    doubts: Doubts
    notes: list[str]
    #: Bounds on the risk, which are kept in the table's ``attrs``.
    bounds: Mapping[str, float]

    def as_table(self) -> Table:
        """Return the table with its notes, the last of which is the verdict."""
        estimators = self.frame.iloc[: self.frame.index.get_loc("vote")]
        advice = verdict(estimators.assign(**self.beside_median), self.doubts, self.median)
        rows = "row" if self.aside == 1 else f"{self.aside:,} rows"
        aside = [f"depth sets aside each estimator's own worst {rows}."] if self.aside else []
        result = table(
            self.frame[sorted(self.frame, key=list(COLUMNS).index)],
            [*self.notes, *aside, *advice.notes, advice.text],
            {name: column.format for name, column in COLUMNS.items()},
        )
        result.attrs.update(self.bounds, verdict=advice.text, ship=advice.ship)
        result.attrs.update(doubts=advice.doubts)
        return result
