"""`median`: its options, the problem that it solves, its result, and the draws saved with it."""
