"""The gallery's answers at a given step, and its gaps and variances, against closed forms and each other."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.gallery.cases import Observable, case_of
from tests.gallery.draws import SCHEDULE, case
from tests.gallery.families import Draw
from tests.gallery.observables import IN_A_PLANE
from tests.gallery.steps import advised_step
from tests.gallery.terms import exp, log, logaddexp, logcosh, ndtr, softplus
from tests.gallery.truth.answers import answer
from tests.gallery.truth.laws import Law
from tests.gallery.truth.relaxation import relaxation

SQUARE = Observable("square", lambda u: u**2, 2, True)
QUARTIC = Observable("quartic", lambda u: u**4, 4, True)


def line(loss, *observables, rows=None, beta=1.0, kind="", features=(), **fields):
    """`rows` maps each value of the column p to its count."""
    rows = rows or {0.0: 1}
    draw = Draw(kind, loss, {"p": np.array(list(rows))}, beta, np.array(list(rows.values())), features)
    return case_of(draw, observables=observables, **fields)


def bowl(u, z):
    return (u - z["p"]) ** 2 / 2


def assert_is(truth, expected, digits=1e-14, accuracy=1e-8):
    """The truth is within its own doubt of a value known to `digits`, and its doubt is small."""
    assert (np.abs(truth.value - expected) <= truth.doubt + digits * np.abs(expected)).all()
    assert np.max(truth.doubt) <= accuracy * np.abs(expected).max()


@pytest.mark.parametrize("eta", [1e-4, 0.02, 0.4, 1.5])
def test_a_gaussian_chain_has_its_closed_forms(eta):
    """The variance is 1/(1 − η/2). The smallest step has polynomial rows, and the others Nyström's."""
    gaussian = line(bowl, SQUARE, Observable("fast", lambda u: exp(u * 4), np.inf))
    law, variance = Law(gaussian, eta), 1 / (1 - eta / 2)
    assert_is(law.means.at(0), variance)
    assert_is(law.means.at(1), np.exp(8 * variance), accuracy=1e-6)
    assert_is(law.quantiles(0, [0.025, 0.7]), stats.norm.ppf([0.025, 0.7]) * variance**0.5)
    decay = (1 - eta) ** (2 * np.array([1, 7, 50]))
    assert_is(law.after(0, [1.3], [1, 7, 50]), 1.3**2 * decay + variance * (1 - decay))
    crossing = np.sqrt(np.log(variance) / (1 - 1 / variance))
    distance = 2 * (stats.norm.cdf(crossing) - stats.norm.cdf(crossing / variance**0.5))
    assert_is(law.distance(lambda points: stats.norm.pdf(points[:, 0])), distance, accuracy=0.05)


@pytest.mark.parametrize(("eta", "expected"), [(0.8, 1.0046862), (3, 2.277692)])
def test_rare_events_match_a_uniform_nystrom_solve(eta, expected):
    def loss(u, z):
        return softplus(u) - u * z["p"] + u**2 / 500_000

    spread = Observable("", lambda u: (u + 8.581) ** 2, 2)
    rare = line(loss, spread, rows={0.0: 9998, 1.0: 2}, beta=1e4, batch_size=1)
    assert_is(Law(rare, eta).means, expected, digits=3e-7, accuracy=1e-6)


def test_a_thorough_law_follows_the_chains_that_a_wall_throws():
    """One step in 1e19 lands past −1000, and comes back slowly. The value is the flux balance's, ± 2e-10."""
    rare = case(49, 84)
    law = Law(rare, 22.228284110006264, is_thorough=True)
    assert_is(law.means.at(2), 24.9560105071, digits=1e-11, accuracy=1e-10)


@pytest.mark.parametrize("kind", ["linear", "taken for any other"])
@pytest.mark.parametrize("eta", [0.012, 1e-6])
def test_an_outlier_has_the_moment_that_its_cumulants_give(kind, eta):
    """The n-th cumulant is that of one step's kick over 1 − (1 − η)^n."""
    kick = stats.bernoulli(0.001)
    second = (2 * eta / 1000 + (100 * eta) ** 2 * kick.var()) / -np.expm1(2 * np.log1p(-eta))
    fourth = (100 * eta) ** 4 * kick.var() ** 2 * kick.stats("k") / -np.expm1(4 * np.log1p(-eta))
    centred = Observable("", lambda u: (u - 0.1) ** 4, 4, True)
    outlier = line(bowl, centred, rows={0.0: 999, 100.0: 1}, beta=1000.0, kind=kind, batch_size=1)
    assert_is(Law(outlier, eta).means, fourth + 3 * second**2, accuracy=1e-8 if kind == "linear" else 1e-3)


def test_a_moment_beyond_the_tail_index_is_infinite():
    def loss(u, z):
        return u**2 * (1 + z["p"] ** 2) / 2

    steep = line(loss, SQUARE, QUARTIC, rows={0.0: 999, 10.0: 1}, kind="linear", batch_size=1)
    assert_is(Law(steep, 0.04).means.at(1), 7.999702, digits=1e-7)
    assert np.isinf(Law(steep, 0.06).means.value).tolist() == [False, True]
    assert Law(steep, 0.06).is_surely_stable and not Law(steep, 0.2).is_surely_stable
    lattice, exact = (Law(each, 0.04).means for each in (replace(steep, is_linear=False), steep))
    assert (np.abs(lattice.value - exact.value) <= lattice.doubt).all()


