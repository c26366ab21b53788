"""The pieces of the report's page. Each function escapes the text that it is given."""

import io
import math
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 58em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: break-word; }
h1 { font-size: 1.7em; }
h2 { border-bottom: 1px solid #ccc; margin-top: 1.6em; }
h2, h3, summary { break-after: avoid; }
p:has(+ table), p:has(+ .beside) { break-after: avoid; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums;
  margin: 0.8em 0; }
tr, img, .verdict, .beside, table:not(.long) { break-inside: avoid; }
th, td { border-bottom: 1px solid #e4e4e4; padding: 3px 8px; text-align: right;
  vertical-align: top; }
tbody th { white-space: nowrap; }
thead th { vertical-align: bottom; border-color: #999; }
th:first-child, .facts td { text-align: left; }
th.long, .facts td { overflow-wrap: anywhere; white-space: normal; }
tbody th.long { min-width: 12em; }
small { display: block; font-weight: normal; color: #555; }
.verdict { background: #fdf3e1; border-left: 5px solid #b7791f; padding: 0.1em 1em; }
.verdict.yes { background: #edf6ee; border-color: #2f7d3b; }
.verdict.no { background: #fbeceb; border-color: #b3261e; }
.verdict p:first-child { font-size: 1.2em; font-weight: bold; }
img { display: block; width: 48em; max-width: 100%; margin: 1em 0; }
.beside { display: flex; flex-wrap: wrap; gap: 0 1.5em; align-items: center; }
.beside img { width: 19em; }
summary { cursor: pointer; margin: 0.6em 0; }
@page { margin: 16mm; }
@media print {
  body { font-size: 12px; margin: 0; padding: 0; max-width: none; }
  table { font-size: 11px; }
  img { max-height: 23cm; object-fit: contain; object-position: left; }
}
"""

#: A wider table is continued below itself, so that it fits a printed page.
MOST_COLUMNS = 7

#: A longer table may be split between printed pages.
MOST_ROWS_TOGETHER = 16

#: A longer word in a column's heading may be broken, and so may a longer name of a row.
LONGEST_WORD, LONGEST_NAME = 12, 24

#: Patterns for the package's names and arguments in a note, each with a reviewer's words for it.
_IN_WORDS = {
    r"^map ": "The MAP ",
    r"^predicate_median is the small": "This is a small",
    r"\bbest_draw\b": "the best draw",
    r"\bmarginal_median\b": "the marginal median",
    r"\bdeepest_draw\b": "the deepest draw",
    r"\bdepth_mcse\b": "the error of depth",
    r"\bdepth_value\b": "the depth of values",
    r"\bmax_terms=(\d+)": r"a limit of \1 on the terms",
    r"the terms that exclude= leaves": "the terms allowed",
    r"\bpm\.Data\b": "data containers",
    r" \(in Bambi, \w+=\w+\)": "",
    r"\bset_data\b": "a later call",
}

#: Marks of Python: a call into a library, an argument or an index.
_CODE = re.compile(r"\b(pmd|pm|fit)\.\w|\w=(?!=)|\[\[")

#: A name in quotes is the user's text, whatever it looks like.
_QUOTED = re.compile(r"(?<!\w)'[^']*'(?!\w)")

#: The start of an instruction to a programmer.
_INSTRUCTION = re.compile(r"(If|Pass|Leave|Allow|Exclude|pmd)\b")


def page(title: str, parts: Iterable[str]) -> str:
    """Return the whole page, from parts that are already HTML."""
    head = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>",
    ]
    return "\n".join([*head, heading(title, 1), *filter(None, parts), "</html>\n"])


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def paragraphs(*texts: str) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts if text)


def facts(values: Mapping[str, str]) -> str:
    rows = (f"<tr>{_row_heading(name)}<td>{escape(x)}</td></tr>" for name, x in values.items())
    kind = "facts" + " long" * (len(values) > MOST_ROWS_TOGETHER)
    return f'<table class="{kind}">{"".join(rows)}</table>' if values else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table whose first column names the rows. A name's second line is set smaller."""
    rows, tables = list(rows), []
    kind = ' class="long"' * (len(rows) > MOST_ROWS_TOGETHER)
    pieces = math.ceil((len(header) - 1) / MOST_COLUMNS)
    width = math.ceil((len(header) - 1) / pieces)
    for start in range(1, len(header), width):
        own = slice(start, start + width)
        head = "".join(map(_column_heading, [header[0], *header[own]]))
        body = (
            f"<tr>{_row_heading(row[0])}{''.join(f'<td>{escape(x)}</td>' for x in row[own])}</tr>"
            for row in rows
        )
        tables.append(
            f"<table{kind}><thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody></table>"
        )
    return "".join(tables)


def _column_heading(text: str) -> str:
    is_long = max(map(len, text.split()), default=0) > LONGEST_WORD
    return f'<th class="long">{escape(text)}</th>' if is_long else f"<th>{escape(text)}</th>"


def _row_heading(text: str) -> str:
    name, _, remark = map(escape, text.partition("\n"))
    kind = ' class="long"' * (len(text) > LONGEST_NAME)
    return f"<th{kind}>{name}{f'<small>{remark}</small>' * bool(remark)}</th>"


def folded(title: str, body: str, is_open: bool) -> str:
    return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{body}</details>"


def image(figure: Any, description: str) -> str:
    """Return a matplotlib figure as an image within the page."""
    figure.savefig(png := io.BytesIO(), format="png", dpi=150)
    encoded = b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'


def plotted(collection: Any, description: str, names: Mapping[str, str]) -> str:
    """Return one of the package's plots as an image, with other ``names`` in its legend."""
    from matplotlib import pyplot
    from matplotlib.legend import Legend

    figure = collection.viz["figure"].item()
    pyplot.close(figure)
    for text in (x for legend in figure.findobj(Legend) for x in legend.get_texts()):
        text.set_text(names.get(text.get_text(), text.get_text()))
    return image(figure, description)


def number(x: float, digits: int = 4) -> str:
    """Write a number to a few significant digits, with no exponent at an everyday size."""
    if math.isnan(x):
        return ""
    return f"{x:,.0f}" if 10 ** (digits - 1) <= abs(x) < 1e9 else f"{x + 0.0:.{digits}g}"


def percent(share: float) -> str:
    """Write a share to one decimal, or to two if it is below 1% but not zero."""
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.{1 + (0 < share < 0.01)}%}"


def shortened(text: str) -> str:
    """Round the long decimals in a name, such as a formula's constants, to six digits."""
    return re.sub(r"(?<![\w.])\d+\.\d{7,}(e[-+]\d+)?\b", lambda x: f"{float(x[0]):g}", text)


def without_code(note: str) -> str:
    """Put a note into a reviewer's words. Only what tells a programmer what to call is left out.

    An instruction with code is left out whole. Another sentence loses at most its last clauses.
    """
    for pattern, words in _IN_WORDS.items():
        note = re.sub(pattern, words, note)
    sentences = []
    for sentence in re.split(r"(?<=\.) ", note):
        unquoted = _QUOTED.sub(lambda x: "'" * len(x[0]), sentence)
        if code := _CODE.search(unquoted):
            if _INSTRUCTION.match(sentence):
                continue
            if ends := [x.start() for x in re.finditer("[,:;] ", unquoted[: code.start()])]:
                sentence = f"{sentence[: ends[-1]]}."
        sentences.append(re.sub("^the ", "The ", sentence))
    return shortened(" ".join(sentences))
