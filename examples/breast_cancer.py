"""Sample a logistic model of the breast cancer data, and set its median beside the MAP and mean.

Data: Wolberg, Street and Mangasarian, as bundled with scikit-learn.
"""

import pymc as pm
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import pmdepth as pmd

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = (X - X.mean()) / X.std()
# Two rows a coefficient: the posterior is wide, and the choice of one model matters.
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=60, random_state=0)

with pm.Model(coords={"feature": X.columns}) as model:
    features = pm.Data("X", X_train, dims=("row", "feature"))
    alpha = pm.Normal("alpha", 0, 2.5)
    beta = pm.Normal("beta", 0, 2.5, dims="feature")
    pm.Bernoulli("benign", logit_p=alpha + features @ beta, observed=y_train, dims="row")
    idata = pm.sample(chains=4, cores=1, random_seed=0, progressbar=False)

# The rows need no labels, so pass every row that the model will score.
fit = pmd.median(idata, {"X": X}, model=model)

print(pmd.summary(fit), end="\n\n")
print(pmd.compare(fit, {"X": X_test}, y_test))

pmd.plot_votes(fit, backend="matplotlib").savefig("pmdepth_demo.png")
print("\nSaved the posterior's vote, and the rows decided against it, as pmdepth_demo.png.")

pmd.report(fit, "pmdepth_demo.html", {"X": X_test}, y_test)
print("Saved a report for a reviewer as pmdepth_demo.html.")
