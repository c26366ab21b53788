"""The log density and its gradient at many points, against PyMC's own at one."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr

from pmdepth.readers.approximations import evaluation
from pmdepth.readers.approximations.reweight import density_of

X = np.random.default_rng(4).normal(size=(12, 2))


def simplex():
    effect = pm.ZeroSumNormal("effect", pm.HalfNormal("scale"), shape=3)
    eta = effect[np.arange(12) % 3] + pm.Data("X", X) @ pm.Dirichlet("b", np.ones(2))
    pm.Bernoulli("y", logit_p=eta, observed=X[:, 0] > 0)


def mixture():
    b = pm.NormalMixture("b", w=[0.4, 0.6], mu=[0, 6], sigma=[1, 0.05], shape=2)
    pm.Normal("y", X @ b, observed=X[:, 0])


def evaluated(build, rng):
    with pm.Model() as model:
        build()
    first = model.initial_point().items()
    examples = {name: rng.normal(size=(3, *x.shape)).astype(x.dtype) for name, x in first}
    target = evaluation.PointDensity(density_of(model, {"posterior": xr.Dataset()}), examples)
    return model, target, 2 * rng.normal(size=(5, evaluation.joined(examples).shape[1]))


@pytest.mark.parametrize("build", [simplex, mixture])
def test_gradients_are_pymcs_own_before_and_after_compiling(rng, monkeypatch, build):
    model, target, points = evaluated(build, rng)
    last = {name: values[-1] for name, values in target.split(points).items()}
    expected = model.compile_logp()(last), model.compile_dlogp()(last)
    found = [target.with_gradients(points), target.with_differences(points)]
    assert "_compiled" not in vars(target._value_and_gradient)
    monkeypatch.setattr(evaluation, "WORK_OF_COMPILING", 0)
    monkeypatch.setattr(evaluation, "WORK_OF_A_CALL", 0)
    found.append(target.with_gradients(points))
    assert "_compiled" in vars(target._value_and_gradient)
    for log_p, gradients in found:
        assert log_p[-1] == pytest.approx(expected[0])
        assert np.allclose(gradients[-1], expected[1], atol=1e-5)


@pytest.mark.skipif(pm.__version__.startswith("5"), reason="PyTensor 2 keeps a few cheap loops")
@pytest.mark.parametrize("build", [simplex, mixture])
def test_no_operation_loops_over_the_points(rng, build):
    _, target, _ = evaluated(build, rng)
    assert target._value_and_gradient._work == sum(target.array_sizes)


def test_a_model_in_single_precision_has_its_gradient(rng):
    with pytensor.config.change_flags(floatX="float32"):
        _, target, points = evaluated(lambda: pm.Normal("b", 1, 2, shape=2), rng)
    assert np.allclose(target.with_gradients(points)[1], (1 - points) / 4, atol=1e-5)
