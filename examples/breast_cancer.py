"""Real data: what SGLD does to a logistic regression of a tumour's diagnosis on the radius of its nuclei.

The data are Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian, from
the UCI Machine Learning Repository, as bundled with scikit-learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import poisson_fem as pf

tumours = load_breast_cancer(as_frame=True).frame  # target is 0 for malignant, and 1 for benign
problem = pf.Problem(
    parameters=["a", "b"],
    log_likelihood="-softplus((2*target - 1) * (a + b*(`mean radius` - 14)/3.5))",
    log_prior="-(a**2 + b**2)/50",
    data=tumours,
    batch_size=8,
)
solution = pf.solve(problem, order=3)

eta = 0.5
density, posterior = solution.density(eta), solution.density(eta, order=0)
run = pf.sample(problem, eta, chains=512, steps=20_000, bins=40)
for phi in ("a", "b", "a**2", "b**2"):
    print(
        f"E {phi}: posterior {posterior.expect(phi):.4f},",
        f"predicted {density.expect(phi):.4f} ± {density.expect_error(phi):.1g},",
        f"chains {run.mean[phi]:.4f} ± {run.stderr[phi]:.4f}",
    )

figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for axes, name, meaning in zip(panels, problem.parameters, ["intercept", "slope"], strict=True):
    histogram, marginal = run.marginals[name], density.marginal(name)
    x = np.linspace(*histogram.edges[0][[0, -1]], 200)
    axes.stairs(histogram.density, *histogram.edges, fill=True, color="0.85", label="chains")
    axes.plot(x, solution.marginal(name)(x), label="posterior")
    axes.plot(x, marginal(x), label=f"predicted ({marginal.source})")
    axes.set(xlabel=f"{meaning} {name}", ylabel="density")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
figure.suptitle(f"SGLD on {problem.rows} tumours, with batches of {problem.batch_size} and η = {eta}")
figure.savefig("breast_cancer.png", dpi=150)
