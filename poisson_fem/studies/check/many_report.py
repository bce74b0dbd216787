"""The report of a check with more than three parameters. It fits a screen, however many there are."""

from functools import partial
from typing import Any

import numpy as np

from poisson_fem.errors import noted, setting
from poisson_fem.problem.tuning import preconditioning
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, in_words, number, on_scale
from poisson_fem.studies.check.check import Check, deviations_at, main_mode

_MOST_ROWS = 12
_SLOW = 1e3  # a condition number


def described(check: Check, facts: list[tuple[str, str]], notes: list[Note]) -> Report:
    problem, main = check.problem, main_mode(check.problem, check.masses)
    facts = [*facts, ("condition number", number(check.condition_number, 3))]
    for name, axis, curvature in (("stiffest", check.stiffest, -1), ("softest", check.softest, 0)):
        words = in_words(problem.parameter_space.labels, axis)
        facts.append((f"{name} direction", f"{words}; curvature {number(main.curvatures[curvature], 3)}"))
    if check.condition_number > _SLOW:
        correlations = main.axes / np.sqrt(main.curvatures) / deviations_at(main)[:, None]
        rescaled = np.linalg.cond(correlations) ** 2
        remedies = preconditioning(problem)
        if rescaled < check.condition_number / 10:
            remedy = f"Measuring each parameter in its own sd would bring it to {number(rescaled, 2)}."
            remedies.insert(0, setting("do that with {}", "problem", preconditioner="diagonal"))
        else:
            remedy = "The parameters are correlated, so scaling each one does not help."
        text = (
            "The stiffest direction limits the step and the softest sets the time to mix, so a run's length "
            f"grows with the condition number. {remedy}"
        )
        notes = [Note(noted(text, *remedies), warning=True), *notes]
    caption = "The curvatures of F in the main well, and βF along its stiffest and softest axes."
    plot = Plot("The main well", partial(_picture, check), caption, (9.0, 3.5))
    return Report("Check", facts, [_wells_table(check), _parameters_table(check)], notes, [plot])


def _wells_table(check: Check) -> Table:
    first, rows = check.modes[0], []
    for k, mode in enumerate(check.modes[:_MOST_ROWS]):
        farthest = np.argsort(-np.abs(mode - first) / check.deviations, kind="stable")[:2]
        apart = [f"{clipped(check.problem.parameters[j], 20)} = {number(mode[j], 3)}" for j in farthest]
        span = " to ".join(number(each, 3) for each in check.curvatures[k, [0, -1]])
        level, mass = number(round(check.levels[k], 3)), number(check.masses[k], 2)
        rows.append([str(k + 1), level, mass, span, ", ".join(apart) if k else ""])
    caption = "Levels are in βF, curvatures are of F, and masses are Laplace's estimates."
    if len(check.modes) > _MOST_ROWS:
        caption += f" The lowest {_MOST_ROWS} of {len(check.modes)} modes."
    header, width = ["mode", "level", "mass", "curvatures", "differs most from 1 in"], 4 + (len(rows) > 1)
    return Table("Modes", header[:width], [row[:width] for row in rows], caption)


def _parameters_table(check: Check) -> Table:
    shown, caption = np.arange(check.problem.dimension), "In the Gaussian that stands for the main well."
    if len(shown) > _MOST_ROWS:
        shown = np.argsort(check.deviations, kind="stable")[np.r_[: _MOST_ROWS // 2, -_MOST_ROWS // 2 : 0]]
        caption += f" The {_MOST_ROWS // 2} narrowest and widest of {check.problem.dimension}."
    rows = [
        [
            clipped(check.problem.parameters[k], 30),
            on_scale(check.centre[k], check.deviations[k], 3),
            number(check.deviations[k], 3),
        ]
        for k in shown
    ]
    return Table("Parameters", ["parameter", "centre", "sd"], rows, caption)


def _picture(check: Check, figure: Any) -> None:
    problem, main = check.problem, main_mode(check.problem, check.masses)
    spectrum, slices = figure.subplots(1, 2)
    spectrum.semilogy(range(1, problem.dimension + 1), main.curvatures, ".")
    spectrum.set(xlabel="axis, softest first", ylabel="curvature")
    spectrum.locator_params(axis="x", integer=True)
    steps = np.linspace(-4, 4, 33)
    slices.plot(steps, steps**2 / 2, ":", color="grey", label="parabola")
    for name, axis, curvature in (("stiffest", check.stiffest, -1), ("softest", check.softest, 0)):
        axis = axis * np.linalg.norm(main.axes[:, curvature])
        points = main.point + np.outer(steps, axis) / np.sqrt(problem.beta * main.curvatures[curvature])
        levels = problem.beta * problem.mean_loss(points)
        slices.plot(steps, levels - levels[len(steps) // 2], label=name)
    slices.set(xlabel="standard deviations from the centre", ylabel="βF − its value there", ylim=(-1, 12))
    slices.legend()
