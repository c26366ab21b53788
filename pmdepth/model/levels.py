"""Matching a value in a row with a level of a factor.

Text matches exactly, a number by its value, and a date by its instant. A value that differs from a
level only in case, outer spaces, Unicode form or the spelling of a numeral is refused as a likely
mistake, and is never taken for a new group. Nor is anything but an ISO date where the levels are
dates. `Levels` holds this rule as tables, which Python, SQL and ONNX apply.
"""

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array

#: The code of a value that is none of the levels, and so may be a new group.
UNSEEN = -1

#: The code of a value that cannot be scored: it is absent, or is nearly a level, or fits several.
MISSING = -2

#: Text that spells a number. Its length is bounded so that no database overflows on reading it.
NUMERAL = r"[-+]?([0-9]{1,40}([.][0-9]{0,40})?|[.][0-9]{1,40})([eE][-+]?[0-9]{1,2})?"

#: Text that spells a date or a time of day on one, and the time zone that may end it.
ZONE = r"(Z|[-+][0-9]{2}(:[0-9]{2})?)"
INSTANT = (
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]{1,9})?)?" + ZONE + "?)?"
)

#: The last two digits of a leap year, or the first two of one that ends in 00.
MULTIPLES_OF_FOUR = tuple(f"{x:02}" for x in range(4, 100, 4))

#: From these sizes on, neighbouring integers have the same value in double and single precision.
LONG, LONG_IN_SINGLE = 2**53, 2**24

#: The constant of Veltkamp's splitting, by which `in_single_precision` keeps 24 of 53 bits.
SPLITTER = 2.0**29 + 1

#: What counts as a space around text.
SPACES = " \t\n\r\xa0"

#: How an absent value looks once it has been turned into text, in lower case.
_ABSENT = ("", "nan", "-nan", "inf", "-inf", "infinity", "-infinity")

Level: TypeAlias = str | int | float


@dataclass(frozen=True, eq=False)
class Levels:
    """The tables that give a value its *code*, which is the position of its level.

    A key that fits several levels has the code `MISSING`.
    """

    texts: Mapping[str, int]
    #: Whole numbers are stored as integers.
    numbers: Mapping[int | float, int]
    #: For a fraction that is not in ``numbers``, after rounding by `in_single_precision`.
    singles: Mapping[float, int]
    #: For dates, timestamps and their ISO text, as `instant` writes them.
    instants: Mapping[str, int]
    #: The `fold` of each level's `unicode_forms`. Other text with such a fold is a misspelling,
    #: and so is `MISSING`.
    folded: frozenset[str]
    #: Whether some levels are text that spells a number. Another spelling is then `MISSING`.
    numerals: bool
    #: Whether some level is an integer too long for a double. A double that large is `MISSING`.
    long: bool

    @classmethod
    def of(cls, codes: Iterable[tuple[Level, int]]) -> Self:
        """Make the tables from pairs of a level, or another name for it, and its code."""
        pairs = list(codes)
        texts = {x: code for x, code in pairs if isinstance(x, str)}
        own = [(x, code) for x, code in pairs if not isinstance(x, str)]
        spelt = [(y, code) for x, code in texts.items() if (y := spelt_number(x)) is not None]
        numbers = _table((_whole(x), code) for x, code in spelt)
        numbers |= {_whole(x): code for x, code in own}
        small = ((x, code) for x, code in numbers.items() if abs(x) < LONG_IN_SINGLE)
        return cls(
            texts,
            numbers,
            _table((in_single_precision(x), code) for x, code in small),
            _table((instant(x), code) for x, code in texts.items() if instant(x)),
            frozenset([*(fold(form) for x in texts for form in unicode_forms(x)), *_ABSENT]),
            any(code != MISSING for _, code in spelt),
            any(isinstance(x, int) and abs(x) >= LONG for x, _ in own + spelt),
        )

    @property
    def refuses_numbers(self) -> bool:
        """Whether the levels are dates and have no codes, so that no number is a new group."""
        return bool(self.instants) and not self.numbers

    def code(self, value: Any) -> int:
        """Return the position of a value's level, or `UNSEEN` or `MISSING`."""
        if value is None or value is pd.NA or value is pd.NaT:
            return MISSING
        if isinstance(value, np.float32) and self._is_rounded(value):
            return MISSING
        value = as_level(value)
        return self._of_text(value) if isinstance(value, str) else self._of_number(value)

    def codes(self, values: Any) -> Array:
        """Return the `code` of each value in a column, matching each distinct value only once."""
        if len(values) == 1:
            return np.array([self.code(values[0])])
        positions, distinct = pd.factorize(values)
        if isinstance(distinct.dtype, pd.StringDtype):  # Arrow is slow to give one cell at a time.
            distinct = np.asarray(distinct, object)
        codes = [self.code(distinct[at]) for at in range(len(distinct))]
        return np.array([*codes, MISSING])[positions]

    def _of_number(self, number: int | float) -> int:
        if self.refuses_numbers or (
            isinstance(number, float) and self.long and abs(number) >= LONG
        ):
            return MISSING
        if number in self.numbers:
            return self.numbers[number]
        return self.singles.get(in_single_precision(number), UNSEEN) if number % 1 else UNSEEN

    def _of_text(self, text: str) -> int:
        if text in self.texts:
            return self.texts[text]
        inner = text.strip(SPACES)
        code = self.instants.get(instant(inner), UNSEEN) if self.instants else UNSEEN
        if self.numbers and (number := spelt_number(inner)) is not None:
            code = self._of_number(number)
            code = MISSING if self.numerals and code != UNSEEN else code
        if code != UNSEEN:
            return code if inner == text else MISSING
        if fold(text) in self.folded or (self.instants and not instant(inner)):
            return MISSING
        return MISSING if self._is_another_form(text) else UNSEEN

    def _is_another_form(self, text: str) -> bool:
        """Whether text is a level, or nearly one, once both are in one Unicode form."""
        plain = _compatible(text)
        number = None if text.isascii() else spelt_number(plain)
        return plain in self._compatible_texts or number in self.numbers

    @cached_property
    def _compatible_texts(self) -> frozenset[str]:
        return frozenset(map(_compatible, self.texts))

    def _is_rounded(self, value: np.float32) -> bool:
        """Whether a number in single precision may have lost digits that tell levels apart."""
        return bool(abs(value) >= LONG_IN_SINGLE) and any(
            abs(x) >= LONG_IN_SINGLE and in_single_precision(x) != x for x in self.numbers
        )


