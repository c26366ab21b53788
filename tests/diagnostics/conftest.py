"""The fit that the tests of `summary` and `compare` share."""

import arviz_base
import pytest

from tests.problems import logistic


@pytest.fixture
def case(rng):
    draws, X, y = logistic(rng)
    posterior = {"alpha": draws[..., 0], "beta": draws[..., 1:]}
    trace = arviz_base.from_dict(
        {"posterior": posterior, "sample_stats": {"lp": rng.normal(size=draws.shape[:2])}},
        dims={"beta": ["feature"]},
        coords={"feature": ["u", "v", "w"]},
    )
    return trace, draws.reshape(-1, 4), X, y
