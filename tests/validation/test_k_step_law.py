import numpy as np
import pytest

from poisson_fem.errors import InputError
from poisson_fem.validation.k_step_law import exact_means_from
from tests.exact.referees import TILTED_WELLS, TILTS, dense_kernel, problem_of

# One step on x²/2 is X' = R X + S W.
RECURSIONS = {
    "euler": lambda u: (1 - u, 1),
    "implicit-euler": lambda u: (1 / (1 + u), 1 / (1 + u)),
    "heun": lambda u: (1 - u + u**2 / 2, 1 - u / 2),
}


def second_moment(scheme, eta, beta, start, steps):
    decay, gain = RECURSIONS[scheme](eta)
    left = decay ** (2.0 * np.array(steps))
    return start**2 * left + (1 - left) * gain**2 * 2 * eta / beta / (1 - decay**2)


@pytest.mark.parametrize(
    ("scheme", "eta", "beta"),
    [
        ("euler", 0.05, 1),
        ("euler", 1.5, 1),
        ("euler", 1e-4, 100),
        ("implicit-euler", 0.3, 1),
        ("heun", 0.3, 1),
    ],
)
def test_linear_chain(scheme, eta, beta):
    steps = [10, 0, 1, 2, 10**6, 10, 777]
    means, errors = exact_means_from(problem_of("x**2/2", beta, scheme=scheme), eta, [3.0], steps, "x**2")
    assert (np.abs(means - second_moment(scheme, eta, beta, 3.0, steps)) <= errors).all()
    assert errors.max() < 1e-6


def test_linear_chain_in_the_plane():
    problem = problem_of("(x + y)**2/4 + (x - y)**2/20", 1, "xy")
    means, errors = exact_means_from(problem, 0.3, [2.0, 0.0], [1, 4], "(x + y)**2/2")
    assert (np.abs(means - second_moment("euler", 0.3, 1, np.sqrt(2), [1, 4])) <= errors).all()
    assert errors.max() < 1e-5


def test_batches_match_powers_of_the_dense_kernel():
    problem, grid = (
        problem_of(TILTED_WELLS, 4, data=TILTS, batch_size=2, replace=False),
        np.linspace(-4, 4, 161),
    )
    kernel, first = (
        dense_kernel(problem, 0.05, grid, grid),
        dense_kernel(problem, 0.05, np.array([1.3]), grid),
    )
    expected = [np.cos(grid + 1) @ np.linalg.matrix_power(kernel, k - 1) @ first[:, 0] for k in (1, 7, 300)]
    means, errors = exact_means_from(problem, 0.05, 1.3, [1, 7, 300], "cos(x + 1)")
    assert (np.abs(means - expected) <= errors).all()
    assert errors.max() < 1e-9


@pytest.mark.parametrize(
    ("start", "steps", "field"),
    [([1, 2], [1], "start"), (np.nan, [1], "start"), (1, [-1], "steps"), (1, 3, "steps")],
)
def test_bad_arguments(start, steps, field):
    with pytest.raises(InputError) as refusal:
        exact_means_from(problem_of("x**2/2"), 0.1, start, steps, "x")
    assert refusal.value.field == field


def test_an_undefined_observable_is_refused_with_a_remedy():
    with pytest.raises(InputError, match="Use an observable that is defined") as refusal:
        exact_means_from(problem_of("x**2/2"), 0.1, 0.1, [3], "log(x)")
    assert refusal.value.field == "observable"
