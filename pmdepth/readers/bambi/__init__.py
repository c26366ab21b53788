"""Read a Bambi model as a generalised linear model. `reader.read_bambi` takes these steps.

1. `response` reads the family, the link and the observed values.
2. `formula` copies the terms and the design of the training rows.
3. `backend` converts between Bambi's trace and the variables of the PyMC model behind it.
4. `predictor` checks that our design reproduces that model's means, and answers later questions.

`translate` turns the formula into terms, with `call_expressions` for the calls in it.

Bambi is optional, so this package is imported only when one of its models is passed.
"""
