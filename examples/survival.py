"""Fit a Weibull survival model to censored lifetimes, and predict at a lower temperature.

Data: the hours until the insulation of 40 motorettes failed, at four temperatures. They are from
Nelson and Hahn (1972), Technometrics 14, as given in the data set `motors` of the R package MASS.
Each test was stopped at a set time, when 23 in all had not failed.
"""

import bambi as bmb
import pandas as pd

import pmdepth as pmd

# For each temperature in Celsius: the failures among ten units, and when the test stopped.
TESTS = {
    150: ([], 8064),
    170: ([1764, 2772, 3444, 3542, 3780, 4860, 5196], 5448),
    190: ([408, 408, 1344, 1344, 1440], 1680),
    220: ([408, 408, 504, 504, 504], 528),
}
units = []
for celsius, (failures, stop) in TESTS.items():
    units += [(celsius, hours, "none") for hours in failures]
    units += [(celsius, stop, "right")] * (10 - len(failures))
data = pd.DataFrame(units, columns=["celsius", "hours", "censoring"])

# By Arrhenius's law, the log of a lifetime is linear in the reciprocal of absolute temperature.
rows = pd.DataFrame({"celsius": [130, *TESTS]})
for table in (data, rows):
    table["reciprocal"] = 1000 / (table.celsius + 273.2)

priors = {
    "Intercept": bmb.Prior("Normal", mu=8, sigma=3),
    "reciprocal": bmb.Prior("Normal", mu=0, sigma=30),
    "alpha": bmb.Prior("HalfNormal", sigma=5),
}
formula = "censored(hours, censoring) ~ reciprocal"
model = bmb.Model(formula, data, family="weibull", priors=priors)
idata = model.fit(tune=500, chains=2, cores=1, random_seed=0, progressbar=False)

# The insulation is meant to run at 130 degrees, so the median must hold there too.
fit = pmd.median(idata, rows, model=model)

print(pmd.summary(fit), end="\n\n")
print(pmd.compare(fit), end="\n\n")

# Expected lifetimes, had no test been stopped: by the median, and over the whole posterior.
lifetimes = fit.predictive(rows, ci_prob=0.9)
lifetimes.insert(0, "predict", fit.predict(rows))
lifetimes.index = [f"at {celsius}" for celsius in rows.celsius]
print(lifetimes.drop(columns="unfamiliar").round())
