"""The best model of each number of terms."""

import bootstrap

import pmdepth as pmd

pc = pmd.plot_terms(bootstrap.breast_cancer())
