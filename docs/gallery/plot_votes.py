"""The vote on each row, and the rows that each estimator decides against it."""

import bootstrap

import pmdepth as pmd

fit = bootstrap.breast_cancer()
pc = pmd.plot_votes(fit)
