"""The median of a robust linear regression with a shrinkage prior, saved and loaded again.

Data: Efron, Hastie, Johnstone and Tibshirani, as bundled with scikit-learn.
"""

import tempfile
from pathlib import Path

import pymc as pm
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import pmdepth as pmd

X, y = load_diabetes(return_X_y=True, as_frame=True)
X = X / X.std()
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=50, random_state=0)

with pm.Model(coords={"feature": X.columns}) as model:
    features = pm.Data("X", X_train, dims=("row", "feature"))
    beta = pm.StudentT("beta", nu=3, sigma=8, dims="feature")
    mean = pm.Normal("alpha", 150, 50) + features @ beta
    sigma = pm.HalfNormal("sigma", 100)
    pm.StudentT("progression", nu=5, mu=mean, sigma=sigma, observed=y_train, dims="row")
    idata = pm.sample(chains=2, cores=1, random_seed=0, progressbar=False)

# A regression's median must be central on every row: half the draws above it, half below.
fit = pmd.median(idata, {"X": X}, model=model)
print(pmd.summary(fit, kind="stats"), end="\n\n")
print(pmd.compare(fit, {"X": X_test}, y_test), end="\n\n")

with tempfile.TemporaryDirectory() as folder:
    fit.save(Path(folder, "median.json"))
    print(
        "Predicted by the loaded model:", pmd.load(Path(folder, "median.json")).predict(X_test[:3])
    )
