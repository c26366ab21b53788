"""Tables of the median beside the other estimators."""
