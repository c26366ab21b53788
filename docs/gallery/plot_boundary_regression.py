"""The estimators' fitted lines in the posterior's band, when one chain of four is stuck.

The draws are those of a linear model with a flat prior and a known noise.
Data: Efron, Hastie, Johnstone and Tibshirani, as bundled with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_diabetes

import pmdepth as pmd

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X, y = X[["bmi", "bp"]][:100].assign(intercept=1.0), y[:100]

centre, (squares,), *_ = np.linalg.lstsq(X, y)
covariance = squares / (len(y) - 3) * np.linalg.inv(X.T @ X)
draws = np.random.default_rng(0).multivariate_normal(centre, covariance, size=(4, 500))
draws[3] += [-8, 0, 200]
fit = pmd.median(draws, X, y=y, family="gaussian", map_point=centre)

pc = pmd.plot_boundary(fit, features="bmi", at={"bp": 90})
