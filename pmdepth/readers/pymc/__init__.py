"""Read a PyMC model as a generalised linear model. `reader.read_pymc` takes these steps.

1. `training` recovers the data that the model was fitted to, `data` holds them, and `source` joins
   them to the model and the trace.
2. `choice` picks what the predictor drives. `distributions` looks through a likelihood's wrappers,
   `likelihood` gives its family and the graph of its mean, and `candidates` searches a likelihood
   of unknown form. `masks` restores the rows that a mask leaves out.
3. `links` finds the link, and the linear predictor, with the help of `logarithms`.
4. `linear` proves that the predictor is linear and finds its coefficients, if need be after
   `products` has multiplied it out. `latent` makes sure that these are not values for each row,
   `names` shortens their names, and `variables` collects their draws. `refusals` words a failure.
5. `probing` measures each coefficient's effect on the rows, and `matrix` builds the design.
6. `predictor` checks the design against the model's own mean, and answers later questions.

`translation` turns the predictor into terms, by which new rows are read, after `batch` has fixed
statistics such as ``x.mean()`` at their training values. `new_rows` reads them where that fails,
and `unnamed_rows` looks at a model whose rows are not in `pm.Data`. `density`
and `optimum` give the MAP, and `one_draw` turns coefficients back into a trace. `graphs` and
`operations` are the tools for PyTensor graphs that all of these share.

A graph is PyTensor's symbolic form of a computation, and a node is one variable in it. A free
variable is an unobserved random variable of the model.
"""
