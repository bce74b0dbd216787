"""Proposition A.1 of the paper, corrected: for F = |x|²/2, π¹(0) < 0 once η > 4/d, not 2/d.

The chain is stable for η < 2, so it takes three dimensions for a stable step to give a negative π¹.
"""

import matplotlib.pyplot as plt
import numpy as np

import poisson_fem as pf

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
etas = np.array([0, 4.2])
thresholds = {}
for d in (1, 2, 3):
    problem = pf.Problem(parameters=["x", "y", "z"][:d], loss=lambda x: x @ x / 2, beta=1)
    solution = pf.solve(problem, order=1)
    (at_origin,) = solution.mu(1)(np.zeros((1, d)))
    thresholds[d] = -1 / at_origin
    print(f"d = {d}: π¹(0) < 0 for η > {thresholds[d]:.4f}")
    (line,) = left.plot(etas, 1 + etas * at_origin, label=f"d = {d}")
    left.plot(etas, 1 - etas * d / 2, "--", color=line.get_color(), zorder=3)
left.axvspan(2, etas[-1], color="0.92", label="unstable")
left.set(title="At the origin; dashed, as in the paper", xlabel="η", ylabel="π¹(0) / ρ(0)")
left.set(xlim=etas, ylim=(-0.6, 1))

density = solution.density(eta=1.8)
print(f"In three dimensions, at η = {density.eta}, its negative mass is {density.negative_mass:.4f}")
x = np.linspace(-4, 4, 201)
points = np.outer(x, [1, 0, 0])
right.plot(x, solution.rho(points), color="0.5", label="ρ")
right.plot(x, density(points), color="C2", label="π¹")
right.fill_between(x, np.minimum(density(points), 0), color="C3", alpha=0.4, linewidth=0)
right.set(title=f"Along an axis, for d = 3 and η = {density.eta}", xlabel="x", ylabel="density")
for axes in (left, right):
    axes.axhline(0, color="k", linewidth=0.8)
    axes.legend()
figure.savefig("proposition_a1.png", dpi=150)
