"""The median of a softmax model of three wines, exported to scikit-learn.

Data: Forina and others, as bundled with scikit-learn.
"""

import pymc as pm
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import pmdepth as pmd

X, y = load_wine(return_X_y=True, as_frame=True)
X = X[["alcohol", "flavanoids", "color_intensity", "hue"]]
X = (X - X.mean()) / X.std()
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=24, random_state=0)

coords = {"feature": X.columns, "cultivar": ["first", "second", "third"]}
with pm.Model(coords=coords) as model:
    features = pm.Data("X", X_train, dims=("row", "feature"))
    alpha = pm.ZeroSumNormal("alpha", 2.5, dims="cultivar")
    beta = pm.ZeroSumNormal("beta", 2.5, dims=("feature", "cultivar"))
    pm.Categorical("wine", logit_p=alpha + features @ beta, observed=y_train, dims="row")
    idata = pm.sample(chains=2, cores=1, random_seed=0, progressbar=False)

# `depth` is on the order of every pair of classes, and `depth_class` on the predicted class alone.
fit = pmd.median(idata, {"X": X}, model=model)
print(pmd.compare(fit, {"X": X_test}, y_test), end="\n\n")
print(fit.coef["beta"].to_pandas().round(2), end="\n\n")
print("Predicted by scikit-learn:", fit.to_sklearn().predict(X_test[:5]))
