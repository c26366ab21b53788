"""Read a PyMC model as a generalised linear model. `reader.read_pymc` takes these steps.

1. `source` matches the model with the trace, and recovers the data that it was fitted to.
2. `choice` picks the predictor, and `likelihood` gives its family and the graph of its mean.
3. `links` finds the link, and `linear` proves that the predictor behind it is linear.
4. `coefficients` names the coefficients and collects their draws, and `matrix` builds the design.
5. `predictor` checks the design against the model's own mean, and answers later questions.

`new_rows` reads other rows, once `batch` has fixed statistics such as ``x.mean()``, if possible by
the terms that `translation` writes. `density` and `optimum` give the MAP, and `one_draw` turns
coefficients back into a trace. `graphs` has the tools for PyTensor that all of these share.

A graph is PyTensor's symbolic form of a computation. A node is one variable in it, and a step is
one operation with its inputs. A free variable is an unobserved random variable of the model, and a
node is called random if it depends on one.
"""
