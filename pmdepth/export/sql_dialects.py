"""How each database spells what the query needs, and how names and text are quoted for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import sqlglot

from pmdepth.model.levels import INSTANT, NUMERAL

#: No double takes more characters than this.
_WIDTH = 24


@dataclass(frozen=True)
class Dialect:
    """One database's formulas. In them, ``{x}`` is a column of any type and ``{text}`` is text."""

    name: str
    infinity: str
    #: Converts text that spells a number to a double.
    double: str
    #: Converts a number, a boolean or a numeral to a double, and any other value to NULL.
    number: str
    #: Converts a value to text that equals only identical text.
    text: str
    #: Gives the name of a value's type. The next two fields list the names of numeric types.
    type_name: str
    exact_types: tuple[str, ...]
    float_types: tuple[str, ...]
    #: Whether a value is in single precision, given its ``{type}``, ``{text}`` and ``{number}``.
    is_single: str
    #: Whether text has the form `NUMERAL`, and whether it has the form `INSTANT`.
    is_numeral: str
    is_instant: str
    #: The double at position ``{at}``, counted from 0, of a literal that `array` wrote.
    element: str
    #: How many columns a SELECT may have.
    most_columns: float
    #: The pattern that ``number`` uses, if any.
    numeral: str = ""
    #: Like ``text``, but it writes dates as ISO does. Empty if ``text`` already does.
    iso_text: str = ""
    #: Removes any of ``{characters}`` from the start of text.
    trimmed: str = "LTRIM({text}, '{characters}')"

    def quoted(self, name: str) -> str:
        return self._written(sqlglot.exp.to_identifier(name, quoted=True))

    def constant(self, value: str | int | float) -> str:
        """Return a literal of this value's own type."""
        if isinstance(value, float):
            return self.as_double(self.literal(value))
        return self._written(sqlglot.exp.convert(value))

    def literal(self, number: float) -> str:
        """Return a double. DuckDB and MySQL take a number without an exponent for a decimal."""
        if not math.isfinite(number):
            infinity = f"-{self.infinity}" if number < 0 else self.infinity
            return self.double.format(text="NULL") if math.isnan(number) else infinity
        digits = repr(float(number) + 0.0)
        return digits + "e0" * (self.name in ("duckdb", "mysql") and "e" not in digits)

    def as_double(self, formula: str) -> str:
        """Cast a formula to a double in PostgreSQL, which takes literals for decimals."""
        return f"{formula}::float8" if self.name == "postgres" else formula

    def array(self, numbers: Sequence[float]) -> str:
        """Return a literal for `element`. A database without arrays gets text of fixed width."""
        if self.name == "duckdb":
            return f"CAST('{list(numbers)}' AS DOUBLE[])"
        if self.name == "postgres":
            return "'{" + ", ".join(map(repr, numbers)) + "}'::float8[]"
        packed = "".join(f" {x!r:>{_WIDTH}}" for x in numbers)
        return f"_binary '{packed}'" if self.name == "mysql" else f"CAST('{packed}' AS BLOB)"

    def _written(self, node: sqlglot.exp.Expr) -> str:
        if "\0" in node.name:
            raise ValueError(f"{node.name!r} cannot be quoted in SQL. Rename it.")
        return self._generator.sql(node)

    @cached_property
    def _generator(self) -> sqlglot.Generator:
        return sqlglot.Dialect.get_or_raise(self.name).generator()


_PACKED = f"SUBSTR({{array}}, {_WIDTH + 1} * ({{at}}) + 2, {_WIDTH})"
_NUMERAL, _INSTANT = (x.replace("{", "{{").replace("}", "}}") for x in (NUMERAL, INSTANT))
_DUCKDB_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_MYSQL_TYPE = "JSON_TYPE(JSON_EXTRACT(JSON_ARRAY({x}), '$[0]'))"
_MYSQL_EXACT = ("INTEGER", "UNSIGNED INTEGER", "DECIMAL", "BIT", "BOOLEAN")

_DUCKDB = Dialect(
    "duckdb",
    infinity="CAST('inf' AS DOUBLE)",
    double="CAST({text} AS DOUBLE)",
    number="TRY_CAST({x} AS DOUBLE)",
    text='CAST({x} AS TEXT) COLLATE "C"',
    type_name="SPLIT_PART(TYPEOF({x}), '(', 1)",
    exact_types=("BOOLEAN", "DECIMAL", *(sign + x for sign in ("", "U") for x in _DUCKDB_INTEGERS)),
    float_types=("FLOAT", "DOUBLE"),
    is_single="{type} = 'FLOAT'",
    is_numeral=f"REGEXP_FULL_MATCH({{text}}, '{_NUMERAL}')",
    is_instant=f"REGEXP_FULL_MATCH({{text}}, '{_INSTANT}')",
    element="{array}[{at} + 1]",
    most_columns=math.inf,
)

