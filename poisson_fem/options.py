"""Each option's type, range, default and help, for the library, the command line and the service alike.

`problem.arguments.checked` holds a call's argument to its option, and so a command's flag.
`service.schemas.model_of` makes a request's schema from a table. This module imports neither NumPy nor
pydantic, so that `--help` needs neither.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

REQUIRED: Any = ...
MEMORY_LIMIT = 4.0  # GB
SD_TOLERANCE = 0.05


@dataclass
class Option:
    """`kind` is a type, or a tuple of choices. A `str` is a formula, and a `Path` a file to read.

    A whole number is at least `least`. A float is above zero, unless `least` is None. With `longest`, the
    option is a list of up to so many. `inline` is the type of a file's content, where a request may hold it.
    A list that `is_keyed` has entries name=formula, or in a request is a mapping of the same.
    """

    kind: Any
    help: str
    default: Any = None
    least: int | None = 0
    most: Any = None
    longest: int = 0
    inline: Any = None
    is_keyed: bool = False
    name: str = field(init=False, default="")

    def __set_name__(self, table: type, name: str) -> None:
        self.name = name

    @property
    def unset(self) -> Any:
        """Its value if it is not given, which may be REQUIRED."""
        return list(self.default or ()) if self.longest and self.default is not REQUIRED else self.default


def options_in(table: type) -> dict[str, Option]:
    return {name: each for name, each in vars(table).items() if name[0] != "_"}


ETA = Option(float, "The step size.", REQUIRED)
ORDER = Option(int, "The last term of the series.", 2, most=8)
TOL = Option(
    float, "Relative L¹(ρ) error allowed in each μ_k. By default 1e-6, 1e-4, 1e-2 in 1, 2, 3-D.", most=0.1
)
OBSERVE = Option(str, "A formula to average. By default each parameter and its square.", longest=256)
SEED = Option(int, "The same seed gives the same result.", 0, most=2**128)
EFFORT = Option(float, "Multiplies the work that chains may do.", 1.0, most=1e4)
MESH = Option(Path, "A Gmsh, VTK, VTU, XDMF, Abaqus, Medit or MED mesh to start from.")
CUT = Option(float, "Reach at least as far as βF is this much above its minimum.", most=600.0)
UNITS = Option(("eta", "blackjax", "sgmcmcjax", "welling-teh", "posteriors"), "The units of step.", "eta")
TEMPERATURE = Option(float, "The temperature given to BlackJAX or posteriors.")
# A jitted step of BlackJAX's SGLD on one core, on logistic regressions with 2 to 200 parameters: 80 to 200.
OVERHEAD = Option(float, "What a step costs beyond its rows, counted in rows' gradients.", 150.0, most=1e9)
BOUNDARY = Option(
    str,
    "u on a named part of the mesh, as NAME=FORMULA. The mesh is then the domain, and the rest of its "
    "boundary reflects. `reflect` alone gives no part a value.",
    longest=64,
    is_keyed=True,
)


class GateOptions:
    """They judge a result, and no computation is given them. Every task has the first."""

    baseline = Option(
        Path, "An earlier JSON result. Fail if any number has left its error bars.", inline=dict[str, Any]
    )
    require_order = Option(bool, "Fail if an order is missed or unresolved.", False)


class SolveOptions:
    order = replace(ORDER, help=f"Solve for μ_1 to μ_order. By default {ORDER.default}.", default=None)
    method = Option(("auto", "mesh", "polynomial"), "By default a mesh, for up to three parameters.", "auto")
    tol = replace(TOL, help=f"{TOL.help} With polynomials, that of each standard deviation: 0.01.")
    observe = OBSERVE
    eta = Option(float, "A step at which to give moments and intervals.")
    mesh = MESH
    degree = Option(int, "The elements' polynomial degree.", least=1, most=30)
    adapt = Option(bool, "Refine until tol is met, or solve once with no error bars.", True)
    refinement = Option(("local", "uniform"), "Which cells are refined.", "local")
    cut = CUT
    memory_limit = Option(float, f"For the solver, in GB. By default {MEMORY_LIMIT:g}.")
    seed = SEED
    effort = EFFORT
    poisson = Option(bool, "Add each observable's asymptotic variance.", False)
    precision = Option(float, "Add the chain length that gives each mean this standard error.")


class PoissonOptions:
    right_side = Option(
        str, "φ in L u = φ. It is centred unless a part of the boundary has a value.", REQUIRED
    )
    mesh = MESH
    boundary = BOUNDARY
    points = Option(
        float,
        "Where to give u and its gradient: the coordinates of one point after another.",
        least=None,
        longest=30_000,
        inline=list[float],
    )
    exact = Option(str, "A formula for u, to measure the errors from.")
    tol = replace(TOL, help="Relative error allowed in u. By default 1e-6, 1e-4, 1e-2 in 1, 2, 3-D.")
    degree = SolveOptions.degree
    adapt = SolveOptions.adapt
    cut = CUT
    memory_limit = SolveOptions.memory_limit


class SampleOptions:
    eta = ETA
    chains = Option(int, "How many independent chains to run.", 4096, least=1, most=10**7)
    steps = Option(int, "The steps kept of each chain.", 10_000, least=1, most=10**13)
    burn_in = Option(int, "Steps to discard. By default, until the start is forgotten.", most=steps.most)
    seed = SEED
    observe = replace(OBSERVE, longest=2000)
    bins = Option(int, "The bins of each parameter's histogram.", 64, least=1, most=512)


class StudyOptions:
    order = replace(ORDER, help="Test π^0 to π^order.")
    etas = Option(float, "Step sizes. By default, in the asymptotic range.", longest=50)
    observe = replace(OBSERVE, longest=50)
    tol = replace(TOL, help="The solver's tolerance. By default, as tight as the step sizes need.")
    chains = Option(bool, "Run plain chains as an independent check.", True)
    effort = Option(float, "Scales the length of the chains.", 1.0, most=1e6)
    seed = SEED
    require_order = GateOptions.require_order


class MeshStudyOptions:
    order = replace(ORDER, help="Study μ_1 to μ_order.", least=1)
    # Errors are estimated by a solve of two degrees more.
    degree = Option(
        int, "The elements' degree as the cells shrink.", 3, least=1, most=SolveOptions.degree.most - 2
    )
    mesh = replace(MESH, help="A mesh to cut finer, or three or more of your own sizes.", longest=16)
    right_side = Option(str, "Study u with L u = this, in place of the μ_k.")
    boundary = BOUNDARY
    exact = Option(
        str, "The formula of u, or of μ_1, then μ_2, and so on; or of μ_k, as k=formula.", longest=ORDER.most
    )
    require_order = GateOptions.require_order
    meshes = Option(int, "How many meshes. By default, until the orders are plain.", least=3, most=16)
    tol = TOL
    cut = CUT
    memory_limit = Option(float, f"For each solve, in GB. By default {MEMORY_LIMIT:g}.")


class AdviseOptions:
    sd_tolerance = Option(
        float,
        f"Relative bias allowed in standard deviations. {SD_TOLERANCE} unless there is a bias tolerance.",
        most=1,
    )
    bias_tolerance = Option(float, "Bias allowed in the mean of each observable, or else parameter.")
    observe = replace(OBSERVE, help="A formula whose bias matters.")
    step = Option(float, "A step of your own, for a table of its bias.")
    sd_precision = Option(float, "Relative error allowed in that table's biases of sds.", most=1)
    units = UNITS
    temperature = TEMPERATURE
    map = Option(bool, "Also map the bias and cost over batch size and step.", False)
    batch_sizes = Option(int, "The map's batch sizes.", least=1, longest=32)
    etas = Option(float, "The map's steps, as η.", longest=200)
    overhead = OVERHEAD
    effort = EFFORT
    seed = SEED


class CompareOptions:
    sd_tolerance = AdviseOptions.sd_tolerance
    bias_tolerance = AdviseOptions.bias_tolerance
    observe = AdviseOptions.observe
    batch_sizes = Option(int, "The batch sizes to choose from. By default, any.", least=1, longest=32)
    units = replace(UNITS, help="The library in whose units steps are shown.", default="blackjax")
    overhead = OVERHEAD
    effort = EFFORT
    seed = SEED


class DebiasOptions:
    draws = Option(
        Path,
        "A table of draws in order, with a column for each parameter and perhaps `chain`.",
        REQUIRED,
        inline=dict[str, list[float]],
    )
    step = Option(float, "The step size with which they were drawn.", REQUIRED)
    units = UNITS
    temperature = TEMPERATURE
    observe = OBSERVE
    order = replace(
        ORDER, help="How many terms of the bias to subtract. Past three parameters, all.", least=1
    )
    tol = TOL
    cost = Option(bool, "Also show what each error costs, with and without debiasing.", False)
    effort = SolveOptions.effort
    seed = SEED


class TransientOptions:
    start = Option(float, "Where the chain starts.", REQUIRED, least=None, longest=3)
    eta = ETA
    steps = Option(
        int, "The step counts at which to predict.", (1, 10, 100, 1000), most=10**18, longest=10**4
    )
    observe = Option(str, "The formula to average. By default the first parameter.")
    order = ORDER
    tol = replace(TOL, help="Relative error allowed in each term at the start.")


class GeneralizeOptions:
    sizes = Option(
        int,
        "Rows in a data set, drawn from the problem's table.",
        (10, 20, 40),
        least=1,
        most=10**6,
        longest=30,
    )
    eta = Option(float, "The step size. By default 0.05 over the loss's curvature.")
    order = replace(ORDER, help="The order N of π^N.", default=1)
    datasets = Option(
        int,
        "Data sets of each size. By default 100, 60, 30 in 1, 2, 3-D; more if they repeat.",
        least=10,
        most=100_000,
    )
    epsilon = Option(float, "The gap to plan for. By default a tenth of the smallest measured.")
    chains = Option(bool, "Run chains on some of the data sets.", True)
    tol = TOL
    seed = SEED


class CheckOptions:
    """It has none."""
