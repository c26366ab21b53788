"""Fit a hierarchical logistic model with Bambi, and predict from a data frame with its median.

Data: the diabetes study of Efron, Hastie, Johnstone and Tibshirani, as bundled with scikit-learn.
"""

import bambi as bmb
import numpy as np
from sklearn.datasets import load_diabetes

import pmdepth as pmd

data = load_diabetes(as_frame=True, scaled=False).frame
data["progress"] = np.where(data.target > data.target.median(), "fast", "slow")
data["decade"] = (data.age // 10 * 10).clip(20, 60).astype(int)
data["sex"] = data.sex.astype(int)
train, test = data.iloc[:150], data.iloc[150:]

# Without [fast], Bambi would model whichever label sorts first.
formula = "progress[fast] ~ scale(bmi) + scale(bp) + scale(s5) + C(sex) + (1|decade)"
model = bmb.Model(formula, train, family="bernoulli")
idata = model.fit(chains=2, cores=1, target_accept=0.95, random_seed=0, progressbar=False)

# The rows need no labels, so pass every row that the model will score.
fit = pmd.median(idata, data, model=model)

print(pmd.summary(fit), end="\n\n")
print(pmd.compare(fit, test, test.progress), end="\n\n")

patients = test.iloc[:5][["bmi", "bp", "s5", "sex", "decade"]]
print(patients.assign(predicted=fit.predict(patients), p_fast=fit.predict_proba(patients)[:, 1]))
