"""`report`, read back with an HTML parser."""

import hashlib
import io
import json
from html.parser import HTMLParser

import arviz_base
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests.readers.bambi.models import TRAIN, fitted

MARKUP = "<script>alert(1)</script> & $x$"


class Page(HTMLParser):
    """A report's tags, and its pieces of text in order."""

    def __init__(self, fit, *args, **kwargs):
        super().__init__()
        self.tags, self.texts = [], []
        pmd.report(fit, file := io.StringIO(), *args, **kwargs)
        self.feed(file.getvalue())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def test_a_report_has_the_tables_numbers_and_the_files_checksum(rng, tmp_path):
    rows = pd.DataFrame(
        rng.normal(size=(12, 2)), [f"patient {x}" for x in range(12)], [MARKUP, "v"]
    )
    groups = {
        "posterior": {"b": rng.normal(1, size=(2, 200, 2))},
        "sample_stats": {"diverging": np.arange(400).reshape(2, 200) < 3},
    }
    trace = arviz_base.from_dict(groups, dims={"b": ["f"]}, coords={"f": rows.columns})
    fit = pmd.median(trace, rows, coef="b", family="bernoulli", classes=["no", MARKUP], delta=0.1)
    options, points, figures = (
        {"metadata": {MARKUP: MARKUP}},
        {f"{MARKUP}!": [1, -1]},
        plt.get_fignums(),
    )
    page, table = Page(fit, points=points, **options), pmd.compare(fit, points=points)
    fit.save(tmp_path / "fit.json", **options)
    saved = (tmp_path / "fit.json").read_bytes()

    assert page.after("SHA-256 of the file") == hashlib.sha256(saved).hexdigest()
    assert page.after('Its field "sha256"') == json.loads(saved)["sha256"]
    assert table.attrs["verdict"] in page.texts
    assert page.after(f"{MARKUP}!") == f"{table.loc[f'{MARKUP}!', 'depth']:.4f}"
    assert page.after(f"b[{MARKUP}]") == f"{fit.vector[0]:.3g}"
    assert page.after(f"Metadata: {MARKUP}") == MARKUP
    assert page.after("Divergences") == "3"
    assert not any("patient" in text for text in page.texts)
    assert "script" not in dict(page.tags)
    sources = [x for _, attrs in page.tags for name, x in attrs.items() if name in ("src", "href")]
    assert len(sources) == 3 and all(x.startswith("data:image/png") for x in sources)
    assert plt.get_fignums() == figures


@pytest.mark.slow
def test_many_groups_are_folded_away_and_all_listed():
    data = pd.concat([TRAIN] * 3, ignore_index=True).assign(g=[f"<i>{x % 70}" for x in range(144)])
    model, trace, _ = fitted("y ~ x + c + (1|g)", data)
    fit = pmd.median(trace, model=model, map_point=np.zeros(74))
    page = Page(fit)
    assert "The 70 coefficients of 1|g" in page.texts and "i" not in dict(page.tags)
    assert set(pmd.summary(fit).index) <= set(page.texts)
    assert "As numbers: x." in page.texts
    assert page.after("c") == "A level (3 known: 'a', 'b', 'c')"


def test_a_report_that_fails_leaves_the_old_one(rng, tmp_path):
    fit = pmd.median(rng.normal(size=(2, 50, 2)), np.eye(2), family="gaussian")
    fit.save(saved := io.StringIO())
    (path := tmp_path / "report.html").write_text("signed")
    with pytest.raises(TypeError, match=r"Pass the result of pmd\.median"):
        pmd.report(pmd.load(io.StringIO(saved.getvalue())), path)
    with pytest.raises(ValueError, match="are taken"):
        pmd.report(fit, path, points={"mean": [0, 0]})
    assert [x.read_text() for x in tmp_path.iterdir()] == ["signed"]
