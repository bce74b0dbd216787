"""CPU seconds of Problem.from_jax at 200 parameters and 10⁵ rows: python -m benchmarks.jax_translation"""

import time

import jax
import numpy as np
from numpyro import distributions as dist

import poisson_fem as pf

ROWS = 10**5


def main() -> None:
    rng = np.random.default_rng(0)
    X, y, group = rng.normal(size=(ROWS, 200)), rng.random(ROWS) < 0.5, rng.integers(0, 200, ROWS)
    layers = {"W": rng.normal(size=(8, 20)), "b": np.zeros(20), "v": rng.normal(size=20)}
    models = {
        "logistic regression": (lambda w, x: x @ w, np.zeros(200), X),
        "200 groups": (lambda w, g: w[g], np.zeros(200), group),
        "tanh network": (lambda p, x: jax.nn.tanh(x @ p["W"] + p["b"]) @ p["v"], layers, X[:, :8]),
    }

    def prior(position):
        return sum(dist.Normal(0, 5).log_prob(leaf).sum() for leaf in jax.tree.leaves(position))

    for name, (logits, position, inputs) in models.items():

        def likelihood(position, row, logits=logits):
            return dist.Bernoulli(logits=logits(position, row[0])).log_prob(row[1])

        start = time.process_time()
        pf.Problem.from_jax(prior, likelihood, position, (inputs, y), batch_size=32)
        print(f"{name}: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
