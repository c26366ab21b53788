"""Assembling a SELECT from steps that each name a value, so that no formula is written twice.

The result has the table's own columns and the outputs, and a filter on it reaches the table's
indexes. For that, PostgreSQL and MySQL take the steps as lateral subqueries, SQLite as subqueries
of each output, and DuckDB as added columns that are left out at the end.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pmdepth.core.arrays import Array
from pmdepth.export.sql_dialects import Dialect

#: The most numbers that the draws may take in a query, which is then about 12 MB long.
MOST_SQL_NUMBERS = 500_000

#: MySQL joins at most 61 tables, and each stage of steps is one.
_MOST_MYSQL_STAGES = 60

#: This keeps a planner from pasting a step's formula into every use of it.
_KEEP_APART = {"postgres": "OFFSET 0", "sqlite": "LIMIT -1 OFFSET 0", "mysql": "LIMIT 1000000000"}

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|/\*.*?\*/""")


@dataclass
class _Draws:
    """A table of draws, and the stages of steps that are worked out for each of them."""

    weight: str = ""
    columns: dict[str, Array] = field(default_factory=dict)
    stages: list[dict[str, str]] = field(default_factory=list)
    #: The name of each array that the query already holds, by its shape and its bytes.
    names: dict[object, str] = field(default_factory=dict)


