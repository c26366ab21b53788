"""The model that ships: how coefficients turn rows into predictions, and how that is saved."""
