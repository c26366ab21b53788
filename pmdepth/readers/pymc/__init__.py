"""Read a PyMC model as a generalised linear model. `reader.read_pymc` takes these steps.

1. `data` recovers the data that the model was fitted to, and `source` joins them to the model and
   the trace.
2. `choice` picks what the predictor drives, `likelihood` gives its family and the graph of its
   mean, and `masks` restores the rows that a mask leaves out.
3. `links` finds the link, and the linear predictor.
4. `linear` proves that the predictor is linear and finds its coefficients, if need be after
   `products` has rewritten it. `latent` makes sure that these are not values for each row, and
   `variables` names them and collects their draws. `refusals` words a failure.
5. `matrix` measures each coefficient's effect on the rows, and builds the design.
6. `predictor` checks the design against the model's own mean, and answers later questions.

`translation` turns the predictor into terms, by which new rows are read, after `batch` has fixed
statistics such as ``x.mean()`` at their training values. `new_rows` reads them where there are no
terms. `density` and `optimum` give the MAP, and `one_draw` turns coefficients back into a trace.
`graphs` has the tools for PyTensor graphs that all of these share.

A graph is PyTensor's symbolic form of a computation, and a node is one variable in it. A free
variable is an unobserved random variable of the model.
"""
