"""Bokeh's and Plotly's figures as a browser lays them out, from local files alone."""

import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

import pmdepth as pmd
from tests.servers import program

# Once the figures are drawn, this logs what they show, for the test to read.
READ = """<script>
const send = found => console.log(`DRAWN ${JSON.stringify(found)} END`);
addEventListener("error", event => send({error: event.message}));
const texts = selector => [...document.querySelectorAll(selector)].map(x => x.textContent);
const timer = setInterval(() => {
  if (!window.Bokeh?.documents[0]?.is_idle || !texts(".legendtext").length) return;
  clearInterval(timer);
  const panels = [...Bokeh.index.all_views()].filter(view => view.model.type == "Figure");
  send({
    widths: panels.map(view => view.frame.bbox.width),
    legend: texts(".legendtext"),
    titles: texts(".xtitle"),
  });
}, 50);
</script>"""


@pytest.mark.slow
@pytest.mark.manual
def test_chromium_draws_the_figures(tmp_path):
    chromium = program("chromium", "Install it to see Bokeh's and Plotly's figures drawn.")
    from bokeh.embed import components
    from bokeh.resources import Resources

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["<b>age</b> & $x$", "dose"])
    fit = pmd.median(rng.exponential(size=(2, 100, 2)), X, family="bernoulli")
    forest = pmd.plot_forest(fit, backend="bokeh").viz["figure"].item()
    curves = pmd.plot_boundary(fit, features=0, backend="plotly").viz["figure"].item()
    page = tmp_path / "figures.html"
    parts = [
        '<meta charset="utf-8">',
        READ,
        Resources("inline", components=["bokeh"]).render(),
        *components(forest),
        curves.to_html(full_html=False, include_plotlyjs=True),
    ]
    page.write_text("\n".join(parts), encoding="utf-8")

    command = [
        chromium,
        "--headless",
        "--no-sandbox",  # Its sandbox refuses to run as root, as CI does.
        "--disable-gpu",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        "--enable-logging=stderr",
        "--virtual-time-budget=10000",
        f"--screenshot={tmp_path / 'figures.png'}",
        page.as_uri(),
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr
    logged = re.search("DRAWN (.*) END", log)
    assert logged, "The browser never finished drawing."
    drawn = json.loads(logged[1])

    assert "error" not in drawn
    assert min(drawn["widths"]) > 500
    assert drawn["legend"][:2] == ["predicate_median", "mean"]
    assert drawn["titles"] == [X.columns[0]]
