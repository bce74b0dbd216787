"""Pictures of ρ and of functions solved for on its domain, over the region where ρ has its mass."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats, plane_through
from poisson_fem.rendering.description import Plot
from poisson_fem.solvers.mesh.approximation import Approximation

_SHOWN = 0.999  # of the mass on a line
_MAPPED = 0.99
_PIXELS = 161
_RIDGE = 0.98  # the correlation past which a picture is sheared


def functions_plot(title: str, approximation: Approximation, names: Sequence[str]) -> Plot:
    dimension, count = approximation.problem.dimension, len(names) + 1
    columns = count if dimension == 3 or count <= 3 else 2 if count == 4 else 3
    rows = 3 if dimension == 3 else -(-count // columns)
    caption = {
        1: "Over the range that holds 99.9% of ρ, whose shape is shaded.",
        2: "Over the region that holds 99% of ρ. The contours enclose 50% and 90% of it.",
        3: "Slices through the highest point of ρ. The contours enclose 50% and 90% of each slice's mass.",
    }[dimension]
    if approximation.problem.parameter_space.bounded:
        caption += " The axes are the chain's coordinates, and ρ is their density."
    draw = partial(_curves if dimension == 1 else _maps, approximation, ["ρ", *names], (rows, columns))
    return Plot(title, draw, caption, (9.0 if count > 1 else 4.5, rows * (3.2 if columns < 3 else 2.6)))


def _weighted_quantile(values: Floats, masses: Floats, levels: Any) -> Floats:
    return np.quantile(values, levels, weights=masses, method="inverted_cdf")


def _panels(figure: Any, shape: tuple[int, int], count: int) -> list[Any]:
    return [figure.add_subplot(*shape, index + 1) for index in range(count)]


def _curves(approximation: Approximation, names: list[str], shape: tuple[int, int], figure: Any) -> None:
    points, volumes, rho, (_, *values) = approximation.tabulated(16)
    x, masses = points[:, 0], volumes * rho
    low, high = _weighted_quantile(x, masses, [(1 - _SHOWN) / 2, (1 + _SHOWN) / 2])
    kept = np.flatnonzero((low <= x) & (x <= high))
    kept = kept[np.argsort(x[kept])]
    for axes, name, curve in zip(_panels(figure, shape, len(names)), names, [rho, *values], strict=True):
        shade = 0.95 * rho[kept] / rho.max()
        axes.fill_between(x[kept], shade, transform=axes.get_xaxis_transform(), color="0.92", linewidth=0)
        axes.plot(x[kept], curve[kept])
        axes.set(title=name, xlabel=approximation.problem.parameter_space.labels[0], xlim=(low, high))
        axes.locator_params(nbins=5)
        if curve is rho:
            axes.set_ylim(0, rho.max() / 0.95)
        else:
            axes.axhline(0, color="0.5", linewidth=0.6, zorder=1)
            bottom, top = _weighted_quantile(curve, masses, [0.01, 0.99])
            margin = max(0.3 * (top - bottom), 1e-12)
            axes.set_ylim(
                max(bottom - margin, curve[kept].min() - margin / 6),
                min(top + margin, curve[kept].max() + margin / 6),
            )


class _Plane:
    """Two parameters through ρ's peak. Along a thin ridge the second is sheared, so that it can be seen."""

    def __init__(self, points: Floats, masses: Floats, peak: Floats, pair: tuple[int, int]) -> None:
        self.peak, self.pair = peak, pair
        covariance = np.cov(points.T, aweights=masses, bias=True)
        scales = np.sqrt(np.diag(covariance))
        precision = np.linalg.pinv(covariance / np.outer(scales, scales), hermitian=True)
        i, j = pair
        is_ridge = abs(precision[i, j]) > _RIDGE * np.sqrt(precision[i, i] * precision[j, j])
        self.slope = -precision[i, j] / precision[j, j] * scales[j] / scales[i] if is_ridge else 0.0
        coordinates = points[:, i], points[:, j] - self.slope * points[:, i]
        ends = np.array([_weighted_quantile(each, masses, [2e-4, 1 - 2e-4]) for each in coordinates])
        self.box = ends + 0.04 * np.diff(ends) * [-1, 1]

    def grid(self, pixels: int) -> tuple[Floats, Floats, Floats]:
        lines = np.linspace(self.box[:, 0], self.box[:, 1], pixels).T
        across, up, points = plane_through(self.peak, self.pair, lines)
        points[:, self.pair[1]] += self.slope * across.ravel()
        return across, up, points

    def zoom(self, approximation: Approximation) -> None:
        """A slice can be much narrower than the shadow of the whole."""
        for _ in range(3):
            across, up, points = self.grid(41)
            rho = approximation.at(points, slice(0))[0].reshape(across.shape)
            seen = rho >= 3e-3 * rho.max()
            ends = np.array([[each[seen].min(), each[seen].max()] for each in (across, up)])
            self.box = ends + np.diff(self.box) / 40 * [-1, 1]

    def labels(self, names: Sequence[str]) -> dict[str, str]:
        across, up = (names[index] for index in self.pair)
        shear = f" {'−' if self.slope > 0 else '+'} {abs(self.slope):.8g} {across}" if self.slope else ""
        return {"xlabel": across, "ylabel": up + shear}


def _maps(approximation: Approximation, names: list[str], shape: tuple[int, int], figure: Any) -> None:
    problem = approximation.problem
    labels = problem.parameter_space.labels
    points, volumes, rho, _ = approximation.tabulated(1)
    masses, peak = volumes * rho, approximation.frame.origin
    pairs = list(combinations(range(problem.dimension), 2))
    panels = iter(_panels(figure, shape, len(pairs) * len(names)))
    for pair in pairs:
        plane = _Plane(points, masses, peak, pair)
        if problem.dimension == 3:
            plane.zoom(approximation)
        across, up, places = plane.grid(_PIXELS if problem.dimension == 2 else _PIXELS // 2)
        rho, values, _ = approximation.at(places)
        edge, *contours = _weighted_quantile(rho, rho, [1 - _MAPPED, 0.1, 0.5])
        fixed = [f" at {name} = {peak[k]:.5g}" for k, name in enumerate(labels) if k not in pair]
        for name, field in zip(names, [rho, *values[1:]], strict=True):
            reach = max(float(_weighted_quantile(abs(field), rho, 0.975)), 1e-12)
            colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
            axes = next(panels)
            image = axes.imshow(
                # What the white below covers would still show along the frame.
                np.where((rho > edge / 5) | (field is rho), field, np.nan).reshape(across.shape),
                extent=(plane.box + np.diff(plane.box) / (2 * len(up) - 2) * [-1, 1]).ravel(),
                origin="lower",
                aspect="auto",
                interpolation="bilinear",
                **({"cmap": "Blues", "vmin": 0} if field is rho else colours),
            )
            axes.contour(
                across, up, rho.reshape(up.shape), np.unique(contours), colors="0.25", linewidths=0.6
            )
            depth = np.log(rho.clip(1e-6 * edge) / edge).reshape(up.shape)
            axes.contourf(across, up, depth, [-20, 0], colors="white")
            axes.set(title=name + "".join(fixed), **plane.labels(labels))
            axes.set(xlim=plane.box[0], ylim=plane.box[1])
            axes.locator_params(nbins=4)
            figure.colorbar(image, ax=axes, extend="neither" if field is rho else "both", pad=0.02)
