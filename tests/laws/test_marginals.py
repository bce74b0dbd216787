import numpy as np
import pytest
from scipy import linalg, special, stats

from poisson_fem.errors import AccuracyError, InputError
from poisson_fem.exact.law import exact_law
from poisson_fem.laws.marginals import MarginalLaw, Stretched, moments
from tests.exact.referees import Mixture, problem_of

LEVELS = np.array([0.001, 0.025, 0.4, 0.975])
TURN = np.array([[0.6, -0.8], [0.8, 0.6]])


@pytest.mark.parametrize(
    ("components", "accuracy"),
    [
        ([(0.7, 0.0, 1.0), (0.3, 500.0, 0.01)], 1e-9),
        ([(1.0, [5000.0, 1.0], TURN * [1, 1e-6])], 1e-6),
        ([(0.5, [0.0, 0.0], TURN * [1, 0.1]), (0.5, [30.0, -9.0], TURN.T * [2, 0.2])], 1e-6),
        ([(0.6, [0.0, 0, 0], np.tri(3)), (0.4, [9.0, 4, -3], np.tri(3).T / 2)], 1e-4),
    ],
)
def test_marginals_of_gaussian_mixtures(components, accuracy):
    mixture = Mixture(*components)
    for axis, name in enumerate(mixture.problem.parameters):
        parts = [
            (w, stats.norm(mean[axis], np.linalg.norm(root[axis]))) for w, mean, root in mixture.components
        ]
        marginal = MarginalLaw.of(mixture, name)
        values = marginal.quantile(LEVELS)
        np.testing.assert_allclose(sum(w * part.cdf(values) for w, part in parts), LEVELS, atol=accuracy / 10)
        np.testing.assert_allclose(marginal.cdf(values), LEVELS, atol=1e-9)
        np.testing.assert_allclose(
            marginal(values), sum(w * part.pdf(values) for w, part in parts), rtol=100 * accuracy
        )


def test_long_tailed_quantiles_are_students():
    marginal = MarginalLaw.of(exact_law(problem_of("5.5*log(1 + x**2/10)"), 1e-10), "x")
    np.testing.assert_allclose(marginal.quantile(LEVELS), stats.t.ppf(LEVELS, 10), atol=1e-7)
    assert marginal([-np.inf, 1e9]).tolist() == [0, 0]
    assert marginal.cdf([-np.inf, 1e9]) == pytest.approx([0, 1], abs=1e-12)


def test_curved_valley():
    marginal = MarginalLaw.of(
        exact_law(problem_of("x**2/2 + (y - x**2/4)**2/2", 1, "xy"), 1e-9, tol=1e-7), "y"
    )
    x, weights = np.polynomial.hermite_e.hermegauss(80)
    levels = special.ndtr(marginal.quantile(LEVELS)[:, None] - x**2 / 4) @ weights / weights.sum()
    np.testing.assert_allclose(levels, LEVELS, atol=1e-7)


def test_stretch_uses_symmetric_roots():
    base = Mixture((0.7, [0.0, 0.0], TURN * [1, 0.5]), (0.3, [1.0, 2.0], np.eye(2)))
    (base_mean, base_covariance), covariance = moments(base), np.array([[3.0, -1.0], [-1.0, 2.0]])
    matrix = linalg.sqrtm(covariance) @ np.linalg.inv(linalg.sqrtm(base_covariance))
    expected = Mixture(*[(w, 1 + matrix @ (m - base_mean), matrix @ root) for w, m, root in base.components])
    stretched, points = Stretched(base, [1, 1], covariance), np.random.default_rng(0).standard_normal((20, 2))
    np.testing.assert_allclose(stretched.unconstrained(points), expected(points), rtol=1e-10)
    np.testing.assert_allclose(moments(stretched)[1], covariance, rtol=1e-10)
    assert stretched.expect("x*y") == pytest.approx(0, abs=1e-10)


def test_stretch_survives_a_condition_number_of_1e12():
    root, wider = np.array([[30, 0], [-7.5e-3, 3e-5]]), np.array([[33, 0], [-8.25e-3, 4e-5]])
    stretched = Stretched(Mixture((1.0, [-60, 0.02], root)), [-61, 0.02], wider @ wider.T)
    expected = Mixture((1.0, [-61, 0.02], wider))
    points = expected.quadrature()[0]
    np.testing.assert_allclose(stretched.unconstrained(points), expected(points), rtol=1e-6)


def test_refusals():
    base = Mixture((1.0, [0.0, 0.0], np.eye(2)))
    with pytest.raises(AccuracyError, match="positive definite"):
        Stretched(base, [0, 0], [[1, 2], [2, 1]])
    with pytest.raises(InputError, match="x, y"):
        MarginalLaw.of(base, "z")
    for levels in (0, 95, np.nan, "half"):
        with pytest.raises(InputError, match="levels"):
            MarginalLaw.of(base, "x").quantile(levels)
