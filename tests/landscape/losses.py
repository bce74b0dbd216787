"""Hard losses, as formulas in {x} and {y}, and the means to move them about."""

from dataclasses import dataclass

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.problem.problem import Problem

MULLER_BROWN = (
    "-200*exp(-({x} - 1)**2 - 10*{y}**2) - 100*exp(-{x}**2 - 10*({y} - 0.5)**2)"
    " - 170*exp(-6.5*({x} + 0.5)**2 + 11*({x} + 0.5)*({y} - 1.5) - 6.5*({y} - 1.5)**2)"
    " + 15*exp(0.7*({x} + 1)**2 + 0.6*({x} + 1)*({y} - 1) + 0.7*({y} - 1)**2)"
)
PRINZ = "4*({x}**8 + 0.8*exp(-80*{x}**2) + 0.2*exp(-80*({x} - 0.5)**2) + 0.5*exp(-40*({x} + 0.5)**2))"
RING = "({x}**2 + {y}**2 - 1)**2"
FUNNEL = "{y}**2/18 + {x}**2*exp(-{y})/2 + {y}/2"
SEPARABLE = {"u": [-2, -1, 1, 2], "label": [-1, -1, 1, 1]}


@dataclass(frozen=True)
class Placement:
    """The loss's own coordinates are scaled, turned by `angle`, and shifted by `shift` times the scale."""

    scales: tuple[float, float] = (1.0, 1.0)
    angle: float = 0.0
    shift: tuple[float, float] = (0.0, 0.0)

    def problem(self, formula, beta=1.0, **keys):
        names = "xy" if "{y}" in formula else "x"
        x, y = (
            f"({name} - {shift * max(self.scales)})" for name, shift in zip("xy", self.shift, strict=True)
        )
        if len(names) == 2:
            cos, sin = np.cos(self.angle), np.sin(self.angle)
            x, y = f"({cos}*{x} + {sin}*{y})", f"({cos}*{y} - {sin}*{x})"
        loss = formula.format(x=f"({x}/{self.scales[0]})", y=f"({y}/{self.scales[1]})")
        return Problem(parameters=list(names), loss=loss, beta=beta, **keys)

    def landscape(self, formula, beta=1.0, **keys):
        return landscape_of(self.problem(formula, beta, **keys))

    def to_user(self, points):
        points = np.asarray(points, float)
        dimension = points.shape[-1]
        cos, sin = (np.cos(self.angle), np.sin(self.angle)) if dimension == 2 else (1, 0)
        turned = (points * self.scales[:dimension]) @ np.array([[cos, sin], [-sin, cos]])[
            :dimension, :dimension
        ]
        return turned + np.array(self.shift[:dimension]) * max(self.scales)


UNMOVED = Placement()
PLACEMENTS = [UNMOVED, Placement((1e4, 2e3), 0.7, (300, -40)), Placement((1e-4, 3e-4), 2.0, (-7, 900))]
