"""Matching values with levels in SQL, for a column of any type, as `Levels.code` does in Python.

A value's *code* is the position of its level, or NULL if it has none. Where an unseen value is
accepted, its code is the one that follows the last level's.
"""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

from pmdepth.export.sql_query import Query
from pmdepth.export.translator import OptionalColumn
from pmdepth.model.levels import (
    LONG,
    LONG_IN_SINGLE,
    MISSING,
    MULTIPLES_OF_FOUR,
    SPACES,
    SPLITTER,
    Levels,
    in_single_precision,
)

#: A lookup tries this many keys in one CASE, or in DuckDB in one list. More keys are bisected.
_LONGEST_CASE, _LONGEST_LIST = 16, 128

#: Bisection stops at about this many parts, since the formula repeats the key in each.
_MOST_CASES = 128

#: SQLite's parser limits how many functions may be nested.
_MOST_NESTED = 12

_EPOCH = dt.datetime(1970, 1, 1)


def read_number(query: Query, name: str) -> str:
    """Return the formula for a column as a double, which is NULL where it holds no number.

    An `OptionalColumn` is NULL only where it is missing, and infinite where it holds anything else.
    """
    dialect = query.dialect
    numeral = dialect.numeral and query.step(dialect.constant(dialect.numeral), "numeral")
    if not isinstance(name, OptionalColumn):
        return dialect.number.format(x=query.source(name), numeral=numeral)
    x = query.optional_source(name)
    number = f"COALESCE({dialect.number.format(x=x, numeral=numeral)}, {dialect.infinity})"
    return f"CASE WHEN LOWER({dialect.text.format(x=x)}) <> 'nan' THEN {number} END"


