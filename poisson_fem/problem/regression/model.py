"""The model of y ~ terms: y follows its family at the linear predictor X·b + offset, and b_j ~ N(0, s_j²).

By default s_j = 10·r·sqrt([(XᵀX/n)⁻¹]_jj), where r is the root mean square of the response on the link's
scale. By Cauchy–Schwarz no least-squares coefficient exceeds s_j/10, whatever the columns' units, means and
correlations. With p coefficients, the prior then moves a Gaussian fit by about p/(100·√n) of its standard
deviation at most.
"""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats, slices
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import listed, positive, shown
from poisson_fem.problem.data.table import FEWER_ROWS, DataTable
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language import algebra, vectors
from poisson_fem.problem.language.declarations import Declaration, quoted
from poisson_fem.problem.language.formula.parser import filled
from poisson_fem.problem.language.model import Model, term_of
from poisson_fem.problem.language.vocabulary import build
from poisson_fem.problem.language.writing import written
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.regression.design import NAME, Design, Named, values_of
from poisson_fem.problem.regression.families import BERNOULLI, BINOMIAL, Family, Prior, family_named, rounded
from poisson_fem.problem.regression.terms import Factor, terms_of
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node

_WIDTH = 10
_BLOCK = 2**22  # values of the design
_DEPENDENT = 1e-11  # a singular value below this share of the largest is taken for rounding
_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_TRIALS = "successes | trials(total), or cbind(successes, failures)"


def regression_model(keys: Mapping[str, Any], table: DataTable | None) -> tuple[Model, Floats]:
    """From the problem's `keys` that were given. The model's columns of the table come with it."""
    text, family = _checked(keys, table), family_named(keys.get("family", "gaussian"))
    data = Variables(table)
    design, (left, right) = Design(text, data), _split(text, "~")
    family, y, trials, event = _response(left, family, design)
    responses = graph.columns_in(y, trials)
    terms = terms_of(right, data, responses)
    if (Factor(name := left.strip().strip("`"), True),) in terms:
        raise InputError(f"{shown(name)} is on both sides of ~. Leave it out of the terms.", "regression")
    columns, offset = design.columns(terms)
    space = _space(columns, family)
    nodes = [node for _, node in columns]
    names, numbers = data.read([y, trials, offset, *nodes])
    cells = len(numbers) * len(nodes)
    limits.enforce(cells, limits.TABLE_VALUES, "rows times coefficients", FEWER_ROWS, "regression")
    response, shift = np.nan_to_num(values_of([y, offset], names, numbers), posinf=0, neginf=0)
    if family is BERNOULLI and response.max() > 1 and not (response % 1).any():
        row = int(response.argmax())
        raise InputError(
            f"In row {row + 1} of the data, the response is {response[row]:g}, and must be 0 or 1. "
            f"Compare it, as in {left.strip()} == {response[row]:g} ~ ..., "
            f"or with the binomial family write {_TRIALS}.",
            "data",
        )
    if family is BERNOULLI and len(shares := np.flatnonzero((response > 0) & (response < 1))):
        raise InputError(
            f"In row {shares[0] + 1} of the data, the response is {response[shares[0]]:g}, and must be 0 or "
            f"1. For proportions, take the binomial family and write {_TRIALS}.",
            "data",
        )
    predictor = vectors.inner(space.nodes, nodes)
    known = {"y": y, "N": trials, "eta": algebra.add(predictor, offset)}
    known |= zip(family.extras, space.nodes[len(nodes) :], strict=True)
    sources = {"regression": text, "family": f"{family.name}, with the {family.link} link{event}"}
    if "log_prior" in keys:
        prior = term_of(spec := keys["log_prior"], "log_prior", space, Variables())
        sources["log_prior"] = written(prior, space) if callable(spec) else str(spec)
    else:
        if "prior_sd" in keys:
            deviations = [positive(keys["prior_sd"], "prior_sd")] * len(nodes)
        else:
            deviations = _default_deviations(nodes, names, numbers, family.size(response, shift))
        priors = [("normal", 0, each) for each in deviations]
        prior, sources["log_prior"] = _prior(
            space, priors + [each(response) for each in family.extras.values()]
        )
    parts = {"log_likelihood": filled(family.likelihood, known), "log_prior": prior}
    model = Model.of(space, parts, sources, data)
    return model, numbers if names == model.columns else numbers[:, list(map(names.index, model.columns))]


