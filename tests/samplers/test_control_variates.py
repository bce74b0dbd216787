"""Control variates against the same loss written by hand, f(x, z) − (∇f(x̂, z) − ∇F(x̂))·x."""

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.stability.limit import stability_limit

Z = np.array([-1.3, -0.4, 0.2, 0.9, 1.8])


def by_hand(loss, point, **keys):
    keys = {"beta": 5, "batch_size": 1, **keys}
    problem = pf.Problem(["x"], loss, data={"z": Z}, control_variates=point, **keys)
    slopes = problem.changed(control_variates=False).row_gradients(problem.control_point[None])[0, :, 0]
    return problem, pf.Problem(["x"], f"{loss} - c*x", data={"z": Z, "c": slopes - slopes.mean()}, **keys)


@pytest.mark.parametrize("point", [True, [0.3]])
def test_the_terms_and_the_exact_law_are_those_of_the_loss_written_by_hand(point):
    # The predictor's offset shifts the mean of the centred loss, and must not shift ρ's levels.
    problems = by_hand("log(1 + exp(3 + z*(x - 4))) + (x - 1)**2/2", point, preconditioner=[0.2])
    found, expected = (
        [
            *(solution := pf.solve(each, 2)).coefficients("x**2"),
            *solution.rho([1.0]),
            *pf.exact_law(each, 0.3)([1.0]),
            pf.solve_poisson(each, "x").chain_length(1e-3, 0.1),
        ]
        for each in problems
    )
    assert found == pytest.approx(expected, rel=1e-6)


def test_chains_escape_where_those_of_the_loss_written_by_hand_do():
    problem, hand = by_hand("(x - z)**4/4 + 100*z*x", True)
    assert stability_limit(problem).eta == pytest.approx(stability_limit(hand).eta, rel=0.1)
    # The rows as they stand would not pass for the centred ones.
    assert stability_limit(problem.changed(control_variates=False)).eta < 0.8 * stability_limit(hand).eta


def test_a_gaussian_mean_is_left_with_the_full_gradients_chain():
    problem = by_hand("(x - z)**2/2", True)[0]
    assert not problem.is_noisy
    assert pf.exact_law(problem, 0.4).expect(f"(x - {Z.mean()})**2") == pytest.approx(1 / 5 / (1 - 0.4 / 2))
    assert pf.advise(problem, 0.05).eta == pytest.approx(2 * (1 - 1.05**-2), rel=0.01)