_SQLITE = Dialect(
    "sqlite",
    infinity="9e999",
    double="CAST({text} AS REAL)",
    # Any text is cast to a number, but only a numeral is equal to its cast.
    number="CASE WHEN CAST({x} AS NUMERIC) = {x} THEN CAST({x} AS REAL) END",
    text="CAST({x} AS TEXT) COLLATE BINARY",
    type_name="TYPEOF({x})",
    exact_types=("integer",),
    float_types=("real",),
    is_single="FALSE",
    is_numeral="CAST({text} AS NUMERIC) = {text} AND {text} NOT GLOB '*[^0-9.eE+-]*'",
    is_instant=(
        "{text} GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' AND "
        "(LENGTH({text}) = 10 OR SUBSTR({text}, 11) GLOB '[T ][0-9][0-9]:[0-9][0-9]*' "
        "AND SUBSTR({text}, 12) NOT GLOB '*[^0-9:.Z+-]*' "
        "AND COALESCE(JULIANDAY({text}), JULIANDAY({text} || ':00')) IS NOT NULL)"
    ),
    element=f"CAST({_PACKED} AS REAL)",
    most_columns=2000,
)

_POSTGRES = Dialect(
    "postgres",
    infinity="'Infinity'::float8",
    double="CAST({text} AS float8)",
    # Only a cast to text is valid for every type. The pattern keeps the next cast from failing.
    number=(
        "CASE WHEN {x}::varchar(200) ~* {numeral} THEN {x}::varchar(200)::float8 "
        "WHEN to_jsonb({x}) IN ('true', 'false') THEN {x}::text::boolean::int END"
    ),
    numeral=(
        "^ *[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9][0-9]?)?"
        "|[1-9]([.][0-9]+)?e([-+][12][0-9]|-3[01])[0-9]|infinity) *$"
    ),
    text='{x}::text COLLATE "C"',
    iso_text=(
        "CASE WHEN pg_typeof(COALESCE({x}, NULL))::text ~ '^(date|timestamp)' "
        "THEN to_jsonb({x}) #>> '{{}}' ELSE {x}::text END COLLATE \"C\""
    ),
    # COALESCE turns a domain into the type that it is based on.
    type_name="pg_typeof(COALESCE({x}, NULL))::text",
    exact_types=("boolean", "smallint", "integer", "bigint", "numeric"),
    float_types=("real", "double precision"),
    is_single="{type} = 'real'",
    is_numeral=f"{{text}} ~ '^{_NUMERAL}$'",
    is_instant=f"{{text}} ~ '^{_INSTANT}$'",
    element="({array})[{at} + 1]",
    most_columns=1664,
)

# MySQL casts a word to 0, a date to its digits and an enum to its position, so types are tested.
_MYSQL = Dialect(
    "mysql",
    infinity="1e308",
    double="CAST({text} AS DOUBLE)",
    number=(
        f"CASE WHEN {_MYSQL_TYPE} IN {(*_MYSQL_EXACT, 'DOUBLE')} THEN CAST({{x}} AS DOUBLE) "
        "WHEN CAST({x} AS CHAR) REGEXP {numeral} THEN CAST(CAST({x} AS CHAR) AS DOUBLE) END"
    ),
    numeral=f"^ *{NUMERAL} *$",
    text="CONVERT({x} USING utf8mb4) COLLATE utf8mb4_0900_bin",
    type_name=_MYSQL_TYPE,
    exact_types=_MYSQL_EXACT,
    float_types=("DOUBLE",),
    # A FLOAT passes for a DOUBLE, but its text has only six digits.
    is_single="CASE WHEN {type} = 'DOUBLE' THEN CAST({text} AS DOUBLE) <> {number} END",
    is_numeral=f"{{text}} REGEXP '(?s)^{_NUMERAL}(?!.)'",
    is_instant=f"{{text}} REGEXP '(?s)^{_INSTANT}(?!.)'",
    trimmed="REGEXP_REPLACE({text}, '^[{characters}]+', '')",
    element=f"CAST({_PACKED} AS DOUBLE)",
    most_columns=1000,
)

DIALECTS = {x.name: x for x in (_DUCKDB, _SQLITE, _POSTGRES, _MYSQL)}


def dialect_named(name: str) -> Dialect:
    key = str(name).lower().replace("postgresql", "postgres")
    if key not in DIALECTS:
        raise ValueError(
            f"Unknown dialect {name!r}. Choose from {', '.join(DIALECTS)}. For another database, "
            "the manual's reference on SQL shows how to transpile a query and check it."
        )
    return DIALECTS[key]
