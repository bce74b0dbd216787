"""Figure 2(a) of the paper: Euler's steps for y' = y² follow a modified equation, y' = Σ η^l f_l(y)."""

import matplotlib.pyplot as plt
import numpy as np
import sympy
from scipy.integrate import solve_ivp

import poisson_fem as pf

y = sympy.Symbol("y")
drifts = [drift for (drift,) in pf.modified_drift([y**2], [y], order=4)]
print("f_0, …, f_4 =", drifts)


def euler(eta, steps):
    path = [1.0]
    for _ in range(steps):
        path.append(path[-1] + eta * path[-1] ** 2)
    return path


def modified(eta, order, times):
    """The solution from y(0) = 1 of the equation that ends at η^order."""
    series = sympy.Poly(sum(eta**power * drifts[power] for power in range(order + 1)), y)
    drift = np.poly1d(np.array(series.all_coeffs(), dtype=float))
    return solve_ivp(lambda _, at: drift(at), (0, times[-1]), [1.0], "DOP853", times, rtol=1e-13, atol=0).y[0]


times = np.linspace(0, 5 / 6, 101)
counts = 3 * 2 ** np.arange(6)
etas = 0.5 / counts
ends = [euler(eta, count)[-1] for eta, count in zip(etas, counts, strict=True)]
errors = abs(np.array([[modified(eta, order, [0.5])[0] for eta in etas] for order in range(5)]) - ends)
rates = np.log2(errors[:, -2] / errors[:, -1])

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for order in range(5):
    left.plot(times, modified(1 / 6, order, times), label=f"N = {order}" if order else "N = 0: y' = y²")
    right.loglog(etas, errors[order], "o-", label=f"N = {order}: slope {rates[order]:.2f}")
left.plot(np.arange(6) / 6, euler(1 / 6, 5), "ko", label="Euler's steps")
left.set(title="The modified equation, at η = 1/6", xlabel="t", ylabel="y", ylim=(0.9, 4))
right.set(title="Its distance from Euler's steps at t = 1/2", xlabel="η", ylabel="error")
left.legend()
right.legend()
figure.savefig("figure_2a.png", dpi=150)
