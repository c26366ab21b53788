"""A linear model written for other systems: SQL, ONNX and scikit-learn."""
