"""`pf.mesh_study`."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.mesh import report
from poisson_fem.studies.mesh import study as mesh


class MeshStudy(Shown, mesh.MeshStudy):
    """Observed orders: `rates`, `predicted` and `verdicts` by norm and k, and the errors behind them."""

    def describe(self) -> Report:
        return report.describe(self)


mesh_study = returning(MeshStudy, mesh.mesh_study)
