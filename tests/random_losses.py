"""Seeded losses of every shape: sums of functions of linear predictors, products of these, and priors."""

import numpy as np

import poisson_fem as pf

COLUMNS = ["u", "v", "w", "y"]
LINKS = ["softplus({})", "sin({})", "log1p(({})**2)", "abs({})", "({})**2/2", "tanh({})", "exp(({})/9)"]


def random_problem(seed, rows, dimension=None, **settings):
    rng = np.random.default_rng(seed)
    names = [f"x{i}" for i in range(dimension or rng.integers(1, 12))]

    def coefficient(with_data):
        return rng.choice([f"{rng.normal():.2f}", "1", *[*COLUMNS, "(u - 2)", "u*v"] * with_data])

    def linear(with_data):
        chosen = rng.choice(names, rng.integers(1, len(names) + 3))
        terms = [f"{coefficient(with_data)}*{name}" for name in chosen] + [coefficient(with_data)]
        return " + ".join(rng.permutation(terms))

    shared = [linear(True), linear(True), linear(False)]

    def expression(depth):
        if depth == 0:
            return rng.choice([*shared, linear(True), linear(False), rng.choice(names)])
        a, b, link = expression(depth - 1), expression(rng.integers(depth)), rng.choice(LINKS)
        shapes = [
            link.format(a),
            f"({a})*tanh({b})",
            f"{link.format(a)} - y*({b})",
            link.format(f"y - ({a})"),
        ]
        return rng.choice([*shapes, f"{linear(True)} + {link.format(a)} + {linear(True)}"])

    like = rng.choice(LINKS)
    family = [like.format(f"{rng.choice(['y', '1'])} - {rng.uniform(1, 2):.2f}*{name}") for name in names]
    loss = " + ".join([expression(2), f"0.5*({expression(1)})", *family])
    data = {name: rng.normal(size=rows) for name in COLUMNS}
    return pf.Problem(names, loss, data=data, beta=1, **settings)
