"""The problem: SGLD on F(x) = mean over rows z of f(x, z), at inverse temperature β."""

import os
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import sampling
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.binding import bind, observables_in
from poisson_fem.problem.bounds.bends import Bends
from poisson_fem.problem.bounds.degrees import is_quadratic
from poisson_fem.problem.bounds.kinks import refuse_kinks
from poisson_fem.problem.data import rows
from poisson_fem.problem.data.files import read_table
from poisson_fem.problem.data.table import Columns, DataTable
from poisson_fem.problem.data.variables import Levels
from poisson_fem.problem.evaluation import NO_DATA, Evaluator
from poisson_fem.problem.findings import Findings
from poisson_fem.problem.formats import stored
from poisson_fem.problem.formats.problem_files import SETTINGS, read_keys, refuse_unknown
from poisson_fem.problem.formats.summary import summary
from poisson_fem.problem.language.model import Model, build_model, words_in
from poisson_fem.problem.language.row_vectors import refuse_entry_for_each_row
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.settings import SAMPLER_DEFAULTS, overridden
from poisson_fem.problem.tuning import Tuned
from poisson_fem.samplers.sampler import Sampler
from sgld_kernels.expression import graph

Spec = str | Callable[..., Any]


class Problem:
    """A loss, its data, and how SGLD draws its batches. It cannot be changed once made.

    The target is ρ ∝ exp(−βF), where F is the mean of the loss f over the n rows. One step of SGLD is
    X' = X − η ∇F_batch(X) + sqrt(2η/β) ξ.

    Parameters:
        parameters: The names of the entries of x, with any lengths and bounds: "theta[8]", "tau > 0",
            "0 < p < 1". The chain moves on log(tau) and logit(p), and F gains their Jacobian. Formulas,
            points and results are on the parameters' own scale.
        loss: f for one row, as a formula or a NumPy-style function of x and the row z. It needs `beta`.
        log_likelihood, log_prior: In place of `loss`, with f = −log_likelihood − log_prior/n. The prior may
            be left out.
        regression: In place of those and `parameters`, a formula such as "y ~ a*b + log(c)" or "y ~ .".
            A `log_prior` in its coefficients replaces all its priors.
        family: The regression's: "gaussian" (the default), "bernoulli", "binomial", "poisson",
            "negative-binomial", "student-t" or "gamma".
        prior_sd: That of each coefficient's centred normal prior. By default it is wide, in any units.
        data: A CSV, .xlsx, Parquet or Stata file's path, a dict of columns, a data frame or a structured
            array. Without it n = 1.
        beta: The inverse temperature. With `log_likelihood` it defaults to n, so that ρ is the posterior.
        smoothing: The width of the Gaussian with which each kink of the loss is convolved, in the kink's own
            argument. A solution's `smoothing` says how far that moved ρ.
        batch_size: The rows in a batch. Without it the gradient is the full one.
        replace: Whether batches are drawn with replacement.
        reshuffle: Whether each epoch shuffles the rows, and takes them in batches.
        drop_last: Whether such an epoch skips its short last batch.
        control_variates: True to centre the rows' gradients at the lowest mode, or another point for that.
            `control_point` is the one in use.
        preconditioner: "diagonal", "dense", or the diagonal or matrix P of the step
            X' = X − η P ∇F_batch(X) + sqrt(2η/β) P^½ ξ. `preconditioner_matrix` is the one in use.
        scheme: "euler", "sghmc", "implicit-euler" or "heun". The last two need the full gradient.
        friction: SGHMC's, which is the alpha of BlackJAX and posteriors for the log density −βF. By default
            it is the root of that density's largest curvature at the mode.
        refresh: SGHMC's updates in one step, from fresh momenta and on one batch, as in BlackJAX. Without it
            a step is one update, and the momenta go on, as in posteriors.
        start: Points from which to search for modes, besides the search's own.

    >>> problem = pf.Problem(["m"], log_likelihood="-(y - m)**2/2", data={"y": [1, 2, 6]}, batch_size=2)
    >>> problem.rows, problem.beta
    (3, 3.0)
    """

    parameter_space: ParameterSpace
    parameters: tuple[str, ...]
    dimension: int
    column_names: tuple[str, ...]
    table: Floats
    rows: int
    root: graph.Node  # f, as a graph in the chain's coordinates
    stated_root: graph.Node  # the same without the bounds' Jacobian
    beta: float
    beta_follows_rows: bool
    smoothing: float | None
    batch_size: int | None
    replace: bool
    reshuffle: bool
    drop_last: bool
    control_variates: bool | Floats
    preconditioner: str | Floats | None
    scheme: str
    friction: float | None
    refresh: int | None
    sampler: Sampler  # what those from batch_size on mean
    sampled_root: graph.Node  # the loss whose rows the batches draw, which control variates change
    start: Floats
    chain_starts: Floats  # the same on the chain's scale
    findings: Findings
    _model: Model
    _kinked_root: graph.Node
    _evaluator: Evaluator
    _sampled: Evaluator
    _signs: dict
    _rows_differ: bool
    _settings: dict[str, Any]
    _tuned: Tuned

    def __init__(
        self,
        parameters: Sequence[str] | None = None,
        loss: Spec | None = None,
        *,
        log_likelihood: Spec | None = None,
        log_prior: Spec | None = None,
        regression: str | None = None,
        family: str | None = None,
        prior_sd: float | None = None,
        data: Any = None,
        beta: float | None = None,
        smoothing: float | None = None,
        batch_size: int | None = None,
        replace: bool = True,
        reshuffle: bool = False,
        drop_last: bool = False,
        control_variates: Any = False,
        preconditioner: Any = None,
        scheme: str = "euler",
        friction: float | None = None,
        refresh: int | None = None,
        start: Any = None,
        **unknown: Any,
    ) -> None:
        settings = {key: value for key, value in locals().items() if key in SETTINGS}
        refuse_unknown(unknown)
        if isinstance(data, str | os.PathLike):
            data = read_table(data)
        elif data is not None and not isinstance(data, DataTable):
            data = Columns(data)
        if data is None:
            _refuse_batches(batch_size)
        specs = {"loss": loss, "log_likelihood": log_likelihood, "log_prior": log_prior}
        given = {key: spec for key, spec in specs.items() if spec is not None}
        data = data and data.expecting(words_in([regression, *given.values()]))
        keys: dict[str, Any] = {"regression": regression, "family": family, "prior_sd": prior_sd}
        if any(value is not None for value in keys.values()):
            from poisson_fem.problem.regression.model import regression_model

            keys |= given | {"parameters": parameters}
            bind(self, *regression_model({key: each for key, each in keys.items() if each is not None}, data))
        else:
            model = build_model(parameters, given, data)
            bind(self, model, rows.as_table(data, model.columns, model.labels) if data else NO_DATA)
            refuse_entry_for_each_row(model, self.rows)
        sampling.configure(self, settings)

    @classmethod
    def from_file(cls, path: str | os.PathLike) -> Self:
        """The problem in the TOML file at `path`. The path of its data is relative to that file.

        >>> pf.Problem.from_file("examples/trial.toml").parameters
        ('a', 'b')
        """
        return cls(**read_keys(path))

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Self:
        """The problem whose keys are in `mapping`, from a source that may not name files.

        >>> pf.Problem.from_mapping({"parameters": ["x"], "loss": "x**2/2", "beta": 4}).beta
        4.0
        """
        if not isinstance(mapping, Mapping):
            raise InputError(f"A problem is a mapping of keys to values, not {shown(mapping)}.", "problem")
        refuse_unknown(mapping)
        if not isinstance(mapping.get("data"), Mapping | DataTable | None):
            raise InputError('data must be inline columns, such as {"y": [1, 2]}, and not a path.', "data")
        return cls(**{key: value for key, value in mapping.items() if value is not None})

    @classmethod
    def from_jax(
        cls,
        logprior_fn: Callable | None,
        loglikelihood_fn: Callable,
        position: Any,
        data: Any = None,
        **keys: Any,
    ) -> Self:
        """The problem of a model in JAX, given as BlackJAX's grad_estimator takes it. It needs the extra jax.

        `logprior_fn(position)` and `loglikelihood_fn(position, row)` each return one number. `position` is a
        pytree that shows the parameters' shapes, and is one start of the search for modes. `data` is a pytree
        of arrays, with the rows along their first axis. `keys` are any others of a problem.

        >>> likelihood = lambda p, y: -(y - p["m"]) ** 2 / 2
        >>> pf.Problem.from_jax(None, likelihood, {"m": 0.0}, data=[1, 2, 6], batch_size=2).parameters
        ('m',)
        """
        _require_jax("from_jax")
        from poisson_fem.problem.language.jax_models.translation import problem_keys

        refuse_unknown(keys)
        return cls(**problem_keys(logprior_fn, loglikelihood_fn, position, data, keys))

    @classmethod
    def _assembled(
        cls, model: Model, table: Floats, settings: Mapping[str, Any], tuned: Mapping[str, Any] = {}
    ) -> Self:
        problem = object.__new__(cls)
        bind(problem, model, table)
        sampling.configure(problem, settings, tuned)
        return problem

    def changed(self, **keys: Any) -> Self:
        """The same loss and data with other `keys`: beta, smoothing, start, or those of the sampler.

        >>> pf.Problem(["x"], "x**2/2", beta=1).changed(scheme="heun").scheme
        'heun'
        """
        refuse_unknown(keys, SETTINGS)
        if self.table.shape == (1, 0) and self.batch_size is None:
            _refuse_batches(keys.get("batch_size"))
        other = self.without_findings()
        if keys.keys() <= SAMPLER_DEFAULTS.keys():
            vars(other).update(findings=Findings(self.findings.of_target))
        sampling.configure(other, overridden(self._settings, keys))
        return other

    def without_findings(self) -> Self:
        """A copy of which nothing has been worked out yet."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), findings=Findings())
        return other

    def with_table(self, table: Any) -> Self:
        """The same model on a new `table`: a file, named columns, or an array of `column_names`, in order.

        >>> pf.Problem(["x"], "z*x**2", data={"z": [1]}, beta=1).with_table({"z": [1, 3]}).rows
        2
        """
        if isinstance(table, str | os.PathLike):
            table = read_table(table).expecting(set(self.column_names))
        table = rows.as_table(table, self.column_names, self.labels)
        return self._assembled(self._model, table, self._settings)

    @property
    def labels(self) -> dict[str, Levels]:
        """The labels of each column of groups, in the order of their indices.

        >>> pf.Problem(["m[2]"], log_likelihood="-(y - m[g])**2", data={"y": [1, 2], "g": ["b", "a"]}).labels
        {'g': ('a', 'b')}
        """
        return dict(self._model.labels)

    @property
    def is_noisy(self) -> bool:
        """Whether the batch gradient is random."""
        return self.sampler.estimator.is_noisy

    @property
    def control_point(self) -> Floats | None:
        """Where the rows' gradients are centred, if they are."""
        if isinstance(self.control_variates, np.ndarray):
            return self.control_variates.copy()
        point = self._tuned.control_variates
        return None if point is None else self.parameter_space.constrain(point).copy()

    @property
    def preconditioner_matrix(self) -> Floats:
        """P, on the chain's scale. It is the identity without a preconditioner."""
        return np.eye(self.dimension) if (matrix := self._tuned.preconditioner) is None else matrix.copy()

    @property
    def has_additive_noise(self) -> bool:
        """Whether the batch noise, if there is any, is the same at every point."""
        return not (self.is_noisy and rows.curvatures_differ(self._evaluator))

    @property
    def has_closed_moments(self) -> bool:
        """Whether the chain's mean and covariance follow equations of their own, as a linear chain's do."""
        is_fresh = self.sampler.estimator.is_independent and self.sampler.dynamics.stages == 1
        return is_quadratic(self) and (is_fresh or self.has_additive_noise)

    @property
    def bends(self) -> Bends:
        """Where βF may bend too sharply for a mesh's samples to show it."""
        return Bends(self._evaluator, self.beta)

    def require_smooth(
        self, is_harmless: Callable[[Floats], bool] | None = None, width: float = 0.01
    ) -> None:
        """Refuse a loss with a kink in the parameters, unless it is a single point that `is_harmless`.

        The refusal offers smoothing of this `width`.
        """
        field = next(iter(self._model.sources))
        refuse_kinks(self._evaluator, self.parameters, dict(self._signs), field, is_harmless, width)

    def require_expansion(self, subject: str) -> None:
        """Refuse the `subject` unless each step is a small move that depends on the position alone."""
        sampling.require_expansion(self.sampler, subject)

    def observable(self, spec: Spec | Observable) -> Observable:
        """φ from a parameter's name, a formula in the parameters, or a NumPy-style function of x."""
        first, *others = self.observables(spec)
        if others:
            raise InputError(
                f"This observable has {len(others) + 1:,} entries, and one is needed here. Give one, such as "
                f"{first.label}, or their sum(...).",
                "observable",
            )
        return first

    def observables(self, spec: Spec | Observable) -> list[Observable]:
        """An observable for each entry of `spec`, which may be a vector.

        >>> pf.Problem(["w[2]"], "w @ w", beta=1).observables("w > 0")
        [Observable('(w > 0)[0]'), Observable('(w > 0)[1]')]
        """
        if isinstance(spec, Observable):
            if spec.parameters != self.parameters:
                raise InputError(f"{spec} has other parameters. Give its formula instead.", "observable")
            return [spec]
        return observables_in(spec, self.parameter_space, self.rows)

    def points(self, raw: Any) -> Floats:
        """The points `raw`, on the parameters' own scale, as the chain's coordinates: a finite array (m, d).

        >>> pf.Problem(["tau > 0"], "tau", beta=1).points([1.0])
        array([[0.]])
        """
        return self.parameter_space.points(raw)

    def _array(self, points: Floats) -> Floats:
        # Iterations may wander to infinity, and want NaN back rather than a refusal.
        is_plain = isinstance(points, np.ndarray) and points.shape[1:] == (self.dimension,)
        return np.asarray(points, dtype=float) if is_plain else self.parameter_space.unbounded.points(points)

    def row_losses(self, points: Floats) -> Floats:
        """f, of shape (m, rows)."""
        return self._evaluator.row_losses(self._array(points))

    def row_gradients(self, points: Floats) -> Floats:
        """∇f, of shape (m, rows, d). Control variates centre it."""
        return self._sampled.row_gradients(self._array(points))

    def gradient_noise(self, points: Floats, axes: Floats) -> Floats:
        """The variances (m, k) of the sampler's gradient along `axes` (d, k)."""
        if not (factor := self.sampler.estimator.variance_factor):
            return np.zeros((len(points), axes.shape[1]))
        return factor * np.array([(self.row_gradients(x[None])[0] @ axes).var(axis=0) for x in points])

    def mean_loss(self, points: Floats) -> Floats:
        """F at `points` (m, d), of shape (m,). `row_losses` gives f, of shape (m, rows).

        With bounds, these and their derivatives are the chain's, as Stan's log_prob is: they take the
        coordinates that `points` gives, and hold the Jacobian.

        >>> pf.Problem(["x"], "x**2/2", beta=1).mean_loss([[3.0]])
        array([4.5])
        """
        return self._evaluator.mean_loss(self._array(points))

    def mean_gradient(self, points: Floats) -> Floats:
        """∇F at `points` (m, d), of shape (m, d). `row_gradients` gives ∇f, of shape (m, rows, d).

        >>> pf.Problem(["x"], "x**2/2", beta=1).mean_gradient([[3.0]])
        array([[3.]])
        """
        return self._evaluator.mean_gradient(self._array(points))

    def mean_hessian(self, points: Floats) -> Floats:
        """∇²F at `points` (m, d), of shape (m, d, d).

        >>> pf.Problem(["x"], "x**2/2", beta=1).mean_hessian([[3.0]])
        array([[[1.]]])
        """
        return self._evaluator.mean_hessian(self._array(points))

    def to_jax(self) -> Any:
        """`logprior_fn(x)`, `loglikelihood_fn(x, row)`, the lowest mode and the table, for BlackJAX.

        Together they give the log density −βF of a flat vector x, on the chain's scale.

        >>> float(pf.Problem(["x"], "x**2/2", beta=4).to_jax().logprior_fn([1.0]))
        -2.0
        """
        _require_jax("to_jax")
        from poisson_fem.problem.to_jax import jax_model

        return jax_model(self)

    def to_document(self) -> dict[str, Any]:
        """The whole problem, data included, in JSON's types. `from_document` restores it exactly."""
        return stored.without_data(self) | {"data": rows.as_lists(self.table, self.column_names, self.labels)}

    @classmethod
    def from_document(cls, document: Any) -> Self:
        """The problem in a `document` from `to_document`, which holds it whole in JSON's types.

        >>> pf.Problem.from_document(pf.Problem(["x"], "x**2/2", beta=1).to_document()).sources
        {'loss': 'x**2/2'}
        """
        return cls._assembled(*stored.parts_of(document))

    def __reduce__(self) -> tuple:
        return type(self).from_document, (stored.without_data(self) | {"data": self.table},)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Problem cannot be changed. Use problem.changed({name}=...) for a new one.")

    @property
    def sources(self) -> dict[str, str]:
        """The formulas as they were given (for a Python function, what it computes), by key."""
        return dict(self._model.sources)

    def __repr__(self) -> str:
        return summary(self)


def subsample(problem: Problem, most_rows: float, seed: int | np.random.Generator = 0) -> Problem:
    """The problem itself or, if its table is longer, the same on so many rows drawn at random."""
    if problem.rows <= most_rows:
        return problem
    chosen = np.random.default_rng(seed).choice(problem.rows, int(most_rows), replace=False)
    parts = problem._model, problem.table[chosen], problem._settings, problem._tuned._asdict()
    return problem._assembled(*parts)


def _refuse_batches(batch_size: Any) -> None:
    if batch_size is not None:
        raise InputError("batch_size needs data to draw from. Give data, or leave it out.", "batch_size")


def _require_jax(call: str) -> None:
    if not find_spec("jax"):
        raise InputError(f"{call} needs JAX. Install it with: pip install jax")


def require_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem must be a Problem, not {shown(problem)}. Make one with pf.Problem.from_file.", "problem"
        )
