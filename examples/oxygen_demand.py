"""A curve whose limit the data barely show, so that the parameters' means give the wrong curve.

Data: the biochemical oxygen demand of a water sample, in mg/l, after some days of incubation. They
are from Box, Hunter and Hunter (1978), and are the set BoxBOD of NIST's reference data.
"""

import pymc as pm

import pmdepth as pmd

with pm.Model() as model:
    days = pm.Data("days", [1.0, 2, 3, 5, 7, 10])
    limit, rate = pm.LogNormal("limit", 5.5, 1), pm.LogNormal("rate", -1, 1.5)
    curve = limit * (1 - pm.math.exp(-((rate * days) ** pm.LogNormal("shape", 0, 0.5))))
    noise = pm.HalfNormal("noise", 30)
    pm.Normal("demand", curve, noise, observed=[109, 149, 149, 191, 213, 224])
    idata = pm.sample(chains=4, cores=1, target_accept=0.99, random_seed=0, progressbar=False)

fit = pmd.median(idata, model=model)

print(pmd.summary(fit, kind="stats"), end="\n\n")
print(pmd.compare(fit), end="\n\n")
print(fit.predictive({"days": [4, 8]}))

pmd.plot_curve(fit, "days", backend="matplotlib").savefig("oxygen_demand.png", dpi=84)
print("\nSaved each estimator's curve, over the posterior's band, as oxygen_demand.png.")
