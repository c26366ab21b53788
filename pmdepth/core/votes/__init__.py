"""Linear and kernel hypotheses against votes that come with no draws of coefficients."""
