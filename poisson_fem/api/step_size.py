"""The step-size study, as users get it."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.step_size import study as step_size
from poisson_fem.studies.step_size.plots import summary_plots
from poisson_fem.studies.step_size.report import describe

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StepSizeStudy(Shown, step_size.StepSizeStudy):
    def describe(self) -> Report:
        return describe(self)

    def plot(self, path: str | os.PathLike | None = None) -> "Figure":
        """The chains' histogram, their bias and the rates in one row, saved to `path` or left open in pyplot.

        `to_html` has all of the study's pictures.
        """
        return _Summary(self).plot(path)


@dataclass
class _Summary(Shown):
    study: StepSizeStudy

    def describe(self) -> Report:
        return Report("", plots=summary_plots(self.study))


step_size_study = returning(StepSizeStudy, step_size.step_size_study)
