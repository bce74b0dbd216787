"""What a saved polynomial solution holds: its settings and its draws of ρ. The rest follows from the seed."""

import math
from dataclasses import replace

import numpy as np

from poisson_fem.landscape.potential import Frame
from poisson_fem.options import EFFORT, SEED
from poisson_fem.problem.arguments import checked, whole
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.metric import PLAIN, Metric
from poisson_fem.solvers.files.archive import Contents, Reader, require
from poisson_fem.solvers.polynomial.chains.hamiltonian import MOST_KICKS, Tuning
from poisson_fem.solvers.polynomial.cloud import STEIN_POWERS, Cloud, Totals
from poisson_fem.solvers.polynomial.equations import Stationarity
from poisson_fem.solvers.polynomial.gibbs import Gibbs
from poisson_fem.solvers.polynomial.solution import PolynomialSettings, PolynomialSolution
from poisson_fem.solvers.polynomial.solver import PolynomialSolver
from poisson_fem.solvers.polynomial.stretch import Stretch

# Fewer than any solve has, and enough for the error bars' regressions.
_FEWEST_GROUPS, _FEWEST_POINTS = 16, 128
_MOST_THIN = 10**7  # more turns than a chain makes in all, at the greatest effort


def contents(solution: PolynomialSolution) -> Contents:
    gibbs, cloud, base = solution.gibbs, solution.gibbs.cloud, solution.gibbs.base
    header = {
        **solution.settings._asdict(),
        **{key: int(getattr(gibbs.tuning, key)) for key in ("kicks", "thin", "chains")},
        "leftover": base.leftover if math.isfinite(base.leftover) else None,
    }
    arrays = {
        "points": cloud.points,
        "scores": cloud.scores,
        "centre": cloud.centre,
        "shifts": cloud.shifts,
        "widenings": cloud.widenings[:, *np.tril_indices(len(cloud.centre))],
        "base": base.base,
        "far_points": gibbs.far_points,
        "far_masses": gibbs.far_masses,
    }
    if totals := cloud.totals:
        header["draws"] = totals.draws
        arrays |= {"firsts": totals.firsts, "seconds": totals.seconds, "steins": totals.steins}
    for name, frame in ("base", base.equations.frame), ("tuning", gibbs.tuning.frame):
        arrays |= {f"{name}_{part}": getattr(frame, part) for part in ("origin", "axes", "widths")}
    return header, arrays


def restored(reader: Reader, problem: Problem) -> PolynomialSolution:
    header, d, solver = reader.header, problem.dimension, PolynomialSolver(problem)
    require(d <= solver.most_parameters)
    settings = PolynomialSettings(
        solver.checked_order(header["order"]),
        solver.checked_tol(reader.number("tol")),
        checked(SEED, header["seed"]),
        checked(EFFORT, reader.number("effort")),
    )
    points = reader.array("points", None, None, d)
    groups = len(points)
    local, lower = reader.array("base", groups, None, d), reader.array("widenings", groups, d * (d + 1) // 2)
    require(groups >= _FEWEST_GROUPS and points.size >= local.size >= d * max(_FEWEST_POINTS, 2 * d))
    (rows, columns), widenings = np.tril_indices(d), np.empty((groups, d, d))
    widenings[:, rows, columns] = widenings[:, columns, rows] = lower
    cloud = Cloud(
        points,
        reader.array("centre", d),
        reader.array("shifts", groups, d),
        widenings,
        reader.array("scores", *points.shape),
    )
    if "draws" in header:  # not all were kept
        shapes = {"firsts": (), "seconds": (d,), "steins": (STEIN_POWERS,)}
        moments = (reader.array(name, groups, d, *shape) for name, shape in shapes.items())
        cloud = replace(cloud, totals=Totals(whole(header["draws"], "draws", cloud.size), *moments))
    leftover = math.inf if header["leftover"] is None else reader.number("leftover")
    base = Stretch(
        Stationarity(problem, _frame(reader, "base", d, problem.sampler.metric)),
        local,
        np.zeros(d),
        np.eye(d),
        leftover,
    )
    far_points = reader.array("far_points", None, d)
    far_masses = reader.array("far_masses", len(far_points))
    require(leftover >= 0 and (far_masses >= 0).all())
    tuning = Tuning(
        _frame(reader, "tuning", d, PLAIN),
        whole(header["kicks"], "kicks", 1, MOST_KICKS),
        whole(header["thin"], "thin", 1, _MOST_THIN),
        whole(header["chains"], "chains", groups, cloud.size),
    )
    return PolynomialSolution(Gibbs(cloud, base, far_points, far_masses, tuning), settings)


def _frame(reader: Reader, name: str, d: int, metric: Metric) -> Frame:
    axes, widths = reader.array(f"{name}_axes", d, d), reader.array(f"{name}_widths", d)
    with np.errstate(all="ignore"):
        turn = metric.to_chain(axes.T)
    require((widths > 0).all() and abs(turn).max() < 2 and np.allclose(turn @ turn.T, np.eye(d), atol=1e-6))
    return Frame(reader.array(f"{name}_origin", d), axes, widths, metric)