class Query:
    """The steps of a query on one table. A stage holds steps that use only earlier stages."""

    def __init__(self, dialect: Dialect, table: Sequence[str], inputs: Sequence[str]) -> None:
        self.dialect, self._table = dialect, ".".join(map(dialect.quoted, table))
        self._prefix = "pmd_"
        while any(name.lower().startswith(self._prefix) for name in (*table, *inputs)):
            self._prefix += "x"
        self._index = f"{self._prefix}draw"
        self._taken, self._known = {self._index}, dict[str, str]()
        self._stages: list[dict[str, str]] = []
        #: The stage of each step, counted from 1. Steps on draws have their own count.
        self._depths: dict[str, int] = {}
        self._draw_depths: dict[str, int] = {}
        self._draws = _Draws()
        #: The draws that a stage averages over, by the stage's depth.
        self._averaged: dict[int, _Draws] = {}
        #: How many numbers the draws take so far, and the first stage that a new step may join.
        self._n_numbers = self._earliest = 0
        #: For PostgreSQL, how many references to other columns each stage makes.
        self._references = Counter[int]()
        #: In SQLite and MySQL, the columns that are NULL if the table lacks them.
        self._optional: dict[str, None] = {}

    def source(self, name: str) -> str:
        """Return a column of the table. Unqualified, SQLite would read an absent one as text."""
        return f"t.{self.dialect.quoted(name)}"

    def optional_source(self, name: str) -> str:
        """Return a column of the table, or NULL if the table has none of that name."""
        dialect, column = self.dialect, self.dialect.quoted(name)
        if dialect.name == "duckdb":  # A selection of columns may not be empty.
            absent = self.step("CAST(NULL AS TEXT)", "absent")
            names = f"LOWER({dialect.constant(str(name))}), '{absent}'"
            found = f"CAST(COLUMNS(lambda x: LOWER(x) IN ({names})) AS TEXT)"
            return self.step(f"COALESCE({absent}, UNPACK({found}))", f"{name} given")
        if dialect.name == "postgres":  # A name that the inner query lacks is sought in the outer.
            inner = f"SELECT {column} FROM (SELECT t.*) AS own"
            outer = f"(SELECT ({inner}) FROM (SELECT NULL AS {column}) AS absent)"
            return self.step(outer, f"{name} given")
        self._optional[column] = None
        return column

    def step(self, formula: str, name: str) -> str:
        """Add a formula under a name made from ``name``, and return how to refer to it."""
        if re.fullmatch(rf"{self._prefix}\w+(\[{self._index}\])?", formula):
            return formula
        if formula not in self._known:
            used, own = self._used([formula]), self._new_name(name)
            if self._index in used:
                each = f"list_transform({self._draws.weight}, lambda _, {self._index}: {formula})"
                self._add(own, each)
                own += f"[{self._index}]"
            elif used & self._draw_depths.keys():
                at = max(self._draw_depths.get(x, 0) for x in used)
                _place(own, formula, at, self._draws.stages, self._draw_depths)
            else:
                self._add(own, formula)
            self._known[formula] = own
        return self._known[formula]

    def start_draws(self, weights: Array) -> None:
        """Start a table of draws, which comes after all steps so far."""
        self._draws, self._earliest = _Draws(), len(self._stages)
        self._draws.weight = self._draw_column(weights, "weight")

    def per_draw(self, numbers: Array, name: str, at: str | None = None) -> str:
        """Return each draw's entry of (draws,) numbers, or of column ``at`` of a matrix of them."""
        if self.dialect.name == "duckdb":
            draw = self._index
            at = draw if at is None else f"({draw} - 1) * {numbers.shape[1]} + {at} + 1"
            return f"{self._draw_column(numbers.ravel(), name)}[{at}]"
        column = self._draw_column(numbers, name)
        return column if at is None else self.dialect.element.format(array=column, at=at)

    def draw_products(
        self, slopes: Array, values: Sequence[str], names: Sequence[str]
    ) -> list[str]:
        """Return summands that add up to each draw's row of ``slopes`` times the values."""
        if self.dialect.name != "duckdb" or not values:
            each = zip(slopes.T, values, names, strict=True)
            return [f"{self.per_draw(x, f'b_{name}')} * {value}" for x, value, name in each]
        # A product of lists is ten times as quick. It refuses NULL, so the offset carries that.
        row = self.step("[" + ", ".join(f"COALESCE({x}, 0e0)" for x in values) + "]", "terms")
        product = f"lambda slopes: list_inner_product(slopes, {row})"
        products = f"list_transform({self._draw_column(slopes, 'slopes')}, {product})"
        return [f"{self.step(products, 'products')}[{self._index}]"]

    def averages(self, formulas: Sequence[str]) -> list[str]:
        """Return each formula's weighted average over the draws, or NULL if any draw has none."""
        columns, weight = [self.step(x, "response") for x in formulas], self._draws.weight
        if self.dialect.name == "duckdb":
            return [
                self.step(
                    f"CASE WHEN list_count({x}) = len({weight}) THEN list_inner_product("
                    f"list_transform({x}, lambda x: COALESCE(x, 0e0)), {weight}) END",
                    "average",
                )
                for x in (column.partition("[")[0] for column in columns)
            ]
        sums = [f"CASE WHEN COUNT({x}) = COUNT(*) THEN SUM({weight} * {x}) END" for x in columns]
        stage = {self._new_name("average"): formula for formula in sums}
        self._stages.append(stage)
        self._earliest = len(self._stages)
        self._averaged[self._earliest] = self._draws
        self._depths |= dict.fromkeys(stage, self._earliest)
        return list(stage)

    def select(self, outputs: Mapping[str, str]) -> str:
        """Return the query for the table's own columns and then these formulas, by name."""
        self._require_small()
        named = {self.dialect.quoted(name): formula for name, formula in outputs.items()}
        if self.dialect.name == "duckdb":
            return self._with_added_columns(named)
        if self.dialect.name == "sqlite":
            return self._with_subqueries(named)
        parts = [f"SELECT t.*,\n{_columns(named)}\nFROM {self._table} AS t"]
        for depth, stage in enumerate(self._stages, 1):
            ending = _KEEP_APART[self.dialect.name] if self.dialect.name == "postgres" else ""
            if depth in self._averaged:
                ending = f"FROM {self._nested_draws(depth)}"
            select = f"SELECT\n{_columns(stage)}\n{ending}"
            parts.append(f"CROSS JOIN LATERAL ({select}) AS {self._stage(depth)}")
        query = "\n".join(parts)
        if not self._optional:
            return query
        # MySQL seeks a name that the table lacks in the outer query.
        return f"SELECT scored.* FROM {self._absent()} CROSS JOIN LATERAL (\n{query}\n) AS scored"

    def _absent(self) -> str:
        """Return a table of one row, in which each optional column is NULL."""
        columns = ", ".join(f"NULL AS {column}" for column in self._optional)
        return f"(SELECT {columns}) AS {self._prefix}absent"

    def _with_added_columns(self, outputs: Mapping[str, str]) -> str:
        sources = [self._table, *map(self._stage, range(1, len(self._stages) + 1))]
        # The steps come first, so that they keep their names if the table has the same ones.
        tables = [
            f"{sources[at + 1]} AS (SELECT\n{_columns(stage)},\n  t.*\nFROM {sources[at]} AS t)"
            for at, stage in enumerate(self._stages)
        ]
        own = f"* EXCLUDE ({', '.join(self._depths)})"
        return _with(tables, f"SELECT {own},\n{_columns(outputs)}\nFROM {sources[-1]}")

    def _with_subqueries(self, outputs: Mapping[str, str]) -> str:
        """Write SQLite's form. It expands a WITH table at each use, so a step can refer to t."""
        tables, draws, apart = {}, [], _KEEP_APART["sqlite"]
        for depth, stage in enumerate(self._stages, 1):
            name, earlier = self._stage(depth), self._stage(depth - 1)
            if depth in self._averaged:
                draws.append(self._values(depth, f"{name}_draws"))
                source = f"{earlier}, {name}_draws"
                for at, select in enumerate(self._draw_selects(depth), 1):
                    tables[f"{name}_draws{at}"] = f"{select}FROM {source} {apart}"
                    source = f"{name}_draws{at}"
                averages = f"SELECT\n{_columns(stage)}\nFROM {source}"
                tables[name] = f"SELECT * FROM {earlier}, ({averages})"
            elif depth > 1:
                tables[name] = f"SELECT *,\n{_columns(stage)}\nFROM {earlier} {apart}"
            else:
                tables[name] = f"SELECT\n{_columns(stage)}\n"
        subqueries = {}
        for name, formula in outputs.items():
            depth = max(self._depths[x] for x in self._used([formula]))
            subqueries[name] = f"(SELECT {formula} FROM {self._stage(depth)})"
        steps = [f"{name} AS NOT MATERIALIZED ({select})" for name, select in tables.items()]
        # A natural join adds just those of the optional columns that the table lacks.
        rows = f"{self._table} AS t" + f" NATURAL LEFT JOIN {self._absent()}" * bool(self._optional)
        return _with(steps + draws, f"SELECT t.*,\n{_columns(subqueries)}\nFROM {rows}")

    def _nested_draws(self, depth: int) -> str:
        name = f"{self._stage(depth)}_draws"
        source = f"(WITH {self._values(depth, name)} SELECT * FROM {name}) AS {name}"
        for at, select in enumerate(self._draw_selects(depth), 1):
            source = f"({select}FROM {source} {_KEEP_APART[self.dialect.name]}) AS {name}{at}"
        return source

    def _draw_selects(self, depth: int) -> list[str]:
        """Return the SELECT list of each stage on draws, with only the columns that are needed."""
        draws, selects = self._averaged[depth], []
        needed = self._used(self._stages[depth - 1].values())
        for stage in reversed(draws.stages):
            carried = sorted(needed - stage.keys())
            names = " ".join(f"{x}," for x in carried)
            selects.append(f"SELECT {names}\n{_columns(stage)}\n")
            needed = {*carried, *self._used(stage.values())}
        return selects[::-1]

    def _values(self, depth: int, name: str) -> str:
        """Return the draws as a common table expression, with a line for each."""
        dialect, columns = self.dialect, self._averaged[depth].columns
        cells = [
            list(map(dialect.literal if x.ndim == 1 else dialect.array, x.tolist()))
            for x in columns.values()
        ]
        for column, numbers in zip(cells, columns.values(), strict=True):
            column[0] = dialect.as_double(column[0]) if numbers.ndim == 1 else column[0]
        row, kept = ("ROW", "") if dialect.name == "mysql" else ("", "MATERIALIZED ")
        rows = ",\n".join(f"  {row}({', '.join(each)})" for each in zip(*cells, strict=True))
        return f"{name} ({', '.join(columns)}) AS {kept}(VALUES\n{rows}\n)"

    def _draw_column(self, numbers: Array, name: str) -> str:
        """Add an array with an entry for each draw to the query, once, and return its name."""
        key, known = (numbers.shape, numbers.tobytes()), self._draws.names
        if key not in known:
            self._n_numbers += numbers.size
            if self._n_numbers > MOST_SQL_NUMBERS:
                raise ValueError(
                    f"The draws would take more than {MOST_SQL_NUMBERS:,} numbers, which is the "
                    "limit for a query. Use to_onnx, or score the rows in Python, which give the "
                    'same answers. Or pass outputs=["linear_predictor", "prediction"], which need '
                    "no draws; but a prediction is not a posterior mean, so do not add them up."
                )
            own = known[key] = self._new_name(name)
            if self.dialect.name == "duckdb":
                rows = str(numbers.tolist()).replace("], ", "],\n")
                self._add(own, f"CAST('{rows}' AS DOUBLE{'[]' * numbers.ndim})")
            else:
                self._draws.columns[own], self._draw_depths[own] = numbers, 0
        return known[key]

    def _add(self, name: str, formula: str) -> None:
        """Put a step in the earliest stage that follows all the steps that its formula uses."""
        at = max([self._earliest, *(self._depths.get(x, 0) for x in self._used([formula]))])
        if self.dialect.name == "postgres":
            # PostgreSQL may cache a stage, with a column for each reference to an earlier one.
            count = formula.count(self._prefix) + formula.count('t."')
            while 0 < self._references[at] > self.dialect.most_columns - count:
                at += 1
            self._references[at] += count
        _place(name, formula, at, self._stages, self._depths)

    def _used(self, formulas: Iterable[str]) -> set[str]:
        """Return the names of the steps that the formulas use, outside quotes and comments."""
        return set(re.findall(rf"\b{self._prefix}\w+", _QUOTED.sub("", " ".join(formulas))))

    def _new_name(self, like: str) -> str:
        words = re.findall("[a-z0-9]+", like.lower())
        name = stem = self._prefix + ("_".join(words)[:40] or "value")
        count = 1
        while name in self._taken:
            name = f"{stem}_{(count := count + 1)}"
        self._taken.add(name)
        return name

    def _stage(self, depth: int) -> str:
        return f"{self._prefix}step{depth}"

    def _require_small(self) -> None:
        """Refuse a query that has more columns or joins than the database allows."""
        name, most = self.dialect.name, self.dialect.most_columns
        widths = [*map(len, self._stages), *(len(x.columns) for x in self._averaged.values())]
        widths += self._references.values()
        width = len(self._depths) if name == "sqlite" else max(widths)
        excess = f"{width:,} columns at once, and {name} allows {most:,}" if width > most else ""
        if name == "mysql" and (count := len(self._stages)) > _MOST_MYSQL_STAGES:
            excess = f"{count} subqueries in a row, and mysql allows {_MOST_MYSQL_STAGES}"
        if excess:
            raise ValueError(
                f"The query needs {excess}. Use DuckDB or to_onnx, or fit a smaller model with "
                "max_terms=."
            )


def _place(
    name: str, formula: str, at: int, stages: list[dict[str, str]], depths: dict[str, int]
) -> None:
    """Add a step to ``stages[at]``, creating it if need be, and record its depth, ``at + 1``."""
    if at == len(stages):
        stages.append({})
    stages[at][name], depths[name] = formula, at + 1


def _columns(formulas: Mapping[str, str]) -> str:
    return ",\n".join(f"  {formula} AS {name}" for name, formula in formulas.items())


def _with(tables: Sequence[str], select: str) -> str:
    return "WITH " + ",\n".join(tables) + "\n" + select
