"""A task: its options, and how it turns a problem into a document and a report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Union

import poisson_fem as pf
from poisson_fem.errors import InputError, LimitError, Remedy, blaming
from poisson_fem.options import REQUIRED, GateOptions, Option, options_in
from poisson_fem.rendering.description import Report
from poisson_fem.rendering.text import first_moments
from poisson_fem.result import Result, strict_json, task_document
from poisson_fem.studies.gates import report as gates_report
from poisson_fem.studies.gates.baseline import compared, read_baseline
from poisson_fem.studies.options import Options

if TYPE_CHECKING:
    from concurrent.futures import Executor


@dataclass(frozen=True)
class Context:
    """Where the work runs and where its finished parts are kept. The front decides that, never a request.

    `preamble` is Python that makes the `problem`, if the front knows how.
    """

    executor: "Executor | None" = None
    checkpoint: Path | None = None
    preamble: str = ""

    @property
    def where(self) -> dict[str, Any]:
        return {"executor": self.executor, "checkpoint": self.checkpoint}


@dataclass(frozen=True)
class Outcome:
    """`eta` is the step at which to export `solution`."""

    document: dict[str, Any]
    report: Callable[[], Report]
    solution: Union["pf.Solution", "pf.PolynomialSolution", "pf.PoissonSolution", None] = None
    eta: float | None = None

    @property
    def passed(self) -> bool:
        """Whether it went through every gate that was asked for. If not, the command exits with 1."""
        return self.document.get("passed", True)

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(result.to_document(), result.describe)


@dataclass(frozen=True)
class Task:
    """`distributes` says that it uses the context, and `gives_solution` that its outcome has one.

    One that `needs_mesh` takes no more parameters than a mesh does. `instead` is its own remedy for more.
    `inputs` quickly reads the task's own files and checks its own options, and refuses as `work` would.
    """

    name: str
    help: str
    table: type
    work: Callable[["pf.Problem", Any, Context], Outcome]
    distributes: bool = False
    gives_solution: bool = False
    needs_mesh: bool = False
    instead: Remedy | None = field(default=None, hash=False)
    inputs: Callable[["pf.Problem", Any], object] | None = None

    @classmethod
    def of(cls, name: str, table: type, **traits: Any) -> Callable[[Callable[..., Outcome]], Self]:
        """Declares a function as the task's `work`. Its docstring is the `help`."""
        return lambda work: cls(name, work.__doc__ or "", table, work, **traits)

    @property
    def options(self) -> dict[str, Option]:
        return options_in(self.table) | {"baseline": GateOptions.baseline}

    @property
    def files(self) -> list[str]:
        """The options that read a file."""
        return [name for name, option in self.options.items() if option.kind is Path]

    def checked(self, given: Mapping[str, Any]) -> Options:
        """Its options, checked as the library's arguments are. A request's JSON needs its schema instead."""
        from poisson_fem.problem.arguments import checked

        values = {name: option.unset for name, option in self.options.items()}
        values |= {name: checked(self.options[name], value) for name, value in given.items() if value != []}
        for name, value in values.items():
            if value is REQUIRED:
                raise InputError(f"The option {name} is required. Give it a value.", name)
        return Options(**values)

    def require_size(self, problem: "pf.Problem") -> None:
        if self.needs_mesh:
            from poisson_fem.solvers.choice import tabulating_solver

            try:
                tabulating_solver(problem)
            except LimitError as refusal:
                refusal.remedies = [self.instead] if self.instead else refusal.remedies
                raise

    def with_baseline_read(self, options: Options) -> Options:
        if options.baseline is None:
            return options
        return options.changed(baseline=read_baseline(options.baseline, self.name))

    def run(self, problem: "pf.Problem", options: Options, context: Context | None = None) -> Outcome:
        """The outcome, with its document in strict JSON's types, and what the gates found."""
        self.require_size(problem)
        options = self.with_baseline_read(options)
        outcome = self.work(problem, options, context or Context())
        document, verdicts = task_document(self.name, problem, outcome.document), []
        if getattr(options, "require_order", False):
            document["require_order"] = True
            verdicts.append(not document["missed_orders"])
        if options.baseline is not None:
            document["baseline"] = strict_json(compared(self.name, options.baseline, document))
            verdicts.append(document["baseline"]["passed"])
        document |= {"passed": all(verdicts)} if verdicts else {}
        return replace(
            outcome, document=document, report=lambda: outcome.report() + gates_report.describe(document)
        )


def observed(problem: "pf.Problem", formulas: list[str]) -> list[str]:
    """The formulas without repeats, checked before any work; if none, each parameter and its square."""
    formulas = formulas or first_moments(problem)
    with blaming("observe"):
        return list(
            dict.fromkeys(each.label for formula in formulas for each in problem.observables(formula))
        )
