"""Welling and Teh's mixture, on which the usual shortcut misjudges the step by a factor of 3.

The shortcut linearizes the chain at the mode, and gets its covariance from a Lyapunov equation. But this
posterior has two modes, and most of its spread is the distance between them, which the step hardly changes.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import solve_discrete_lyapunov

import poisson_fem as pf

problem = pf.Problem.from_file(Path(__file__).with_name("mixture.toml"))
advice = pf.advise(problem, sd_tolerance=0.05)
solution = pf.solve(problem, order=3)
print(advice)

mode = pf.check(problem).modes[:1]
hessian = problem.mean_hessian(mode)[0]
noise = np.cov(problem.row_gradients(mode)[0].T, bias=True) / problem.batch_size
laplace = np.linalg.inv(problem.beta * hessian)


def linearized_bias(eta):
    kicks = 2 * eta / problem.beta * np.eye(2) + eta**2 * noise
    covariance = solve_discrete_lyapunov(np.eye(2) - eta * hessian, kicks)
    return np.sqrt(np.diag(covariance) / np.diag(laplace)) - 1


def deviations(density):
    return np.sqrt([density.expect(f"{name}**2") - density.expect(name) ** 2 for name in problem.parameters])


def series_bias(eta):
    return deviations(solution.density(eta)) / deviations(solution.density(eta, order=0)) - 1


figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
grid = np.stack(np.meshgrid(np.linspace(-1.5, 2.5, 120), np.linspace(-3, 3, 120)), axis=-1)
left.contourf(*grid.T, solution.rho(grid.reshape(-1, 2)).reshape(120, 120).T, 12, cmap="Blues")
squares = (((grid - mode) @ np.linalg.inv(laplace)) * (grid - mode)).sum(axis=-1)
left.contour(*grid.T, squares.T, [1, 4], colors="C3", linestyles="dashed")
left.set(title="The posterior, and the Gaussian at its mode", xlabel="s", ylabel="t")

etas = np.linspace(0.001, 0.06, 12)
for bias, style, label in [(series_bias, "-", "series"), (linearized_bias, "--", "Lyapunov")]:
    for name, values in zip(problem.parameters, np.transpose([bias(eta) for eta in etas]), strict=True):
        right.plot(etas, 100 * values, style, color="C0" if name == "s" else "C1", label=f"{name}, {label}")
right.axhline(5, color="0.6", linewidth=0.8)
right.plot(advice.eta, 5, "ko", label=f"{advice.confirmed_by}: η = {advice.eta:.4f}")
right.plot(advice.lyapunov_eta, 5, "kx", label=f"Lyapunov: η = {advice.lyapunov_eta:.4f}")
right.set(title="Bias of the standard deviations", xlabel="η", ylabel="%")
right.legend()
figure.savefig("mixture_lyapunov.png", dpi=150)
