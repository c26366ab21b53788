"""Translate a PyMC model's linear predictor into terms.

The graph is evaluated for one row whose inputs are symbols. `cells` has the arithmetic of such
entries, `groups` picks them by a row's groups, `graph` walks the graph, and `translate` turns the
result into terms over the columns of `flat_table`.
"""
