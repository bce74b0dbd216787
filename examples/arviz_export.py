"""Chains exported to ArviZ. Its diagnostics pass, yet the mean is biased, until `pf.debias` corrects it."""

from pathlib import Path

import arviz
import matplotlib.pyplot as plt

import poisson_fem as pf

problem = pf.Problem.from_file(Path(__file__).with_name("double_well_minibatch.toml"))
eta = 0.1
run = pf.sample(problem, eta, chains=4, steps=1_000_000, thin=50)
draws = run.to_arviz()
summary = arviz.summary(draws.posterior.assign(square=draws.posterior["x"] ** 2), round_to="none")
print(summary[["mean", "mcse_mean", "ess_bulk", "r_hat"]])

solution = pf.solve(problem, order=3)
debiased = pf.debias(solution, draws, "x**2", eta=eta)
print(debiased)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
x, estimate, *_ = arviz.kde(draws.posterior["x"].values.ravel())
left.fill_between(x, estimate, color="0.85", label="ArviZ's estimate")
left.plot(x, solution.rho(x), label="ρ")
left.plot(x, solution.density(eta)(x), label="π³")
left.set(title=f"The law of the draws, at η = {eta}", xlabel="x", ylabel="density")
left.legend()

mean, stderr, r_hat = summary.loc["square", ["mean", "mcse_mean", "r_hat"]]
names = [f"ArviZ (R-hat {r_hat:.3f})", "debiased"]
right.errorbar(names, [mean, debiased.mean], [2 * stderr, 2 * debiased.stderr], fmt="ko", capsize=4)
right.axhline(solution.coefficients("x**2")[0], label="under ρ")
right.set(title="The mean of x², ± 2 standard errors", xlim=(-0.6, 1.6))
right.legend()
figure.savefig("arviz_export.png", dpi=150)
