"""Reading Bambi models. Bambi is optional: this package is imported only for one of its models."""
