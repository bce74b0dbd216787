"""The largest problem that is accepted. Anything past these is refused before work is spent on it."""

from poisson_fem.errors import LimitError

FORMULA_LENGTH = 100_000  # characters
NESTING = 64  # brackets, calls and powers inside one another
DEPTH = 200  # operations applied one to the result of another; a sum or product of any length is one
OPERATIONS = 200_000
EXPONENT = 1000
AXES = 32  # of an array, which is NumPy's limit for broadcasting
PARAMETERS = 5000
STARTS = 10_000
BATCH_SIZE = 10**8
REFRESH = 10_000  # SGHMC's updates from one draw of the momenta
ROWS = 20_000_000
COLUMNS = 20_000
TABLE_VALUES = 200_000_000  # rows times used columns
DATA_FILE_BYTES = 4 * 2**30
GZIP_BYTES = 2**30  # unpacked
WORKBOOK_BYTES = 2**28  # unpacked
PROBLEM_FILE_BYTES = 16 * 2**20


def enforce(count: float, limit: int, what: str, remedy: str, field: str | None = None) -> None:
    """Refuse `count` of `what` if that is more than `limit`."""
    if count > limit:
        raise LimitError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {remedy}", field)


def enforce_depth(depth: int) -> None:
    enforce(depth, DEPTH, "operations inside one another", "Write the expression flatter.")


def enforce_axes(count: int, field: str | None = None) -> None:
    enforce(count, AXES, "axes in one array", "Use vectors and matrices.", field)


def enforce_parameters(count: int, field: str = "parameters") -> None:
    enforce(count, PARAMETERS, "parameters", "Use a smaller model.", field)


def enforce_columns(count: int) -> None:
    enforce(count, COLUMNS, "columns", "Leave out those that are not used.", "data")


def enforce_operations(count: int) -> None:
    enforce(count, OPERATIONS, "operations", "Move sums over observations into the data.")
