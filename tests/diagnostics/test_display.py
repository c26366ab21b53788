"""Users' labels, classes and notes stay text in every result that a notebook shows."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd

LABELS = [r"$5 to $6 \(x\)", "<b>*a*</b> &lt; $$y$$"]
CLASSES = ["<$no$>", "$yes$"]


@pytest.fixture
def shown(rng):
    X = pd.DataFrame(rng.normal(size=(2, 2)), LABELS, LABELS)
    draws = rng.normal(size=(200, 2))
    fit = pmd.median(draws, X, family="bernoulli", classes=CLASSES)
    noted = pmd.compare(fit)
    noted.attrs["notes"] = LABELS
    return {
        "fit": fit,
        "votes": pmd.median_from_votes([0.2, 0.9], X),
        "tukey": pmd.tukey_median(pd.DataFrame(draws, columns=LABELS)),
        "summary": pmd.summary(fit),
        "compare": pmd.compare(fit, points=dict.fromkeys(LABELS, draws[0])),
        "contested": pmd.contested(fit, majority=1),
        "notes": noted,
    }


def test_all_text_is_escaped_and_hidden_from_mathjax(shown):
    for name, result in shown.items():
        root = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
        assert {"tex2jax_ignore", "mathjax_ignore"} <= set(root.get("class").split()), name
        text = "".join(root.itertext())
        assert all(label in text for label in LABELS), name
    cells = set(ElementTree.fromstring(shown["contested"]._repr_html_()).itertext())
    assert set(np.asarray(shown["fit"].predict())) <= cells & set(CLASSES)
