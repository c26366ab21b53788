"""Models of real data that are not linear in their parameters.

Each function adds its variables to the model of the enclosing ``with`` block, and calls its
predictor ``eta``. The data come with scikit-learn and Plotly, and are credited in
docs/reference/benchmarks.md.
"""

import runpy
from pathlib import Path

import numpy as np
import plotly.data
import pymc as pm
import pytensor.tensor as pt
from scipy.stats import zscore
from sklearn.datasets import load_diabetes, load_digits, load_iris

#: More models, with stored draws and the depth that a prototype reached. It may be absent.
FOLDER = Path(__file__).parents[2] / "shared" / "nonlinear"


def observe(mean, y, scale):
    pm.Normal("y", pm.Deterministic("eta", mean), pm.HalfNormal("noise", scale), observed=y)


def income_and_life():
    """Life expectancy in 2007 nears a limit as a power of income."""
    rows = plotly.data.gapminder().query("year == 2007")
    income = pm.Data("income", rows["gdpPercap"].to_numpy() / 1000)
    shortfall = pm.LogNormal("shortfall", 3.5, 1) * income ** -pm.LogNormal("power", -1, 1)
    observe(50 + pm.LogNormal("limit", 3.5, 1) - shortfall, rows["lifeExp"], 10)


def populations():
    """A logistic curve for the population of each of ten countries, relative to that of 1952."""
    rows = plotly.data.gapminder().query("continent == 'Americas'").head(120)
    size = rows["pop"] / rows.groupby("country")["pop"].transform("first")
    decades = pm.Data("decades", (rows["year"].to_numpy() - 1952) / 10)
    country = pm.Data("country", rows["country"].factorize()[0])
    room = pm.LogNormal("room", pm.Normal("usual_room", 1), 1, shape=10)[country]
    rate = pm.LogNormal("rate", pm.Normal("usual_rate", -1), 0.5, shape=10)[country]
    observe((1 + room) / (1 + room * pt.exp(-rate * decades)), size, 0.2)


def petal_mixture():
    """Three normal components in no fixed order. The predictor is the log density on a grid."""
    weights, centres = pm.Dirichlet("weights", [4.0] * 3), pm.Normal("centres", 4, 2, shape=3)
    widths = pm.LogNormal("widths", -1, 0.5, shape=3)
    pm.NormalMixture("y", weights, centres, widths, observed=load_iris().data[:, 2])
    z = (pm.Data("length", np.linspace(1, 7, 60))[:, None] - centres) / widths
    pm.Deterministic("eta", pt.logsumexp(pt.log(weights / widths) - z**2 / 2, axis=1))


def diabetes_network():
    """Three hidden units on body mass, blood pressure and triglycerides, for 200 patients."""
    X, y = load_diabetes(return_X_y=True)
    inputs = pm.Data("inputs", zscore(X[:200, [2, 3, 8]]))
    hidden = pt.tanh(inputs @ pm.Normal("inner", shape=(3, 3)) + pm.Normal("bias", shape=3))
    observe(pm.Normal("level") + hidden @ pm.Normal("outer", shape=3), zscore(y[:200]), 1)


def inked_pixels():
    """Two-parameter item response: whether each of 12 pixels is inked, in each of 40 digits."""
    pixels = load_digits().data[:40] > 7
    pixels = pixels[:, np.argsort(-pixels.var(axis=0), kind="stable")[:12]]
    image, pixel = map(pm.Data, ("image", "pixel"), np.indices(pixels.shape).reshape(2, -1))
    trait, slope = pm.Normal("trait", shape=40), pm.Normal("slope", 0, 1.5, shape=12)
    eta = slope[pixel] * trait[image] - pm.Normal("difficulty", shape=12)[pixel]
    pm.Bernoulli("y", logit_p=pm.Deterministic("eta", eta), observed=pixels.ravel())


def smoothed_prices():
    """A share's log price from a decaying average of eight earlier weeks: dependent rows."""
    price = plotly.data.stocks()["NFLX"].to_numpy()
    earlier = pt.concatenate([np.ones(7), pm.Data("last_price", price[:-1])])
    decay = pm.Beta("decay", 1, 1)
    average = sum((1 - decay) * decay**lag * earlier[7 - lag : -lag or None] for lag in range(8))
    mean = pm.Normal("drift", 0, 0.2) + pm.Normal("pull", 1, 0.5) * pt.log(average)
    observe(mean, np.log(price[1:]), 0.2)


OWN = income_and_life, populations, petal_mixture, diabetes_network, inked_pixels, smoothed_prices


def models():
    """Return by name each model's function, and a prototype's depth if it has stored draws."""
    found = {build.__name__: (build, None) for build in OWN}
    return found | (runpy.run_path(FOLDER / "models.py")["MODELS"] if FOLDER.is_dir() else {})


def options(name):
    """Return the arguments of `median` that ask for the depth of the values of ``eta``."""
    named = {"predictor": "eta"} if name.endswith("mixture") else {}
    return {"predicates": "value", "progressbar": False, **named}
