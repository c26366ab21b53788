"""Reweight draws from an approximate posterior towards the true one.

`choice` decides where the weights come from, and `markers` recognises the method that made a trace.
`fitted` reads the approximation as a `gaussian`, `target` evaluates the model's own density,
`reweight` takes the ratio of the two, and `smoothing` Pareto-smooths it.
"""
