"""Fit a line to each subject of a sleep study, with correlated intercepts and slopes.

Data: Belenky and others (2003), Journal of Sleep Research 12, as in the R package lme4, rounded.
"""

import numpy as np
import pymc as pm

import pmdepth as pmd

# Each subject's mean reaction time in milliseconds, on ten days of short sleep.
REACTION = {
    308: [250, 259, 251, 321, 357, 415, 382, 290, 431, 466],
    309: [223, 205, 203, 205, 208, 216, 214, 218, 224, 237],
    310: [199, 194, 234, 233, 229, 220, 235, 256, 261, 248],
    330: [322, 300, 284, 285, 286, 298, 280, 318, 305, 354],
    331: [288, 285, 302, 320, 316, 293, 290, 335, 294, 372],
    332: [235, 243, 273, 310, 317, 310, 454, 347, 330, 254],
    333: [284, 290, 277, 300, 297, 338, 332, 349, 333, 362],
    334: [265, 276, 243, 255, 279, 284, 306, 332, 336, 377],
    335: [242, 274, 254, 271, 251, 255, 245, 235, 236, 237],
    337: [312, 314, 292, 346, 366, 392, 404, 417, 456, 459],
    349: [236, 230, 239, 255, 251, 270, 282, 308, 336, 352],
    350: [256, 243, 256, 256, 269, 330, 379, 363, 394, 389],
    351: [251, 300, 270, 281, 272, 305, 288, 267, 322, 348],
    352: [222, 298, 327, 347, 349, 353, 354, 360, 376, 389],
    369: [272, 268, 257, 278, 315, 317, 298, 348, 340, 367],
    370: [225, 235, 239, 240, 268, 344, 281, 348, 365, 372],
    371: [270, 272, 278, 282, 279, 285, 259, 305, 351, 369],
    372: [269, 273, 298, 311, 287, 330, 334, 343, 369, 364],
}
subjects, days = np.divmod(np.arange(180), 10)

with pm.Model(coords={"subject": list(REACTION), "term": ["start", "per_day"]}) as model:
    subject, day = pm.Data("subject_of_row", subjects), pm.Data("day", days)
    typical = pm.Normal("typical", [250, 0], [50, 20], dims="term")
    root, _, _ = pm.LKJCholeskyCov("spread", n=2, eta=2, sd_dist=pm.HalfNormal.dist([50, 15]))
    line = pm.MvNormal("line", typical, chol=root, dims=("subject", "term"))
    mean = line[subject, 0] + line[subject, 1] * day
    pm.Normal("y", mean, pm.HalfNormal("noise", 50), observed=np.ravel(list(REACTION.values())))
    idata = pm.sample(chains=2, cores=1, target_accept=0.9, random_seed=0, progressbar=False)

fit = pmd.median(idata, model=model)
some = {"subject": [308, 309, 335, 337]}

print(pmd.summary(fit, coords=some, kind="stats"), end="\n\n")
print(pmd.summary(fit, var_names=["typical", "spread_stds", "noise"], kind="stats"), end="\n\n")
print(pmd.compare(fit))

pc = pmd.plot_forest(fit, coords={"subject": list(REACTION)[:9]})
pc.savefig("sleep_study.png", dpi=84)
