"""Ordinary models with many parameters, on seeded data."""

import numpy as np

import poisson_fem as pf

LIKELIHOODS = {
    "normal": "-(y - ({t}))**2/2",
    "logistic": "y*({t}) - softplus({t})",
    "poisson": "y*({t}) - exp({t})",
    "sigma": "-s - (y - ({t}))**2*exp(-2*s)/2",
    "student": "-s - 2.5*log1p((y - ({t}))**2*exp(-2*s)/4)",
    "cauchy": "-log1p((y - ({t}))**2)",
    "median": "-abs(y - ({t}))",
}


def names(letter, count):
    return [f"{letter}{j}" for j in range(count)]


def squares(terms):
    return "(" + " + ".join(f"({term})**2" for term in terms) + ")"


def dot(left, right):
    return "(" + " + ".join(f"({a})*({b})" for a, b in zip(left, right, strict=True)) + ")"


def rotation(d, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((d, d)))[0]


def regression(family, design, y, prior_sd=5.0, **keys):
    w, columns = names("w", design.shape[1]), names("c", design.shape[1])
    parameters = w + ["s"] * (family in ("sigma", "student"))
    return pf.Problem(
        parameters,
        log_likelihood=LIKELIHOODS[family].format(t=dot(w, columns)),
        log_prior=f"-{squares(parameters)}/{2 * prior_sd**2}" if prior_sd else None,
        data={"y": y, **dict(zip(columns, design.T, strict=True))},
        **keys,
    )


def simulated(family, rows, d, signal=1.0, scales=1.0, shift=0.0, seed=0):
    """A design, of which the first column is one, and responses."""
    random = np.random.default_rng(seed)
    design = random.standard_normal((rows, d))
    t = signal * design[:, 1:] @ random.standard_normal(d - 1) / np.sqrt(d)
    design = (design + shift) * scales
    design[:, 0] = 1
    if family == "logistic":
        return design, 1.0 * (t > random.logistic(size=rows))
    return design, random.poisson(np.exp(t)) if family == "poisson" else t + random.standard_normal(rows)


def groups(
    count, each, tau, *, centred, prior="s - log1p(exp(2*s)/25)", unit=1.0, sigma=True, seed=0, **keys
):
    """Normal group means with the scale exp(s). The noise has the scale `unit`, or an unknown exp(r)."""
    random, t, columns = np.random.default_rng(seed), names("t", count), names("g", count)
    member = np.repeat(np.eye(count), each, axis=0)
    y = unit * (3 + tau * member @ random.standard_normal(count) + random.standard_normal(len(member)))
    mean = dot(t, columns) if centred else f"mu + exp(s)*{dot(t, columns)}"
    effects = f"{count}*s + {squares(f'{x} - mu' for x in t)}*exp(-2*s)/2" if centred else f"{squares(t)}/2"
    return pf.Problem(
        ["mu", "s", *t] + ["r"] * (not sigma),
        log_likelihood=f"-(y - ({mean}))**2" + (f"/{2 * unit**2}" if sigma else "*exp(-2*r)/2 - r"),
        log_prior=f"{prior} - mu**2/{200 * unit**2} - ({effects})",
        data={"y": y, **dict(zip(columns, member.T, strict=True))},
        **keys,
    )


def mixture(components, d, rows=150, apart=4.0, centre=0.0, seed=0):
    """Equal unit normals in d dimensions, with unknown means."""
    random, columns = np.random.default_rng(seed), names("y", d)
    means = apart * random.standard_normal((components, d)) / np.sqrt(min(d, 2)) + centre
    means[:, 0] = centre + apart * np.arange(components)
    y = means[np.arange(rows) % components] + random.standard_normal((rows, d))
    own = [names(f"m{k}_", d) for k in range(components)]
    terms = [f"-{squares(f'{a} - {b}' for a, b in zip(columns, m, strict=True))}/2" for m in own]
    parameters = [name for m in own for name in m]
    return pf.Problem(
        parameters,
        log_likelihood=f"logsumexp({', '.join(terms)})",
        log_prior=f"-{squares(parameters)}/{200 * (1 + centre**2)}",
        data=dict(zip(columns, y.T, strict=True)),
    )


def two_normals(d, mass, distance=10.0, width=1.0, scales=1.0, centre=0.0, seed=0):
    """The lighter has this `mass` and `width`, and lies in a random direction."""
    x = [f"(x{j} - {centre})/{scale}" for j, scale in enumerate(np.broadcast_to(scales, d))]
    other = [f"{a} - ({b})" for a, b in zip(x, distance * rotation(d, seed)[0], strict=True)]
    light = np.log(mass / (1 - mass)) - d * np.log(width)
    loss = f"-logaddexp(-{squares(x)}/2, {light} - {squares(other)}/{2 * width**2})"
    return pf.Problem(names("x", d), loss, beta=1)


def double_well(d, centre=0.0, stiff=1.0, seed=0):
    """The wells are at t = ±1, along the first row of `rotation`."""
    x = [f"x{j} - {centre}" for j in range(d)]
    t, *others = (dot(row, x) for row in rotation(d, seed))
    rest = " + ".join(
        f"{a}*{u}**2/2" for a, u in zip(np.geomspace(1 / stiff, stiff, d - 1), others, strict=True)
    )
    return pf.Problem(names("x", d), f"4*({t}**2 - 1)**2 + {rest}", beta=1)


def product(d, prior=True, rows=100):
    """The first slope is a·b."""
    design, y = simulated("normal", rows, d - 1)
    w, columns = names("w", d - 2), names("c", d - 1)
    return pf.Problem(
        ["a", "b", *w],
        log_likelihood=f"-(y - {dot([*w, 'a*b'], columns)})**2/2",
        log_prior=f"-{squares(w + ['a', 'b'] * prior)}/8",
        data={"y": y + 2 * design[:, -1], **dict(zip(columns, design.T, strict=True))},
    )


def two_lines(family, d, rows=200, shift=0.0, seed=0):
    """Each row of the design occurs twice, with opposite signals, so the two fits are equally good."""
    design, noise = simulated("normal", rows // 2, d, signal=0, seed=seed)
    t = 20 * design @ rotation(d, seed)[0] + noise / 2
    design[:, 1:] += shift
    return regression(family, np.vstack([design, design]), np.r_[t, -t] + 5 * design[0, 1], prior_sd=1000)
