"""What is measured on each loss: moments, a bounded function, and those that a series finds hard."""

from dataclasses import replace

import numpy as np

from tests.gallery.cases import Observable
from tests.gallery.families import between, spread
from tests.gallery.terms import cos, exp, ndtr
from tests.gallery.truth.batches import gibbs_tail_index
from tests.gallery.truth.line import solve_on_a_line

IN_A_PLANE = (
    Observable("u", lambda u, v: u, 1, True),
    Observable("quadratic", lambda u, v: v**2 + u * v, 2, True),
    Observable("cosine", lambda u, v: cos(u - v * 0.5 + 0.5)),
    Observable("quartic", lambda u, v: v**4, 4, True),
)


def with_observables(rng, case, most=None):
    """The case on a line with its observables, or `most` of them. Each has a mean under ρ."""
    points, weights, mu, _ = solve_on_a_line(case, np.empty((0, 1)), 12, 75)
    u, index = points[:, 0].astype(float), gibbs_tail_index(case)
    centre = round(float(weights @ u), 3)
    sd = float(f"{np.sqrt(weights @ (u - centre) ** 2):.2g}")
    features = case.features

    def standard(u):
        return (u - centre) / sd

    found = [Observable("u", lambda u: u, 1, True), Observable("square", lambda u: standard(u) ** 2, 2, True)]
    if index > 6:
        found.append(Observable("quartic", lambda u: standard(u) ** 4, 4, True))
    # A graded grid cannot follow a cosine through a long tail.
    if np.ptp(u) < 60 * sd:
        bounded = Observable("cosine", lambda u: cos(standard(u) * 1.5 + 0.5))
    else:
        bounded = Observable("bump", lambda u: exp(-((standard(u) - 0.5) ** 2) / 2))
    found.append(bounded)

    # The last coefficient of this one vanishes, and so says nothing of the next.
    square, other = (each.at(points) * mu[-1] @ weights for each in (found[1], bounded))
    if abs(square) < 1e3 * abs(other):
        ratio = float(f"{square / other:.8g}")
        found.append(Observable("vanishing", lambda u: standard(u) ** 2 - bounded.function(u) * ratio, 2))

    # As fast as leaves its integral well within the reach of ρ's quadrature.
    rate = float(rng.choice([-1, 1])) * between(rng, 1, 4)
    for _ in range(4 * np.isinf(index)):
        tilted = rate * standard(u) + np.log(weights)
        if max(tilted[0], tilted[-1]) < tilted.max() - 36:
            found.append(Observable("exponential", lambda u, rate=rate: exp(standard(u) * rate), np.inf))
            break
        rate /= 2

    if case.name.endswith("observable"):
        ((at, width),) = features
        edge = width * spread(rng, 0.02, 0.5)
        narrow = [
            Observable("spike", lambda u: exp(-(((u - at) / width) ** 2) / 2)),
            Observable("window", lambda u: ndtr((u - at) / edge) - ndtr((u - at - width) / edge)),
        ]
        found, features = found[:2] + narrow, ((at, edge), (at + width, edge))
    if most is not None:
        found = [found[each] for each in sorted(rng.permutation(len(found))[:most])]
    return replace(case, observables=tuple(found), features=features)
