"""Where each task's document has numbers with bars. tests/long/test_gates.py holds documents to it."""

from typing import NamedTuple


class Barred(NamedTuple):
    """The numbers under the key `value`, in each part of a document that `place` leads to.

    A step of `place` is a key, or * for any. With @key, the part is known by what it has under that key.
    The keys `bound` and `stderr` hold their bars, laid out like them. Other keys may be further out.

    Attributes:
        relative: The key of a relative tolerance, which adds to the bound.
        samples: How many independent values a standard error is from, or the key of that count.
        axes: For each level of lists, the key of the list that names its entries, or "" to count them.
        moves_with: The key of a step that has a bar, and at which these biases were taken.
        is_bar_recent: The first release did not write this bar, so the new result's stands in.
    """

    place: str
    value: str
    bound: str = ""
    stderr: str = ""
    relative: str = ""
    samples: int | str = 30
    axes: tuple[str, ...] = ()
    moves_with: str = ""
    is_bar_recent: bool = False


def _suffixed(place: str, *values: str, axes: tuple[str, ...] = ()) -> list[Barred]:
    return [Barred(place, value, f"{value}_error", axes=axes) for value in values]


_GAP = Barred("", "spectral_gap", "spectral_gap_error", is_bar_recent=True)
_SMOOTHING = [
    *_suffixed("smoothing", "total_variation", "largest_shift"),
    *_suffixed("smoothing/shifts/*", "mean", "sd"),
]
_BY_PARAMETER = "mean", "sd", "mean_bias", "sd_bias"
_RATES = "total_variation/*", "test_functions/*/*"

LAYOUTS: dict[str, list[Barred]] = {
    "solve": [
        Barred("", "coefficients", "coefficient_errors"),
        _GAP,
        *_suffixed("by_parameter/*", *_BY_PARAMETER),
        *_suffixed("poisson/*", "asymptotic_variance"),
        Barred("density@eta", "mean", "mean_errors"),
        Barred("density@eta/intervals/*", "ends", "errors"),
        *_suffixed("density@eta/by_parameter/*", *_BY_PARAMETER),
        *_SMOOTHING,
    ],
    "poisson": [
        *_suffixed("", "mean_of_u", "mean", "asymptotic_variance"),
        *_suffixed("", "u", "gradient", axes=("points",)),
    ],
    "sample": [Barred("", "mean", stderr="stderr", samples="chains")],
    "study": [
        # A floor is one standard error where chains are the referee.
        *(Barred(place, "errors", stderr="floors", relative="tolerance", axes=("etas",)) for place in _RATES),
        *(Barred(place, "rate", "rate_error", is_bar_recent=True) for place in _RATES),
        Barred("chains/*@eta", "mean", stderr="stderr", samples="chains"),
        Barred("chains/*@eta", "binned_tv", stderr="noise_floor"),
        Barred("chains/*@eta", "binned_tv_exact_law", stderr="noise_floor"),
    ],
    "mesh-study": [
        Barred(sweep, "errors", "floors", axes=("values",)) for sweep in ("by_size", "by_degree", "by_level")
    ],
    "advise": [
        *_suffixed("", "eta"),
        Barred("biases/*", "bias", "error", moves_with="eta"),
        Barred("step@eta/biases/*", "bias", "error"),
        Barred("map", "excess", "excess_errors", axes=("batch_sizes", "etas")),
        *_SMOOTHING,
    ],
    "compare": _suffixed("rows/*@sampler", "eta"),
    "debias": [
        Barred("", "mean", "bias_error", "stderr"),
        Barred("", "raw_mean", stderr="stderr"),
        *_suffixed("", "bias"),
    ],
    "transient": [
        Barred("", "mean", "error", axes=("steps",)),
        Barred("", "terms", "term_errors", axes=("", "steps")),
        *_suffixed("", "limit"),
        _GAP,
    ],
    "generalize": [
        Barred("", "mean", stderr="stderr", samples="datasets", axes=("sizes",)),
        Barred("", "mean_by_order", stderr="stderr_by_order", samples="datasets", axes=("", "sizes")),
        Barred("", "suboptimality", stderr="suboptimality_stderr", samples="datasets", axes=("sizes",)),
        Barred("", "chain_mean", stderr="chain_stderr", samples=10, axes=("sizes",)),
    ],
    "check": [_GAP],
}

# Parts that one side may lack. A solve takes these from its baseline unless it is asked for others.
ASKED_FOR = {
    "solve": (
        "coefficients/*",
        "coefficients/*/*",
        "poisson",
        "poisson/*",
        "density*",
        "density*/mean/*",
        "by_parameter",
        "density*/by_parameter",
    )
}