def as_level(value: Any) -> Level:
    """Return a value as text, an integer or a finite float, which a saved file keeps exactly."""
    if isinstance(value, np.datetime64):
        value = "" if np.isnat(value) else pd.Timestamp(value)
    elif isinstance(value, np.timedelta64 | dt.timedelta):
        value = pd.Timedelta(value)
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Decimal) and value.is_finite():
        value = int(value) if value == value.to_integral_value() else float(value)
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_number else str(value)


def as_texts(values: Any) -> Array:
    """Return a column as text that is the same for a label whatever its type, as for 7 and "7"."""
    positions, distinct = pd.factorize(values)
    texts = (str(as_level(x)) for x in distinct)
    plain = (x if (number := spelt_number(x)) is None else str(_whole(number)) for x in texts)
    return np.array([*(instant(x) or x for x in plain), ""], object)[positions]


def spelt_number(text: str) -> int | float | None:
    """Return the number that some text spells. "true" and "false", in any case, spell 1 and 0."""
    if re.fullmatch(NUMERAL, text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return {"true": 1, "false": 0}.get(text.lower())


def in_single_precision(number: Any) -> Any:
    """Round to 24 bits by arithmetic alone, since not every database has single precision."""
    scaled = number * SPLITTER
    return scaled - (scaled - number)


def instant(text: str) -> str:
    """Write ISO text as "2024-01-31 23:59:59.000000" in UTC, and any other text as "".

    A time without a zone is taken to be in UTC.
    """
    if not re.fullmatch(INSTANT, text):
        return ""
    try:
        moment = dt.datetime.fromisoformat(text)
        moment = moment.astimezone(dt.UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):  # It is no date, or in UTC lies outside years 1 to 9999.
        return ""
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds")


def fold(text: str) -> str:
    """Return text in lower case, with one form of sigma, and without outer spaces."""
    return text.strip(SPACES).lower().replace("ς", "σ")


def unicode_forms(text: str) -> set[str]:
    """Return text with its other Unicode forms, such as that with each accent written apart."""
    if text.isascii():
        return {text}
    forms = ("NFC", "NFD", "NFKC", "NFKD")
    return {text, *(unicodedata.normalize(form, text) for form in forms)}  # type: ignore[arg-type]


def _compatible(text: str) -> str:
    """Return the `fold` of text in the one form that all its Unicode forms share."""
    return fold(unicodedata.normalize("NFKD", text))


def _whole(number: int | float) -> int | float:
    return number if number % 1 else int(number)


def _table(pairs: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    """Make a dict from (key, code) pairs. A key with two different codes gets `MISSING`."""
    table: dict[Any, int] = {}
    for key, code in pairs:
        table[key] = code if table.get(key, code) == code else MISSING
    return table
