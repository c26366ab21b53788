"""Assembling a SELECT from steps that each name a value, so that no formula is written twice.

A step is a column of a common table expression, and may use the columns of earlier ones. Names and
levels enter the syntax tree only as quoted identifiers and string literals.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import sqlglot
from sqlglot import exp

#: A node of sqlglot's syntax tree. Its base class differs between sqlglot's releases.
Sql: TypeAlias = Any

#: Stands for infinity, which some databases lack and others refuse to compute. NULL stands for NaN.
INFINITE = 1.797e308

#: A lookup with more entries than this is a join, since a CASE tries its entries one by one.
LONGEST_CASE = 50

#: The columns and the joins that one common table expression adds. SQLite joins at most 64 tables.
MOST_NEW_COLUMNS, MOST_JOINS = 300, 30

#: How many columns a database allows in a SELECT.
MOST_COLUMNS = {"postgres": 1664, "sqlite": 2000}


class Query:
    """The steps of a query on one table, in one dialect."""

    def __init__(self, table: Sequence[str], dialect: str, inputs: Sequence[str]) -> None:
        self.dialect = dialect
        self._prefix = "pmd_"
        while any(name.lower().startswith(self._prefix) for name in (*table, *inputs)):
            self._prefix += "x"
        names = dict(zip(("this", "db", "catalog"), map(self.name, table[::-1]), strict=False))
        self._table = exp.Table(**names, alias=exp.TableAlias(this=self._own("source")))
        #: Columns that must not be NULL for a row to be scored.
        self.required: list[Sql] = []
        self._formulas: dict[str, Sql] = {}
        self._levels: dict[str, int] = {}
        self._joins: dict[int, list[Sql]] = defaultdict(list)
        self._lookups: list[Sql] = []
        self._lowest, self._recent = 1, 0

    def number(self, value: float) -> Sql:
        """Return a literal of double precision. Without an exponent it would be a DECIMAL."""
        if math.isnan(value):
            return exp.cast(exp.Null(), "DOUBLE")
        digits = repr(min(abs(float(value)), INFINITE))
        literal: Sql = exp.Literal(this=digits + "e0" * ("e" not in digits), is_string=False)
        literal = exp.Neg(this=literal) if value < 0 else literal
        if self.dialect in ("duckdb", "sqlite"):
            return literal
        return exp.Cast(this=literal, to=exp.DataType(this=exp.DataType.Type.DOUBLE))

    def text(self, value: str) -> Sql:
        """Return a string literal."""
        return self._unchanged(exp.Literal.string(value))

    def name(self, name: str) -> Sql:
        """Return a quoted identifier."""
        return self._unchanged(exp.Identifier(this=name, quoted=True))

    def source(self, name: str) -> Sql:
        """Return a column of the table, qualified, or SQLite would take an absent one for text."""
        return exp.Column(this=self.name(name), table=self._own("source"))

    def fill(self, formula: str, **parts: Sql | float) -> Sql:
        """Return one of our own formulas with its names replaced. ``inf`` is `INFINITE`."""
        parts["inf"] = INFINITE

        def replaced(node: Sql) -> Sql:
            if isinstance(node, exp.Column):
                part = parts[node.name]
                return self.number(part) if isinstance(part, float | int) else part.copy()
            if isinstance(node, exp.Literal) and node.is_number and not node.this.isdigit():
                return self.number(float(node.this))
            return node

        return _parsed(formula).transform(replaced)

    def read(self, formula: Sql) -> Sql:
        """Add a step that reads the table. Rows that agree in all of these get the same outputs."""
        return self._add(formula, 0)

    def step(self, formula: Sql) -> Sql:
        """Add a step that uses earlier ones, and return its column."""
        if isinstance(formula, exp.Column):
            return formula
        self._recent += 1
        return self._add(formula, self._level_after(formula))

    def limit_width(self) -> None:
        """Put further steps after all so far, if those are many, so that no SELECT is too wide."""
        if self._recent > MOST_NEW_COLUMNS:
            self._lowest, self._recent = max(self._levels.values()) + 1, 0

    def lookup(self, key: Sql, entries: Sequence[tuple[Sql, Sql]]) -> Sql:
        """Return the column of the value whose key matches, or NULL. The keys must differ."""
        if len(entries) <= LONGEST_CASE:
            cases = [exp.If(this=own, true=value) for own, value in entries]
            return self.step(exp.Case(this=key.copy(), ifs=cases))
        name, level = f"lookup{len(self._lookups)}", self._level_after(key)
        while len(self._joins[level]) >= MOST_JOINS:
            level += 1
        values = exp.Values(
            expressions=[exp.Tuple(expressions=list(entry)) for entry in entries],
            alias=exp.TableAlias(this=self._own("entries"), columns=self._pair()),
        )
        rows = exp.Values(expressions=values.expressions) if self.dialect == "sqlite" else values
        select = exp.select("*").from_(rows, copy=False)
        self._lookups.append(self._cte(name, select, self._pair()))
        if self.dialect == "sqlite":
            # SQLite indexes the entries only if the key, like them, has no declared type.
            key = self.fill("COALESCE(x, NULL)", x=key)
        self._joins[level].append(
            self._join(name, exp.EQ(this=key.copy(), expression=self._column("key", name)))
        )
        return self._add(self._column("value", name), level)

    def select(self, outputs: Mapping[str, Sql]) -> str:
        """Return the query for the table's own columns and then the outputs.

        Standard SQL cannot select all columns but the steps. DuckDB and PostgreSQL carry the
        table's row through the steps as one value. Other databases score each distinct
        combination of the inputs, and join the scores to the table.
        """
        columns = {name: self.step(formula) for name, formula in outputs.items()}
        last = max(self._levels.values())
        reads = {name: x for name, x in self._formulas.items() if not self._levels[name]}
        carries_row = self.dialect in ("duckdb", "postgres")
        reorders = carries_row and bool(self._lookups)
        carried = ["row"] * carries_row + ["position"] * (reorders or not carries_row)
        first = self._first_with_row(reads, reorders) if carries_row else self._first(reads)
        steps = self._steps(last, carried, {column.name for column in columns.values()})
        named = [exp.Alias(this=x.copy(), alias=self.name(name)) for name, x in columns.items()]
        if carries_row:
            row = self._column("row")
            own: Sql = exp.Dot(this=exp.Paren(this=row), expression=exp.Star())
            own = (
                exp.Anonymous(this="UNNEST", expressions=[row]) if self.dialect == "duckdb" else own
            )
            query = self._select([own, *named], f"step{last}")
            if reorders:
                query = query.order_by(self._column("position"), copy=False, dialect=self.dialect)
        else:
            own = exp.Column(this=exp.Star(), table=self._own("source"))
            for column in (alias.this for alias in named):
                column.set("table", self._own(f"step{last}"))
            same = [x.copy().eq(exp.column(name, self._own("step0"))) for name, x in reads.items()]
            position = self._column("position", "step0").eq(self._column("position", f"step{last}"))
            query = exp.Select(expressions=[own, *named]).from_(self._table.copy(), copy=False)
            matches = self._join("step0", balanced(exp.And, same))
            query.set("joins", [matches, self._join(f"step{last}", position)])
        for cte in (*self._lookups, self._cte("step0", first), *steps):
            query = query.with_(cte.args["alias"], cte.this, copy=False)
        if self.dialect in MOST_COLUMNS:
            self._require_narrow([first, *(cte.this for cte in steps)])
        return query.sql(self.dialect, copy=False, pretty=not self._lookups)

    def _first_with_row(self, reads: Mapping[str, Sql], numbered: bool) -> Sql:
        columns = [self._column("source").as_(self._own("row"))]
        if numbered:
            columns.append(exp.Window(this=exp.RowNumber()).as_(self._own("position")))
        columns += [formula.as_(name) for name, formula in reads.items()]
        return exp.Select(expressions=columns).from_(self._table.copy(), copy=False)

    def _first(self, reads: Mapping[str, Sql]) -> Sql:
        columns = [formula.as_(name) for name, formula in reads.items()]
        distinct = exp.Select(expressions=columns, distinct=exp.Distinct())
        rows = distinct.from_(self._table.copy(), copy=False).subquery(self._own("inputs"))
        order = exp.Order(expressions=[exp.column(name) for name in reads])
        position = exp.Window(this=exp.RowNumber(), order=order).as_(self._own("position"))
        return exp.Select(expressions=[position, *map(exp.column, reads)]).from_(rows, copy=False)

    def _steps(self, last: int, carried: list[str], needed: set[str]) -> list[Sql]:
        """Return the common table expressions, each with just the columns that later ones use."""
        steps = []
        for level in range(last, 0, -1):
            columns = [self._column(name) for name in carried] + [
                formula.as_(name, copy=False) if self._levels[name] == level else exp.column(name)
                for name, formula in self._formulas.items()
                if name in needed
            ]
            select = self._select(columns, f"step{level - 1}")
            select.set("joins", self._joins[level])
            needed = {column.name for column in select.find_all(exp.Column)}
            steps.append(self._cte(f"step{level}", select))
        return steps[::-1]

    def _require_narrow(self, selects: list[Sql]) -> None:
        width, most = max(len(x.expressions) for x in selects), MOST_COLUMNS[self.dialect]
        if width > most:
            raise ValueError(
                f"The query needs {width:,} columns at once, and {self.dialect} allows {most:,}. "
                "Use DuckDB, or a model with fewer inputs."
            )

    def _cte(self, name: str, select: Sql, columns: list[Sql] | None = None) -> Sql:
        # An offset stops the planner from pasting a step's formula into every use of it.
        if self.dialect in ("postgres", "sqlite") and not columns:
            select = select.limit(-1, copy=False) if self.dialect == "sqlite" else select
            select = select.offset(0, copy=False)
        return exp.CTE(this=select, alias=exp.TableAlias(this=self._own(name), columns=columns))

    def _add(self, formula: Sql, level: int) -> Sql:
        name = f"{self._prefix}{len(self._formulas)}"
        self._formulas[name], self._levels[name] = formula, level
        return exp.column(name)

    def _level_after(self, formula: Sql) -> int:
        used = (self._levels[column.name] + 1 for column in formula.find_all(exp.Column))
        return max([self._lowest, *used])

    def _select(self, columns: list[Sql], source: str) -> Sql:
        return exp.Select(expressions=columns).from_(exp.Table(this=self._own(source)), copy=False)

    def _join(self, name: str, condition: Sql) -> Sql:
        return exp.Join(this=exp.Table(this=self._own(name)), side="LEFT", on=condition)

    def _own(self, name: str) -> Sql:
        return exp.to_identifier(self._prefix + name)

    def _column(self, name: str, table: str | None = None) -> Sql:
        return exp.Column(this=self._own(name), table=table and self._own(table))

    def _pair(self) -> list[Sql]:
        return [self._own("key"), self._own("value")]

    def _unchanged(self, node: Sql) -> Sql:
        """Refuse a name or a string that would not be read back as it is."""
        text = node.this
        if text.replace("_", "").replace(" ", "").isalnum():
            return node
        try:
            tokens = [x.text for x in sqlglot.tokenize(node.sql(self.dialect), self.dialect)]
        except sqlglot.errors.TokenError:
            tokens = []
        if "\0" in text or tokens != [text]:
            raise ValueError(f"{text!r} cannot be quoted in {self.dialect or 'SQL'}. Rename it.")
        return node


def balanced(operator: Callable[..., Sql], parts: Sequence[Sql]) -> Sql:
    """Join parts by an operator in a shallow tree, since databases limit a formula's depth."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) <= 16:
        return operator(this=balanced(operator, parts[:-1]), expression=parts[-1])
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    left, right = (exp.Paren(this=balanced(operator, half)) for half in halves)
    return operator(this=left, expression=right)


@cache
def _parsed(formula: str) -> Sql:
    # Read as PostgreSQL, a division is left as it is. Every operand is of double precision.
    return sqlglot.parse_one(formula, read="postgres")
