"""Translate a PyMC model's linear predictor into terms.

The graph is evaluated for one row, whose data and coefficients are symbols. Each entry of an array
is then a "cell": a number, an expression in the row's columns, or a sum of such expressions times
coefficients. `cells` has their arithmetic, `graph` applies PyTensor's operations to arrays of them,
and `translate` turns the result into terms.
"""
