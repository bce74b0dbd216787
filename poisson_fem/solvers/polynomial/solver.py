"""The polynomials as a `Solver`."""

from functools import cached_property
from typing import Any

from poisson_fem.analysis import refuse_deep_funnel, refuse_hinges
from poisson_fem.errors import SAMPLE, AccuracyError, InputError, LimitError, Remedy, setting
from poisson_fem.options import EFFORT, SEED, TOL
from poisson_fem.problem.arguments import checked, whole
from poisson_fem.problem.bounds.degrees import is_quadratic
from poisson_fem.solvers.polynomial.chains.draws import ONE_WELL
from poisson_fem.solvers.polynomial.cloud import Bar
from poisson_fem.solvers.polynomial.gibbs import Gibbs, heavy_wells
from poisson_fem.solvers.polynomial.poisson import PolynomialPoissonSolution
from poisson_fem.solvers.polynomial.solution import PolynomialSettings, PolynomialSolution
from poisson_fem.solvers.polynomial.spectrum import Spectrum, gaussian_gap, require_one_well
from poisson_fem.solvers.polynomial.terms import require_light_tails
from poisson_fem.solvers.protocol import Solver
from sgld_kernels.blas import one_blas_thread

_TOL, _LEAST_TOL = 0.01, 1e-4
_RATE_TOL = 0.015  # of the draws that serve a rate alone


class PolynomialSolver(Solver):
    method, most_parameters, most_order = "polynomial", 500, 2

    @one_blas_thread
    def solve(
        self,
        order: int,
        *,
        tol: float | None = None,
        seed: int = SEED.default,
        effort: float = EFFORT.default,
    ) -> PolynomialSolution:
        """At order 0 there is no series, and so the loss may have kinks and several wells."""
        problem, order, tol = self.problem, self.checked_order(order), self.checked_tol(tol)
        if order:
            problem.require_expansion("A series in η")
            refuse_hinges(problem)
            problem.require_smooth()
            if (count := len(heavy_wells(problem))) > 1:
                raise AccuracyError(
                    f"The loss has {count} wells, and polynomials cannot give the μ_k of more than one.",
                    None,
                    [ONE_WELL, Remedy("let chains give the bias, with {}", task="advise"), SAMPLE],
                )
        refuse_deep_funnel(problem, effort)
        # ρ's draws and the chain's share the error equally.
        gibbs = Gibbs.drawn(problem, 0.62 * tol, seed, effort)
        if order:
            require_light_tails(gibbs)
        return PolynomialSolution(gibbs, PolynomialSettings(order, tol, seed, effort))

    def poisson(self, observable: Any, **options: Any) -> PolynomialPoissonSolution:
        phi = self.problem.observable(observable)
        require_one_well(self.problem, with_light=False)
        return self.solve(0, **options).poisson(phi)

    def relaxation_rate(self) -> float:
        return self._slowest(with_light=False).value

    def spectral_gap(self) -> float:
        return self._slowest(with_light=True).value

    def spectral_gap_error(self) -> float:
        return self._slowest(with_light=True).error

    @one_blas_thread
    def _slowest(self, *, with_light: bool) -> Bar:
        if is_quadratic(self.problem):
            return gaussian_gap(self.problem)
        require_one_well(self.problem, with_light=with_light)  # before anything is drawn
        return self._spectrum.gap if with_light else self._spectrum.relaxation_rate

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(Gibbs.drawn(self.problem, _RATE_TOL, SEED.default, EFFORT.default))

    def checked_order(self, order: Any) -> int:
        if (order := whole(order, "order", 0)) > self.most_order:
            raise LimitError(
                f"The polynomials give the terms up to order {self.most_order}, not {order}. Their moments "
                "at a given step hold all orders.",
                "order",
                [setting("use {}", order=self.most_order)],
            )
        return order

    def checked_tol(self, tol: Any) -> float:
        if (tol := checked(TOL, tol) or _TOL) < _LEAST_TOL:
            raise InputError(
                f"The polynomials rest on draws, which cannot reach tol = {tol:g}.",
                "tol",
                [setting("use {} or more", tol=_LEAST_TOL)],
            )
        return tol
