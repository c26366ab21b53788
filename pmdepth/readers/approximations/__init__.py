"""Take draws from an approximate posterior to the true one.

`choice` decides what is done, and `markers` recognises the method that made a trace. `gaussian`
reads the approximation, and `losses` checks that the data are those it was fitted to. `reweight`
finds the model's own density, which `evaluation` and `batching` work out at many points.

`modes` looks for the posterior's modes, by `ascent` and `refit`. If there is one, a single
importance step with `smoothing` may do. Otherwise `stages` runs sequential Monte Carlo with the
Hamiltonian `moves`, and `strata` has it do so once for each mode.
"""
