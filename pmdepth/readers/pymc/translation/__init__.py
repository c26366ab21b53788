"""Translate a PyMC model's linear predictor into terms.

The graph is evaluated for one row whose inputs are symbols. `cells` has the arithmetic of one
entry, `arrays` and `indexing` that of whole arrays, `graph` walks the graph, and `translate` turns
the result into terms over the columns of `flat_table`.
"""
