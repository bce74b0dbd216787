"""Each number of the public API that has a bar, against the gallery's own answer for it."""

import time
from functools import cache, cached_property, partial

import numpy as np

import poisson_fem as pf
from tests.gallery import draws
from tests.gallery.ledger import Ledger
from tests.gallery.steps import TOLERANCE, advised_step, is_gentle, outline, trial_steps
from tests.gallery.truth.answers import Truth, answer
from tests.gallery.truth.laws import Law
from tests.gallery.truth.relaxation import relaxation

GAP_TOL = {1: 1e-7, 2: 5e-5, 3: 5e-3}  # as the manual states them
# Chance exceeds this many standard errors once in a million, and a gallery holds a thousand or so.
STANDARD_ERRORS = 5
LEVELS = [0.025, 0.5, 0.975]
# The share of losses that each call runs on, in one, two and three dimensions.
CALLS = {
    "coefficients": (1, 1, 1),
    "density": (1, 1, 1),
    "spectral_gap": (0.5, 0.3, 0.3),
    "solve_poisson": (0.3, 0.3, 0.3),
    "quantile": (0.25, 0.2, 0.2),
    "exact_law": (0.25, 0.15, 0),
    "step_bias": (0.08, 0.1, 0.1),
    "advise": (0.08, 0.1, 0.1),
    "transient": (0.1, 0.1, 0.1),
    "sample": (0.06, 0.1, 0.2),
}


def trial(seed, index, calls=None):
    """The ledger of one loss, for the calls whose turn it is or for those named."""
    ledger, began = Ledger(index), time.process_time()
    try:
        case = draws.case(seed, index)
        ledger.name = case.name
        if calls is None:
            turns = np.random.default_rng([seed, index, 1]).random(len(CALLS))
            calls = [
                name
                for name, turn in zip(CALLS, turns, strict=True)
                if turn < CALLS[name][case.dimension - 1]
            ]
        Judge(case, ledger, [seed, index]).run(calls)
        if not all(bar.holds for bar in ledger.bars):
            # Two rough lattices can agree by chance, or both miss a tail.
            review = Ledger(index)
            Judge(case, review, [seed, index], is_thorough=True).run(calls)
            ledger.sharpen(review.bars)
    except Exception as error:
        ledger.crashed("the gallery", "its own answer", error)
    ledger.seconds["the gallery"] = time.process_time() - began - ledger.seconds.total()
    return ledger


