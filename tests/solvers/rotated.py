"""Sums of one-dimensional losses in rotated directions T, each of which is a diffusion of its own."""

import numpy as np

import poisson_fem as pf

QUARTIC, SKEWED, LEDGE = "T**2/2 + T**4/4", "exp(T) - 5*T + T**2/200", "3*softplus(4*T) + T**2/8"
STIFF = "5e7*T**2 + 1e14*T**4"


def alone(loss):
    return pf.Problem(["T"], loss, beta=1)


def rotated(*losses):
    """The problem, and a formula for each direction."""
    names = [f"x{i}" for i in range(len(losses))]
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(names),) * 2))[0].tolist()
    lines = [
        "(" + " + ".join(f"({q!r})*{x}" for q, x in zip(axis, names, strict=True)) + ")" for axis in axes
    ]
    loss = " + ".join(each.replace("T", line) for each, line in zip(losses, lines, strict=True))
    return pf.Problem(names, loss, beta=1), lines
