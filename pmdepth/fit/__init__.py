"""The frozen results, and prediction from them."""
