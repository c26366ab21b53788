"""Letting plain `pickle` save objects that hold local functions or modules."""

from __future__ import annotations

import cloudpickle


class Cloudpickled:
    """A mixin that pickles its attributes with cloudpickle, as PyMC does its own models."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))