class LevelReader:
    """Writes the steps that give the codes of one factor.

    ``unseen`` is the code of an unseen value, or None if such a value is not accepted.
    """

    def __init__(self, query: Query, name: str, rule: Levels, unseen: int | None) -> None:
        self._query, self._dialect = query, query.dialect
        self._name, self._rule, self._unseen = name, rule, unseen

    def of_number(self, number: str) -> str:
        """Return the formula for the code of a double."""
        code = self._number_code(number)
        if self._rule.long:
            code = f"CASE WHEN ABS({number}) < {LONG} THEN {code} ELSE {MISSING} END"
        return self._finished(self._or_unseen(number, code))

    def of_column(self) -> str:
        """Return the formula for the code of the factor's column, whatever its type."""
        rule, dialect, x = self._rule, self._dialect, self._query.source(self._name)
        text = ((rule.instants and dialect.iso_text) or dialect.text).format(x=x)
        is_plain = not rule.numbers and not rule.instants and self._unseen is None
        if is_plain and len(rule.texts) <= _LONGEST_CASE:
            known = {x: code for x, code in rule.texts.items() if code != MISSING}
            return self._step(self._lookup(text, known), "")
        text = self._step(text, "text")
        character = "CHAR" if dialect.name == "sqlite" else "CHR"
        trimmed = f"TRIM({text}, {' || '.join(f'{character}({ord(x)})' for x in SPACES)})"
        if dialect.name == "mysql":
            trimmed = f"REGEXP_REPLACE({text}, '^[[:space:]]+|[[:space:]]+$', '')"
        inner = text if self._unseen is None else self._step(trimmed, "trimmed")
        spelt = [self._instant_code(inner)] if rule.instants else []
        if rule.numbers:
            holds_numbers, number, by_number = self._numbers(x, inner)
            refused = f"CASE WHEN {by_number} IS NOT NULL THEN {MISSING} END"
            spelt.append(refused if rule.numerals else by_number)
        tried = [self._lookup(text, rule.texts)] if rule.texts else []
        if self._unseen is None:
            tried += spelt
        else:
            if spelt:
                code = self._step(_first(spelt), "spelt")
                padded = f"WHEN {code} IS NOT NULL THEN {MISSING}"
                tried.append(f"CASE WHEN {inner} = {text} THEN {code} {padded} END")
            tried.append(self._near_miss(inner))
            may_be_new = self._is_date(inner) if rule.instants else f"{text} IS NOT NULL"
            tried.append(f"CASE WHEN {may_be_new} THEN {self._unseen} END")
        code = _first(tried)
        if rule.numbers and (rule.texts or self._unseen is not None):
            own = self._or_unseen(number, by_number)
            code = f"CASE WHEN {holds_numbers} THEN {own} ELSE {code} END"
        return self._finished(code)

    def _numbers(self, x: str, text: str) -> tuple[str, str, str]:
        """Return formulas for whether a column is numeric, its value as a number, and its code."""
        rule, dialect = self._rule, self._dialect
        kind = self._step(dialect.type_name.format(x=x), "type")
        holds_numbers = f"{kind} IN ({self._strings(dialect.exact_types + dialect.float_types)})"
        own = read_number(self._query, self._name)
        if dialect.name == "postgres":  # The text of a real has too few digits for a double.
            own = f"CASE WHEN {kind} = 'real' THEN {text}::real ELSE {own} END"
        is_numeral, spelt = (x.format(text=text) for x in (dialect.is_numeral, dialect.double))
        number = self._step(
            f"CASE WHEN {holds_numbers} THEN {own}\n    WHEN {is_numeral} THEN {spelt}\n"
            f"    WHEN LOWER({text}) = 'true' THEN 1e0 WHEN LOWER({text}) = 'false' THEN 0e0 END",
            "number",
        )
        cases = []
        large = [x for x in rule.numbers if abs(x) >= LONG_IN_SINGLE]
        if any(in_single_precision(x) != x for x in large):
            is_single = dialect.is_single.format(type=kind, text=text, number=number)
            cases.append(f"WHEN {is_single} AND ABS({number}) >= {LONG_IN_SINGLE} THEN {MISSING}")
        if any(abs(x) >= LONG for x in large):
            cases += self._long_cases(kind, text, number)
        code = self._number_code(number)
        code = f"CASE {' '.join(cases)} ELSE {code} END" if cases else code
        return holds_numbers, number, self._step(code, "by_number")

    def _long_cases(self, kind: str, text: str, number: str) -> list[str]:
        """Match an integer that is too long for a double by its digits."""
        dialect, is_long = self._dialect, f"ABS({number}) >= {LONG}"
        digits = self._step(dialect.trimmed.format(text=text, characters="0+-"), "digits")
        after = self._step(dialect.trimmed.format(text=digits, characters="0123456789"), "after")
        # A decimal column may write a whole number with a point and zeros.
        is_whole = (
            f"CASE WHEN {kind} IN ({self._strings(dialect.exact_types)}) "
            f"THEN REPLACE({after}, '0', '') IN ('', '.') ELSE {after} = '' END"
        )
        whole = self._step(f"SUBSTR({digits}, 1, LENGTH({digits}) - LENGTH({after}))", "whole")
        numbers = self._rule.numbers.items()
        positive = self._lookup(whole, {str(x): code for x, code in numbers if x >= LONG})
        negative = self._lookup(whole, {str(-x): code for x, code in numbers if x <= -LONG})
        code = f"CASE WHEN {number} > 0 THEN {positive} ELSE {negative} END"
        of_doubles = [f"WHEN {is_long} THEN {MISSING}"] * self._rule.long
        return [f"WHEN {is_long} AND {is_whole} THEN {code}", *of_doubles]

    def _number_code(self, number: str) -> str:
        """Match a double exactly, or else in single precision if it is not whole."""
        rule, splitter = self._rule, self._dialect.literal(SPLITTER)
        numbers = {x: code for x, code in rule.numbers.items() if abs(x) < LONG or not rule.long}
        rounded = (
            f"CASE WHEN ABS({number}) < {LONG_IN_SINGLE - 0.5} AND {number} <> FLOOR({number}) "
            f"THEN {number} * {splitter} - ({number} * {splitter} - {number})"
        )
        if rule.singles.items() <= numbers.items():
            return self._lookup(self._step(f"{rounded} ELSE {number} END", "rounded"), numbers)
        rounded = self._step(f"{rounded} END", "rounded")
        return _first([self._lookup(number, numbers), self._lookup(rounded, rule.singles)])

    def _instant_code(self, text: str) -> str:
        """Match ISO text by its microseconds since 1970.

        Databases differ in what they take for a date, and some fail on one that does not exist.
        So the day is looked up among those that lie within a time zone's reach of a level.
        """
        dialect, days, codes = self._dialect, {}, {}
        for written, code in self._rule.instants.items():
            moment = dt.datetime.fromisoformat(written)
            minutes, rest = divmod(moment - _EPOCH, dt.timedelta(minutes=1))
            codes[minutes * 6e7 + rest // dt.timedelta(microseconds=1)] = code
            for day in (moment.toordinal() + step for step in (-1, 0, 1)):
                if 1 <= day <= dt.date.max.toordinal():
                    days[dt.date.fromordinal(day).isoformat()] = day - _EPOCH.toordinal()
        is_instant = dialect.is_instant.format(text=text)
        text = self._step(f"CASE WHEN {is_instant} THEN {text} END", "iso")
        zone = dialect.trimmed.format(text=f"SUBSTR({text}, 17)", characters="0123456789:.")
        zone = self._step(zone, "zone")

        def part(name: str, source: str, start: int, length: int = 2) -> str:
            digits = dialect.double.format(text=f"NULLIF(SUBSTR({source}, {start}, {length}), '')")
            return self._step(f"COALESCE({digits}, 0e0)", name)

        hour, minute = part("hour", text, 12), part("minute", text, 15)
        second = part("second", f"REPLACE(SUBSTR({text}, 17), {zone}, '')", 2, 9)
        shift = f"60 * {part('zone_hour', zone, 2)} + {part('zone_minute', zone, 5)}"
        n_days = self._lookup(self._step(f"SUBSTR({text}, 1, 10)", "day"), days)
        key = (
            f"CASE WHEN {hour} < 24 AND {minute} < 60 AND {second} < 60 THEN 6e7 * (\n"
            f"    1440e0 * {n_days} + 60 * {hour} + {minute}\n"
            f"    + CASE SUBSTR({zone}, 1, 1) WHEN '-' THEN 1 ELSE -1 END * ({shift})\n"
            f"  ) + FLOOR(1e6 * {second} + 0.5) END"
        )
        return self._lookup(self._step(key, "instant"), codes)

    def _is_date(self, text: str) -> str:
        """Return a test of whether text is an ISO date or time that the calendar has."""
        century, year, month, day = (f"SUBSTR({text}, {at}, 2)" for at in (1, 3, 6, 9))
        leap = f"CASE {year} WHEN '00' THEN {century} ELSE {year} END"
        last_day = (
            f"CASE WHEN {month} IN ('04', '06', '09', '11') THEN '30' WHEN {month} <> '02' "
            f"THEN '31'\n    WHEN {leap} IN ({self._strings(MULTIPLES_OF_FOUR)}) "
            "THEN '29' ELSE '28' END"
        )
        return (
            f"{self._dialect.is_instant.format(text=text)}\n    AND SUBSTR({text}, 1, 4) <> '0000' "
            f"AND {month} BETWEEN '01' AND '12'\n    AND {day} BETWEEN '01' AND {last_day}\n"
            f"    AND SUBSTR({text}, 12, 2) < '24' AND SUBSTR({text}, 15, 2) < '60' "
            f"AND SUBSTR({text}, 17, 2) NOT BETWEEN ':6' AND ':9'"
        )

    def _near_miss(self, text: str) -> str:
        """Give `MISSING` to text that differs from a level only in its case.

        LOWER may know only ASCII, so the levels' other capitals are replaced first.
        """
        letters = set("".join(self._rule.folded))
        pairs = [("ς", "σ")] * ("σ" in letters)
        if not all(map(str.isascii, letters)):
            changed = ((x, y) for x in map(chr, range(128, 0x1F000)) if (y := x.lower()) != x)
            pairs += [(x, y) for x, y in changed if set(y) <= letters and not y.isascii()]
        for count, (capital, small) in enumerate(pairs, 1):
            text = f"REPLACE({text}, '{capital}', '{small}')"
            text = text if count % _MOST_NESTED else self._step(text, "folded")
        text = self._step(f"LOWER({text})", "folded")
        return self._lookup(text, dict.fromkeys(self._rule.folded, MISSING))

    def _or_unseen(self, number: str, code: str) -> str:
        """Give a finite number that has no code that of an unseen value, if those are accepted."""
        if self._unseen is None:
            return code
        is_finite = f"ABS({number}) < {self._dialect.infinity}"
        return f"COALESCE({code}, CASE WHEN {is_finite} THEN {self._unseen} END)"

    def _lookup(self, key: str, table: Mapping[Any, int]) -> str:
        """Return the formula for the integer that a table has for a key, or else NULL."""
        dialect = self._dialect

        def written(x: Any) -> str:
            is_exact = isinstance(x, str) or (isinstance(x, int) and abs(x) < LONG)
            return dialect.constant(x) if is_exact else dialect.literal(x)

        def search(keys: list[Any]) -> str:
            if len(keys) <= max(_LONGEST_CASE, len(table) / _MOST_CASES):
                cases = "".join(f" WHEN {written(x)} THEN {table[x]}" for x in keys)
                return f"CASE {key}{cases} END" if keys else "NULLIF(0, 0)"
            if dialect.name == "duckdb" and len(keys) <= _LONGEST_LIST:
                position = f"list_position([{', '.join(map(written, keys))}], {key})"
                return f"{[table[x] for x in keys]}[{position}]"
            half = len(keys) // 2
            low, high = search(keys[:half]), search(keys[half:])
            return f"CASE WHEN {key} < {written(keys[half])}\n    THEN {low}\n    ELSE {high} END"

        return search(sorted(table))

    def _finished(self, code: str) -> str:
        """Turn the code `MISSING` into NULL, and return the name of that step."""
        return self._step(f"NULLIF({self._step(code, 'code')}, {MISSING})", "")

    def _strings(self, texts: Sequence[str]) -> str:
        return ", ".join(map(self._dialect.constant, texts))

    def _step(self, formula: str, what: str) -> str:
        return self._query.step(formula, f"{self._name[:28]} {what}")


def _first(formulas: Sequence[str]) -> str:
    separator = ",\n    "
    return f"COALESCE({separator.join(formulas)})" if len(formulas) > 1 else formulas[0]
