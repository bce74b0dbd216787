"""A jaxpr, run on arrays of a draft's nodes. Constants stay arrays of numbers, in double precision."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from jax.extend.core import Literal

from poisson_fem.errors import InputError, LossError
from poisson_fem.problem.language.jax_models import by_jax, source_lines
from poisson_fem.problem.language.jax_models.array_rules import MOVES, OTHER_MOVES, array_rules, enforce_size
from poisson_fem.problem.language.jax_models.by_jax import as_nodes, is_symbolic, widened
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from poisson_fem.problem.language.jax_models.drafting.special_nodes import constant, refused
from poisson_fem.problem.language.jax_models.elementwise import (
    IN_BETALN,
    NOT_FOR_INTEGERS,
    Rule,
    rules_of,
    whole_functions,
)
from poisson_fem.problem.language.jax_models.strays import Strays
from sgld_kernels.expression.graph import ZERO, Node, walk

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_STEPS = {"floor", "ceil", "round", "rem", "argmax", "argmin", "convert_element_type"}
_SMALL = 64  # entries of a constant, up to which our own arithmetic is quicker than JAX's compiler
_GUARDS = 5  # a draft has up to so many operations for each one that remains


class Interpreter:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.is_rough = False  # whether JAX has less than double precision somewhere
        self.has_custom_derivative = False  # other than JAX's own
        self._scalar, self._whole = rules_of(draft), whole_functions(draft)
        self._arrays = array_rules(draft, self._scalar)
        self._operations, self._in_library = 0, False
        self.strays = Strays(draft)

    def run(self, closed: Any, args: Sequence[Any]) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.constvars, map(widened, getattr(closed, "consts", ())), strict=True))
        values |= zip(jaxpr.invars, args, strict=True)

        def read(var: Any) -> Any:
            dtype = var.aval.dtype
            return _settled(var.val, dtype) if isinstance(var, Literal) else values[var]

        for equation in (each for each in jaxpr.eqns if each.outvars):
            # JAX keeps a library's jaxprs from their first use, so the lines in them may be another caller's.
            if not self._in_library:
                self.draft.where = cache(partial(source_lines.line_of, equation))
            results = self._results(equation, [read(var) for var in equation.invars])
            for var, result in zip(equation.outvars, results, strict=True):
                self.is_rough |= var.aval.dtype == np.float32
                values[var] = _settled(result, var.aval.dtype)
        return [read(var) for var in jaxpr.outvars]

    def _results(self, equation: Any, args: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._called(params.get("jaxpr") or params["call_jaxpr"], args, name.startswith("custom"))
        if not all(isinstance(arg, np.ndarray) for arg in args) and not any(map(is_symbolic, args)):
            return by_jax.on_constants(equation, args)
        if name in MOVES and not equation.primitive.multiple_results:
            arrays = map(as_nodes, args) if any(map(is_symbolic, args)) else args
            return [MOVES[name](*arrays, **params)]
        if name in MOVES:
            return args
        if not any(map(is_symbolic, args)):
            is_small = all(arg.size <= _SMALL and arg.dtype.kind != "u" for arg in args)
            if name == "convert_element_type" and np.dtype(params["new_dtype"]).kind == "f":
                return args
            is_ours = is_small and (name in self._scalar or name in self._arrays)
            return (is_ours and self._translated(equation, args)) or by_jax.on_constants(equation, args)
        if results := self._translated(equation, args):
            return results
        if not any(map(_has_parameter, args)):
            return by_jax.on_rows(self.draft, equation, args)
        return [np.full(var.aval.shape, self._refusal(name, args)) for var in equation.outvars]

    def _called(self, closed: Any, args: list[Any], is_custom: bool) -> Sequence[Any]:
        info = getattr(closed, "jaxpr", closed).debug_info
        filename = info.func_filename or ""
        is_library, is_jax = source_lines.is_library(filename), source_lines.is_jax(filename)
        self.has_custom_derivative |= is_custom and not is_jax
        if is_jax and info.func_name in self._whole and any(map(is_symbolic, args)):
            return [self._each(self._whole[info.func_name], args)]
        if is_jax and info.func_name == "remainder" and not any(map(_has_parameter, args)):
            return [self._each(self._remainder, args)]
        before, self._in_library = self._in_library, self._in_library or is_library
        results = self.run(closed, args)
        self._in_library = before
        is_truncated = is_jax and filename.endswith("truncnorm.py") and any(map(_has_parameter, args[1:3]))
        return [self._each(self._truncated, results)] if is_truncated else results

    def _remainder(self, a: Node, b: Node) -> Node:
        """Of data. JAX's has a branch for negative numbers, on which a mere test for counts would rely."""
        with np.errstate(all="ignore"):
            values = np.remainder(self.draft.rows.values(a), self.draft.rows.values(b), dtype=float)
        if not (a.has_column or b.has_column):
            return constant(values[0])
        return self.draft.rows.derived(f"mod({self.draft.text(a)}, {self.draft.text(b)})", values)

    def _truncated(self, result: Node) -> Node:
        if not any(node.op in ("refused", "switch") for node in walk(result)):
            return result
        return refused(
            InputError,
            f"It calls jax.scipy.stats.truncnorm{self.draft.where()} with bounds that depend on the "
            "parameters, and we cannot translate that. Use NumPyro's TruncatedNormal, whose bounds are on "
            "the data's scale, or subtract the logarithm of the mass from norm.logpdf: for a lower bound, "
            "that is norm.logcdf((loc - low)/scale).",
        )

    def _translated(self, equation: Any, args: list[Any]) -> Sequence[Any] | None:
        """None, if we have no rule for it."""
        name, params, draft = equation.primitive.name, equation.params, self.draft
        kinds = [var.aval.dtype.kind for var in (*equation.invars, *equation.outvars) if _is_plain(var)]
        if "c" in kinds or (name in NOT_FOR_INTEGERS and kinds[0] in "iu"):
            return None
        if name in IN_BETALN and _is_in_betaln(equation):
            self.is_rough = True
            return [self._each(IN_BETALN[name], args)]
        if name in self._scalar:
            return [self._each(self._scalar[name], args)]
        if name in self._arrays:
            self._count(sum(arg.size for arg in args))
            return [self._arrays[name](*map(as_nodes, args), **params)]
        match name:
            case "integer_pow":
                return [self._each(lambda a: draft.apply("pow", a, constant(params["y"])), args)]
            case "convert_element_type" if kinds[1] == "b":
                return [self._each(lambda a: draft.compare("!=", a, ZERO), args)]
            case "convert_element_type" if kinds[1] == "f" or kinds[0] != "f":
                return args
            case "scatter-add" | "scatter_add" if not is_symbolic(args[1]):
                return by_jax.scattered(draft, equation, args)
            case "argmax" if kinds[0] != "f" and _has_parameter(args[0]):  # in jnp.select and jnp.piecewise
                return [self._arrays["first_largest"](*args, **params)]
            case "custom_linear_solve":
                counts = params["const_lengths"]
                own = args[counts.matvec + counts.vecmat :][: counts.solve]
                return self.run(params["jaxprs"].solve, [*own, *args[sum(counts) :]])
            case "scan":
                return self._scanned(args, **params)
            case "while":
                return self._repeated(args, **params)
            case "cond":
                return self._branched(args[0], args[1:], params["branches"])
        if name in OTHER_MOVES or name == "scatter":
            holding = (0, 2) if name == "scatter" else range(OTHER_MOVES[name] or len(args))
            if not any(_has_parameter(arg) for place, arg in enumerate(args) if place not in holding):
                return by_jax.moved(draft, equation, self.strays.noted(equation, args), holding)
        return None

    def _each(self, rule: Rule, args: Sequence[Any]) -> Any:
        self._count(np.broadcast(*args).size)
        with np.errstate(all="ignore"):
            return np.frompyfunc(rule, len(args), 1)(*map(as_nodes, args))

    def _count(self, operations: int) -> None:
        self._operations += operations
        enforce_size(max(operations, self._operations // _GUARDS))

    def _scanned(self, args: list[Any], jaxpr: Any, length: int, reverse: bool, **counts: Any) -> list[Any]:
        enforce_size(length * len(jaxpr.eqns))
        first, carried = counts["num_consts"], counts["num_carry"]
        fixed, carry, inputs = args[:first], args[first : first + carried], args[first + carried :]
        outputs = [np.full((length, *aval.shape), ZERO) for aval in jaxpr.out_avals[carried:]]
        for step in range(length)[:: -1 if reverse else 1]:
            results = self.run(jaxpr, [*fixed, *carry, *(each[step, ...] for each in inputs)])
            carry = results[:carried]
            for output, result in zip(outputs, results[carried:], strict=True):
                output[step, ...] = as_nodes(result)
        return [*carry, *outputs]

    def _repeated(self, args: list[Any], cond_jaxpr: Any, body_jaxpr: Any, **counts: Any) -> list[Any] | None:
        """A loop whose length is a constant."""
        first, last = counts["cond_nconsts"], counts["cond_nconsts"] + counts["body_nconsts"]
        carry = args[last:]
        while not is_symbolic(goes_on := self.run(cond_jaxpr, [*args[:first], *carry])[0]):
            if not goes_on:
                return carry
            self._count(_GUARDS * (len(body_jaxpr.eqns) + len(cond_jaxpr.eqns)))
            carry = self.run(body_jaxpr, [*args[first:last], *carry])
        return None

    def _branched(self, index: Any, args: list[Any], branches: Sequence[Any]) -> Sequence[Any]:
        if not is_symbolic(index):
            return self.run(branches[int(index)], args)
        cases = zip(*(self.run(branch, args) for branch in branches), strict=True)
        return [self._each(self._scalar["select_n"], [index, *each]) for each in cases]

    def _refusal(self, name: str, args: list[Any]) -> Any:
        nodes = [node for arg in args if is_symbolic(arg) for node in arg.flat if node.has_parameter]
        if earlier := next((node for node in nodes if node.op == "refused"), None):
            return earlier
        what = f"{name} to a function of {self.draft.names_in(nodes[0])}{self.draft.where()}"
        if name in _STEPS:
            cause = f"It applies {what}, which makes it jump. SGLD's gradient cannot see a jump."
            return refused(LossError, f"{cause} Use a smooth function, such as jax.nn.sigmoid or softmax.")
        remedy = (
            "Write that step with arithmetic, matrix products, exp, log, tanh, erf, gammaln and the like."
        )
        if name == "while":
            remedy = "Give the loop a fixed length."
        return refused(InputError, f"It applies JAX's {what}, and we lack that operation. {remedy}")


def _is_plain(var: Any) -> bool:
    return isinstance(var.aval.dtype, np.dtype)


def _has_parameter(value: Any) -> bool:
    return is_symbolic(value) and any(node.has_parameter for node in value.flat)


def _is_in_betaln(equation: Any) -> bool:
    frames = source_lines.frames_of(equation)
    inner = next((frame for frame in frames if frame.file_name.endswith("betaln.py")), None)
    return inner is not None and inner.function_name == "betaln" and source_lines.is_jax(inner.file_name)


def _settled(result: Any, dtype: Any) -> Any:
    """As an array, which holds numbers if it can."""
    if not isinstance(dtype, np.dtype):
        return result
    array = np.asarray(result)
    if is_symbolic(array) and any(node.op != "number" for node in array.flat):
        return array
    value: Callable[..., Any] = (
        np.frompyfunc(lambda node: node.value, 1, 1) if is_symbolic(array) else np.asarray
    )
    return np.asarray(value(array)).astype(float if dtype.kind == "f" else dtype, copy=False)