class Judge:
    """A method for each of `CALLS`. Each has its own random numbers, so that it repeats when run alone."""

    def __init__(self, case, ledger, seed, is_thorough=False):
        self.case, self.seed, self.formulas = case, seed, case.formulas
        self.ask, self.judge = ledger.ask, ledger.judge
        self.law = cache(partial(Law, case, is_thorough=is_thorough))

    def run(self, calls):
        self.problem = self.ask("Problem", "as given", lambda: pf.Problem(**self.case.arguments))
        for name in calls if self.problem else ():
            getattr(self, name)(np.random.default_rng([*self.seed, 3, list(CALLS).index(name)]))

    @cached_property
    def solution(self):
        return self.ask("solve", f"order {self.case.order}", lambda: pf.solve(self.problem, self.case.order))

    @cached_property
    def answer(self):
        return answer(self.case)

    @cached_property
    def relaxation(self):
        return relaxation(self.case)

    @cached_property
    def etas(self):
        """None where the chain's law is not known: for a coupled loss that is not linear."""
        if not (self.case.lines or self.case.is_linear):
            return []
        return trial_steps(np.random.default_rng([*self.seed, 2]), self.case, 3).tolist()

    def coefficients(self, rng):
        solution, known = self.solution, self.answer
        if solution is None:
            return
        for k in range(1, self.case.order + 1) if known.mu is not None else ():
            values = self.ask(
                "error_estimate", f"μ_{k}", lambda k=k: solution.mu(k)(known.points, outside=np.nan)
            )
            if values is not None:
                # Points that it declines have no bar. Mass that it has missed shows in the coefficients.
                errors, size = np.nan_to_num(known.weights * np.abs(values - known.mu[k])), solution.sizes[k]
                noise = 4 * errors.std() * np.sqrt(len(errors)) * bool(self.case.terms)
                truth = Truth(errors.sum(), known.mu_accuracy[k] + noise)
                self.judge(
                    "error_estimate", f"error of μ_{k}", 0, solution.error_estimate[k] * size, truth, size
                )
        for place, name, formula in self._observables():
            calls = solution.coefficients, solution.coefficient_errors
            for k, found in enumerate(
                zip(*self._both("coefficient_errors", name, calls, formula) or (), strict=True)
            ):
                truth = known.coefficients.at((place, k))
                self.judge("coefficient_errors", f"{name}, k = {k}", *found, truth, known.sizes[place, k])

    def spectral_gap(self, rng):
        if self.solution is None:
            return
        truth = self.relaxation[0]

        def has_no_slowest_mode(_):
            """There is no gap, or it is the edge of a continuum and moves with the domain."""
            return any(gap.doubt >= 1e-6 * gap.value for gap, _ in map(relaxation, self.case.lines))

        gap = self.ask("spectral_gap", "of L", lambda: self.solution.spectral_gap, has_no_slowest_mode)
        if gap is not None:
            self.judge("spectral_gap", "of L", gap, GAP_TOL[self.case.dimension] * gap, truth, gap)

    def solve_poisson(self, rng):
        # Only where σ² exists, which under a heavy tail asks more of φ than that its mean does.
        variances = self.relaxation[1]
        fair = np.flatnonzero(variances.doubt < 1e-4 * variances.value)
        if not len(fair):
            return
        place, name, formula = self._observables()[rng.choice(fair)]

        def call():
            found = pf.solve_poisson(self.problem, formula)
            return found.asymptotic_variance, found.asymptotic_variance_error

        def is_decided_by_rounding(_):
            """A share ε of φ in the slowest mode would change u by over 1e-4, against φ's own time."""
            time = variances.value[place] / self.answer.sizes[place, 0] ** 2
            return self.relaxation[0].value * time < 1e-12

        if found := self.ask("solve_poisson", name, call, is_decided_by_rounding):
            self.judge("solve_poisson", f"σ² of {name}", *found, variances.at(place), found[0])

    def density(self, rng):
        for eta in self.etas:
            if density := self._density(eta):
                self._distribution("expect_error", "truncation_error", density, eta)

    def exact_law(self, rng):
        if self.etas and self.case.dimension < 3:
            eta = self.etas[rng.integers(3)]
            if law := self._ask_at("exact_law", eta, lambda: pf.exact_law(self.problem, eta)):
                self._distribution("exact_law", "exact_law", law, eta)

    def quantile(self, rng):
        if not self.case.is_product:
            return
        eta, index = self.etas[rng.integers(3)], rng.integers(self.case.dimension)
        name = self.case.parameters[index]
        for source, step in ((self.solution, 0.0), (self._density(eta), eta)):
            if source is None:
                continue
            # In three dimensions there is only the series to take them from.
            call, is_series = partial(source.quantile, name, LEVELS), self.case.dimension == 3
            if (found := self._ask_at("quantile", step, call, is_series)) is not None:
                truth = self.law(step).quantiles(index, LEVELS)
                for place, level in enumerate(LEVELS):
                    what = f"{level} of {name} from the {found.source} {self._at(step)}"
                    self.judge("quantile", what, found[place], found.error[place], truth.at(place))

    def step_bias(self, rng):
        if not self.case.is_product:
            return
        eta = self.etas[rng.integers(3)]
        if found := self._ask_at("step_bias", eta, lambda: pf.step_bias(self.problem, eta)):
            self._biases("step_bias", found.biases, eta)

    def advise(self, rng):
        advice = self.case.is_product and self.ask("advise", "by default", lambda: pf.advise(self.problem))
        if not advice:
            return
        eta, what = advice.eta, f"η, limited by {advice.limited_by}"
        self._biases("advise's biases", advice.biases, eta)
        reach = min(max(advice.eta_error, 1e-5 * eta), eta / 2)
        if advice.limited_by.startswith("sd of"):
            # The secant through both ends of the bar crosses between them exactly if the bias does.
            steps = eta - reach, eta + reach
        elif self._excess(eta).value <= 0:
            self.judge("advise", what, eta, advice.eta_error, Truth(eta + advice.eta_error, 1e-15 * eta))
            return
        else:
            steps = eta / 2, eta
        if (earlier := self._excess(eta / 3)).value > earlier.doubt:
            steps = 0.0, eta / 3
        below, above = map(self._excess, steps)
        slope = (min(above.value, 1.0) - below.value) / (steps[1] - steps[0])
        truth = Truth(steps[0] - below.value / slope, (below.doubt + above.doubt) / abs(slope))
        self.judge("advise", what, eta, advice.eta_error, truth)

    def transient(self, rng):
        if not self.case.lines:
            return
        eta, (place, name, formula) = (
            self.etas[rng.integers(3)],
            self._observables()[rng.integers(len(self.formulas))],
        )
        outlines = [outline(line) for line in self.case.lines]
        levels = 1 / (1 + np.exp(rng.uniform(-7, 7, len(outlines))))
        start = np.array(
            [
                np.interp(p, np.cumsum(each.weights), each.points)
                for p, each in zip(levels, outlines, strict=True)
            ]
        )
        relaxing = 1 / (eta * self.case.lines[0].rate * outlines[0].curvature)
        steps = sorted({1, *np.clip(relaxing * np.array([0.3, 1, 4]), 2, 2000).astype(int).tolist()})
        point, order = self.case.to_user(start).tolist(), min(self.case.order, 3)
        call = partial(pf.transient, self.problem, formula, point, eta, steps, order)
        if found := self._ask_at("transient", eta, call, is_series=True):
            truth = self.law(eta).after(place, start, steps)
            for k, count in enumerate(steps):
                what = f"{name} after {count} steps from {point} {self._at(eta)}"
                self.judge("transient", what, found.mean[k], found.error[k], truth.at(k))

    def sample(self, rng):
        """And `debias`, on the same run."""
        if not self.etas:
            return
        eta, options = (
            self.etas[rng.integers(3)],
            {"chains": 256, "steps": 4000, "seed": int(rng.integers(2**31))},
        )

        def may_refuse(refusal):
            """The step may be unstable, or it says that a mean is infinite and one is."""
            law = self.law(eta)
            return not law.is_surely_stable or (
                "is infinite" in str(refusal) and np.isinf(law.means.value).any()
            )

        call = partial(pf.sample, self.problem, eta, observe=self.formulas, **options)
        run = self.ask("sample", self._at(eta), call, may_refuse)
        for place, name, formula in self._observables() if run else ():
            what = f"{name} {self._at(eta)}, seed {options['seed']}, {'mixed' if run.mixed else 'not mixed'}"
            bar = STANDARD_ERRORS * run.stderr[formula]
            self.judge("sample", what, run.mean[formula], bar, self.law(eta).means.at(place))
            if run.mixed and self.solution:
                call = partial(pf.debias, self.solution, run, formula)
                if found := self._ask_at("debias", eta, call, is_series=True, name=name):
                    bar = found.total_error + (STANDARD_ERRORS - 2) * found.stderr
                    self.judge("debias", what, found.mean, bar, self.answer.coefficients.at((place, 0)))

    def _observables(self):
        return [(place, each.name, self.formulas[place]) for place, each in enumerate(self.case.observables)]

    def _at(self, eta):
        return f"at η = {eta!r} ({eta / advised_step(self.case):.2g} × advised)" if eta else "under ρ"

    def _both(self, kind, what, calls, formula, *may_refuse):
        return self.ask(kind, what, lambda: [call(formula) for call in calls], *may_refuse)

    def _ask_at(self, kind, eta, call, is_series=False, name=""):
        """A step may be refused if it may be unstable, or is long and the call has only the series."""

        def may_refuse(_):
            return eta > 0 and (
                (is_series and not is_gentle(self.case, eta)) or not self.law(eta).is_surely_stable
            )

        return self.ask(kind, f"{name} {self._at(eta)}".strip(), call, may_refuse)

    def _density(self, eta):
        return self.solution and self._ask_at("expect_error", eta, lambda: self.solution.density(eta))

    def _distribution(self, of_means, of_density, found, eta):
        law, at = self.law(eta), self._at(eta)
        for place, name, formula in self._observables():
            truth, calls = law.means.at(place), (found.expect, found.expect_error)
            # A mean may be refused if it does not exist, or if the far tails keep the lattices from it too.
            is_known = np.isfinite(truth.value) and truth.doubt < 1e-6 * self.answer.sizes[place, 0]
            if mean := self._both(
                of_means, f"{name} {at}", calls, formula, lambda _, known=is_known: not known
            ):
                self.judge(of_means, f"{name} {at}", *mean, truth, self.answer.sizes[place, 0])
        if self.case.is_product and min(law.indices) > 0:
            truth = law.distance(lambda points: self._values(of_density, found, points))
            if (bar := self.ask(of_density, at, lambda: found.truncation_error)) is not None:
                self.judge(of_density, f"total variation {at}", 0, bar, truth, 1)

    def _values(self, kind, density, points):
        values = self.ask(kind, "the density's values", lambda: density(points))
        return np.nan if values is None else values

    def _biases(self, kind, rows, eta):
        for index, name in enumerate(self.case.parameters):
            laws = self.law(eta), self.law(0.0)
            chain, gibbs = (
                Truth.joined([*law.mean_and_sd(index), law.quantiles(index, LEVELS[::2])]) for law in laws
            )
            for place, label in enumerate(f"{each} of {name}" for each in ("mean", "sd", "2.5%", "97.5%")):
                if row := rows.get(label):
                    what = f"{label} from the {row.source} {self._at(eta)}"
                    self.judge(kind, what, row.bias, row.error, chain.less(gibbs).at(place))

    def _excess(self, eta):
        """The worst relative bias of a standard deviation, less the tolerance."""
        chain, gibbs = (
            Truth.joined(self.law(step).mean_and_sd(index)[1] for index in range(self.case.dimension))
            for step in (eta, 0.0)
        )
        bias = chain.less(gibbs)
        return Truth((np.abs(bias.value) / gibbs.value).max() - TOLERANCE, (bias.doubt / gibbs.value).max())
