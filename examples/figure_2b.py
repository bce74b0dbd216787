"""Figure 2(b) of the paper, corrected: for F = x²/2, μ_1 is (βx² − 1)/4, and the paper has twice that."""

import matplotlib.pyplot as plt
import numpy as np

import poisson_fem as pf

beta, eta = 20, 0.5
problem = pf.Problem(parameters=["x"], loss="x**2/2", beta=beta)
solution = pf.solve(problem, order=3)
law = pf.exact_law(problem, eta)
histogram = pf.sample(problem, eta, chains=1024, steps=2000, bins=40, ranges={"x": (-1, 1)}).marginals["x"]

x = np.linspace(-1, 1, 401)
curves = {
    "ρ": solution.rho(x),
    "π¹": solution.density(eta, order=1)(x),
    "π²": solution.density(eta, order=2)(x),
    "the paper's π¹": solution.rho(x) * (1 + eta * (beta * x**2 - 1) / 2),
}
distances = {name: np.trapezoid(abs(values - law(x)), x) / 2 for name, values in curves.items()}

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.stairs(histogram.density, *histogram.edges, fill=True, color="0.85", label="chains")
for (name, values), style in zip(curves.items(), ["-", "-", "-", "--"], strict=True):
    print(f"Total variation between {name} and the chain's law: {distances[name]:.3f}")
    left.plot(x, values, style, label=name)
    right.plot(x, values - law(x), style)
left.plot(x, law(x), "k:", label="exact law")
left.set(title=f"F = x²/2, β = {beta}, η = {eta}", xlabel="x", ylabel="density")
right.axhline(0, color="k", linestyle=":")
right.set(title="Each density less the exact law", xlabel="x", ylabel="error in the density")
for axes in (left, right):
    axes.locator_params(axis="x", nbins=5)
figure.legend(loc="outside lower center", ncols=6, frameon=False)
figure.savefig("figure_2b.png", dpi=150)
