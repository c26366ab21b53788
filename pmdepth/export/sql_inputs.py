"""Reading a table's columns in SQL, as numbers or as a factor's levels, whatever their types."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sqlglot import exp

from pmdepth.export.sql_query import Query, Sql
from pmdepth.model.expressions import Factor
from pmdepth.model.levels import UNSEEN

#: Text that PostgreSQL can cast to a double without an error.
_NUMERAL = r"^-?[0-9]{1,40}([.][0-9]{0,40})?(e[-+]?[0-9]{1,2})?$"

#: The collations under which only identical strings are equal.
_EXACT = {"duckdb": "C", "postgres": "C", "sqlite": "BINARY"}

_HOLDS_TEXT = {
    "duckdb": "TYPEOF(x) = 'VARCHAR' OR TYPEOF(x) LIKE 'ENUM%'",
    "postgres": "PG_TYPEOF(x) IN (PG_TYPEOF(CAST('' AS TEXT)), PG_TYPEOF(CAST('' AS VARCHAR)))",
    "sqlite": "TYPEOF(x) = 'text'",
}


def read_number(query: Query, name: str, boolean: bool) -> Sql:
    """Return the column of an input in double precision, NULL unless it is finite."""
    x = query.source(name)
    plain = not boolean and query.dialect not in ("duckdb", "sqlite")
    number = exp.cast(x, "DOUBLE") if plain else _any_number(query, x)
    return query.read(query.fill("CASE WHEN ABS(x) < inf THEN x END", x=number))


def read_codes(query: Query, factor: Factor) -> Sql:
    """Return the column of each row's code: `UNSEEN` for another value, NULL for a missing one."""
    assert isinstance(factor.source, str)
    x, (texts, numbers) = query.source(factor.source), _spellings(factor)
    as_text: Sql = exp.cast(x, "TEXT")
    if query.dialect in _EXACT:
        as_text = exp.Collate(this=as_text, expression=query.name(_EXACT[query.dialect]))
    text = query.read(as_text)
    matches = [_codes(query, text, texts)] if texts else []
    if numbers:
        number = _any_number(query, x)
        if any(numbers.get(_numeral(label), code) != code for label, code in texts.items()):
            # A label such as "1" is another group's code, so the column's type must decide.
            if query.dialect not in _HOLDS_TEXT:
                raise ValueError(
                    f"The labels of {factor.name!r} look like the codes of other levels, and "
                    f"{query.dialect} cannot tell them apart. Use labels that are not numerals."
                )
            unless_text = f"CASE WHEN NOT ({_HOLDS_TEXT[query.dialect]}) THEN number END"
            number = query.fill(unless_text, x=x, number=number)
        # The scores may be joined to the table on this value, so it must not be NULL.
        number = query.read(query.fill("COALESCE(number, inf)", number=number))
        matches.insert(0, _codes(query, number, numbers))
    unseen = "CASE WHEN LOWER(x) NOT IN ('nan', '-nan') THEN code END"
    otherwise = query.fill(unseen, x=text, code=exp.Literal.number(UNSEEN))
    return query.step(exp.Coalesce(this=matches[0], expressions=[*matches[1:], otherwise]))


def computed_codes(query: Query, factor: Factor, value: Sql) -> Sql:
    """Return what `read_codes` does, for a factor whose source is an expression."""
    known = _codes(query, value, {float(level): at for at, level in enumerate(factor.levels)})
    formula = "COALESCE(known, CASE WHEN ABS(x) < inf THEN code END)"
    return query.step(query.fill(formula, known=known, x=value, code=exp.Literal.number(UNSEEN)))


def _codes(query: Query, key: Sql, codes: Mapping[Any, int]) -> Sql:
    entries = [
        (query.text(x) if isinstance(x, str) else query.number(x), exp.Literal.number(code))
        for x, code in codes.items()
    ]
    return query.lookup(key, entries)


def _any_number(query: Query, x: Sql) -> Sql:
    """Return a number, a boolean or a numeral as a double, and any other value as NULL."""
    double = exp.DataType.build("DOUBLE")
    if query.dialect == "duckdb":
        return exp.TryCast(this=x.copy(), to=double)
    if query.dialect == "sqlite":
        # SQLite casts any text to 0, but finds only a numeral equal to its cast.
        return query.fill(
            "CASE WHEN TYPEOF(x) = 'integer' OR cast_ = x THEN cast_ END",
            x=x,
            cast_=exp.cast(x, double),
        )
    text = exp.cast(x, "TEXT")
    number: Sql = exp.TryCast(this=text, to=double)
    if query.dialect == "postgres":
        formula = f"CASE WHEN x ~ '{_NUMERAL}' THEN CAST(x AS DOUBLE PRECISION) END"
        number = query.fill(formula, x=text)
    formula = "CASE LOWER(x) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 ELSE number END"
    return query.fill(formula, x=text, number=number)


def _spellings(factor: Factor) -> tuple[dict[str, int], dict[Any, int]]:
    """Return the codes by text and by number. A level comes before another level's label."""
    texts: dict[str, int] = {}
    numbers: dict[Any, int] = {}
    for code, level in (*enumerate(factor.labels), *enumerate(factor.levels)):
        level = pd.Timestamp(level) if isinstance(level, np.datetime64 | dt.date) else level
        if isinstance(level, int | np.integer) and abs(int(level)) >= 2**53:
            texts[str(level)] = code  # A double cannot tell it from its neighbours.
        elif isinstance(level, Real | np.bool_):
            numbers[float(level)] = code
        elif isinstance(level, str | pd.Interval | pd.Period):
            texts[str(level)] = code
        elif isinstance(level, pd.Timestamp) and level.tz is None and not level.microsecond:
            day = [str(level.date())] if level == level.normalize() else []
            texts |= dict.fromkeys([str(level), level.isoformat(), *day], code)
        else:
            raise ValueError(
                f"{factor.name!r} has the level {level!r}, which databases write in different "
                "ways. Make the levels text or numbers, and fit again."
            )
    return texts, numbers


def _numeral(text: str) -> float | None:
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return None
