"""The deepest hypothesis that uses only a few terms, each a set of coefficients."""
