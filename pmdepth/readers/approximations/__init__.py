"""Take draws from an approximate posterior to the true one.

`choice` decides what is done, and `markers` recognises the method that made a trace. `gaussian`
reads the approximation. `reweight` finds the model's own density, which `evaluation` works out at
many points. It takes one importance step, with `smoothing`, or else goes on in `stages`.
"""