def test_batches_without_replacement_have_the_finite_populations_variance():
    rows, eta = {-1.0: 3, 0.0: 5, 3.0: 1}, 0.3
    noise = 12 / 9 / 4 * (9 - 4) / (9 - 1)
    expected = (2 * eta + eta**2 * noise) / (1 - (1 - eta) ** 2)
    assert_is(Law(line(bowl, SQUARE, rows=rows, batch_size=4, replace=False), eta).means, expected)


def test_narrow_wells_and_observables_match_adaptive_quadrature():
    def loss(u, z):
        return bowl(u, z) - exp(-(((u - 1) / 0.005) ** 2) / 2) * 0.3

    well = line(loss, Observable("u", lambda u: u, 1), features=((1.0, 0.005),))
    window = Observable("", lambda u: ndtr((u - 0.5) / 1e-4) - ndtr((u - 0.52) / 1e-4))
    smooth = line(bowl, window, features=((0.5, 1e-4), (0.52, 1e-4)))
    for each, expected in ((well, 0.00101366142), (smooth, 0.0070057511531)):
        assert_is(answer(each).coefficients.at((0, 0)), expected, digits=1e-8)
        assert_is(Law(each, 0.0).means, expected, digits=1e-8)


def test_heavy_tails_have_their_moments_and_quantiles():
    student = line(lambda u, z: log(u**2 / 6 + 1) * 3.5, SQUARE, features=((0.0, 2.0),))
    assert_is(answer(student).coefficients.at((0, 0)), 1.5)
    assert_is(Law(student, 0.0).quantiles(0, [0.025, 0.6]), stats.t(6).ppf([0.025, 0.6]), digits=1e-10)
    assert relaxation(student)[0].value == 0

    def mixture(u, z):
        return -logaddexp(-(u**2) / 20000 + np.log(1e-6), -(u**2) / 2 + np.log(0.9999))

    wide = line(mixture, SQUARE, features=((0.0, 2.0), (-5.0, 1.0), (5.0, 1.0)))
    assert_is(Law(wide, 0.01).means, 2.00835, digits=3e-6)


def test_gaps_and_variances_have_their_known_values():
    """Hermite's polynomials give the Gaussian's, and finite differences the others."""
    gap, variances = relaxation(line(bowl, SQUARE, beta=4.0, gain=3.0, scales=np.array([2.0])))
    assert_is(gap, 3 / 4)
    assert_is(variances, 2 / 16 / (3 / 4))
    weak = line(lambda u, z: logcosh(u) + u**2 / 2000, SQUARE, features=((0.0, 2.0),))
    assert_is(relaxation(weak)[0], 0.263872, digits=2e-6)
    wide = line(lambda u, z: -logaddexp(-(u**2) / 1800 - 40, -(u**2) / 2), SQUARE, features=((-9, 1), (9, 1)))
    assert_is(relaxation(wide)[0], 0.001395, digits=4e-4)
    plane = replace(line(lambda u, v, z: u**2 + v**2 / 2, *IN_A_PLANE[:1]), scales=np.array([1.0, 2.0]))
    gap, variances = relaxation(plane)
    assert_is(gap, 1 / 4)
    assert_is(variances, 1 / 2)


@pytest.mark.parametrize(
    "family", ["wells", "rare", "outlier", "tails", "kinks", "counts", "leverage-2d", "sum-3d"]
)
def test_the_law_follows_the_series_at_a_short_step(family):
    """The two share only the loss. What the series leaves is small beside its first correction."""
    drawn = case(0, SCHEDULE.index(family))
    drawn = replace(drawn, order=2, terms=tuple(replace(term, order=2) for term in drawn.terms))
    eta, known = 1e-3 * advised_step(drawn), answer(drawn)
    means, series = Law(drawn, eta).means, known.coefficients.value @ eta ** np.arange(3)
    tested = ~np.isnan(means.value)
    assert tested.sum() >= 3
    assert (np.abs(means.value - series) + means.doubt < 1e-2 * eta * known.sizes[:, 1])[tested].all()


def test_the_quantiles_of_a_turned_sum_are_those_of_a_gaussian():
    terms = tuple(line(bowl, scales=np.array([scale])) for scale in (1.0, 2.0, 1.5))
    rotation = stats.special_ortho_group.rvs(3, random_state=0)
    place = {"scales": np.array([1.0, 2.0, 1.5]), "shift": np.array([5.0, 0, 0]), "rotation": rotation}
    law = Law(replace(terms[0], terms=terms, **place), 0.5)
    sd = np.sqrt(rotation[0] ** 2 @ (place["scales"] ** 2 / (1 - 0.25 / place["scales"] ** 2)))
    assert_is(law.mean_and_sd(0)[1], sd)
    assert_is(law.quantiles(0, [0.025, 0.8]), stats.norm.ppf([0.025, 0.8], 5, sd))


def test_a_mean_from_where_a_wall_throws_chains_to_the_grids_end():
    """Against power iteration on an even grid, which is so wide that no throw that matters nears its end."""
    drawn, eta = case(78, 273), 1.885e-7
    h, u, (slopes, counts) = eta * drawn.rate, np.arange(-9, 70, 0.05), drawn.columns.values()
    noise, rate = np.sqrt(2 * h), h * drawn.beta
    moves = (
        rate * (p / 2 * (np.exp(u * p / 2) - q) + 0.195 * u) for p, q in zip(slopes, counts, strict=True)
    )
    kernel = sum(stats.norm.pdf(u, (u - move)[:, None], noise) for move in moves)
    masses = stats.norm.pdf(u, -1.1, 0.3)
    for _ in range(300):
        masses = masses @ kernel / masses.sum()
    expected = masses @ drawn.observed(u[:, None])[-1] / masses.sum()
    assert_is(Law(drawn, eta).means.at(-1), expected)