def _checked(keys: Mapping[str, Any], table: DataTable | None) -> str:
    if "regression" not in keys:
        key = "family" if "family" in keys else "prior_sd"
        raise InputError(f'{key} goes with regression, such as "y ~ x". Give that, or leave it out.', key)
    for key in ("parameters", "loss", "log_likelihood"):
        if key in keys:
            raise InputError(f"A regression makes its own {key}. Give only one of the two.", key)
    if "log_prior" in keys and "prior_sd" in keys:
        raise InputError("log_prior replaces all of a regression's priors. Leave prior_sd out.", "prior_sd")
    if not isinstance(text := keys["regression"], str):
        raise InputError(
            f'regression must be a formula such as "y ~ a + b", not {shown(text)}.', "regression"
        )
    limits.enforce(len(text), limits.FORMULA_LENGTH, "characters in regression", "Write y ~ .", "regression")
    if len(sides := _split(text, "~")) != 2 or not all(map(str.strip, sides)):
        raise InputError(
            f'regression needs a response, one ~ and terms, as in "y ~ a + b", and not {shown(text)}.',
            "regression",
        )
    if table is None:
        raise InputError("A regression needs data. Give a table with its columns.", "data")
    return text


def _split(text: str, separator: str) -> list[str]:
    """Where the separator stands outside brackets and quotes."""
    depth, cuts = 0, [-1]
    for found in re.finditer(rf"{_QUOTED}|[][(){{}}~|,]", text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if found[0] == separator and not depth:
            cuts.append(found.start())
    return [text[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _response(text: str, family: Family, design: Design) -> tuple[Family, Node, Node, str]:
    """Also the trials, and which label is a success. Without trials a binomial is Bernoulli's, as in R."""
    pair = re.fullmatch(r"\s*cbind\((.*)\)\s*", text, re.DOTALL)
    total = re.fullmatch(r"(.*)\|\s*trials\((.*)\)\s*", text, re.DOTALL)
    if pair or total:
        parts = _split(pair[1], ",") if pair else total.groups()  # type: ignore[union-attr]
        if family is not BINOMIAL or len(parts) != 2:
            raise InputError(f"Only the binomial family has trials, and takes {_TRIALS}.", "regression")
        y, other = map(design.number, parts)
        return family, y, algebra.add(y, other) if pair else other, ""
    family, data, name = BERNOULLI if family is BINOMIAL else family, design.data, text.strip().strip("`")
    if re.fullmatch(NAME, text.strip()) and name in data.text_columns:
        labels = data.levels(name)
        if family is not BERNOULLI or len(labels) != 2:
            raise InputError(
                f"The response {shown(name)} holds text ({listed(labels)}), which needs the bernoulli family "
                f"and two labels. Correct it, or name the event, as in {quoted(name)} == "
                f"{shown(labels[-1])} ~ ...",
                "regression",
            )
        return family, data.matches(name, labels[1]), graph.ONE, f", for the chance of {shown(labels[1])}"
    if not (y := design.number(text)).has_column:
        raise InputError(f"The response {shown(text.strip())} uses no column. Name one.", "regression")
    return family, y, graph.ONE, ""


def _space(columns: Sequence[Named], family: Family) -> ParameterSpace:
    """A name that is taken already, as by a column called sigma, gains an underscore."""
    if not columns:
        raise InputError(
            "The regression has no coefficient. Add a term, or keep the intercept.", "regression"
        )
    declared: dict[str, Declaration] = {}
    for name, low in [*((name, -np.inf) for name, _ in columns), *((name, 0.0) for name in family.extras)]:
        name = name.replace("`", "'")[:400]
        while name in declared:
            name += "_"
        declared[name] = Declaration(name, low=low)
    return ParameterSpace.declared(list(declared.values()))


def _default_deviations(nodes: list[Node], names: Sequence[str], table: Floats, size: float) -> list[float]:
    """From the triangle of X = QR, since XᵀX would lose the digits that the powers of a year need."""
    triangle: Any = np.empty((0, len(nodes)))
    for rows in slices(len(table), max(_BLOCK // len(nodes), len(nodes))):
        block = values_of(nodes, names, table[rows], len(table)).T
        triangle = np.linalg.qr(np.vstack([triangle, np.nan_to_num(block, posinf=0, neginf=0)]), mode="r")
    lengths = np.hypot.reduce(triangle, axis=0, initial=0.0)
    lengths[lengths == 0] = np.sqrt(len(table))
    factors = np.linalg.norm(np.linalg.pinv(triangle / lengths, _DEPENDENT), axis=1)
    deviations = _WIDTH * size * np.sqrt(len(table)) / lengths * np.maximum(factors, 1)
    return list(map(rounded, deviations))


def _prior(space: ParameterSpace, priors: Sequence[Prior]) -> tuple[Node, str]:
    """The graph, and its formula."""
    terms, texts = [], []
    for name, node, (distribution, *args) in zip(space.names, space.nodes, priors, strict=True):
        terms.append(build(distribution, node, *map(algebra.number, args)))
        texts.append(f"{distribution}({quoted(name)}, {', '.join(f'{each:.15g}' for each in args)})")
    return reduce(algebra.add, terms), " + ".join(texts)
