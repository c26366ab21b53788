"""`median`: its options, the problem that it solves, its result, and statistics of that result."""
