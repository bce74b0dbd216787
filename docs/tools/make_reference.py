"""Write docs/reference.md from the docstrings of the names in `pf.__all__`: `make reference`.

A docstring has a summary, Google-style `Parameters:`, `Returns:` or `Attributes:`, and last a doctest.
A method may name its parameters in its summary instead. Methods are listed if they have a doctest.
"""

import inspect
import re
from pathlib import Path

from docstring_parser import google

import poisson_fem as pf

PAGE = Path(__file__).parents[1] / "reference.md"
HEAD = """\
# Reference

<!-- Made from the docstrings by `make reference`. Edit those, not this page. -->

The examples follow `import poisson_fem as pf`, and `help(pf.solve)` shows the same text. Most use
F = x²/2 at β = 1: ρ is the standard normal, and the chain's law is normal with the variance 1/(1 − η/2).
Results print as tables, and have `plot()` and `to_html()`.
"""


def public():
    """The exported functions, classes and errors: three dicts by name."""
    functions, classes, errors = {}, {}, {}
    for name in sorted(pf.__all__, key=lambda name: (name != "Problem", name)):
        item = getattr(pf, name)
        kind = functions if not inspect.isclass(item) else errors if issubclass(item, Exception) else classes
        kind[name] = item
    return functions, classes, errors


def methods(cls):
    return {
        name: method
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if (name == "__call__" or not name.startswith("_"))
        and ">>>" in (method.__doc__ or "")
        and inspect.getmodule(method)  # NumPy's own have none
    }


def parameters(call):
    """Its signature's, without `self` and the annotations."""
    return [
        each.replace(annotation=each.empty)
        for each in inspect.signature(call).parameters.values()
        if each.name not in ("self", "unknown")
    ]


def parsed(item):
    """The parts of its docstring, and its doctest."""
    text, prompt, example = (inspect.getdoc(item) or "").partition(">>>")
    return google.parse(text), prompt + example


def link(name):
    return f"[`{name}`](#{name.replace('.', '').lower()})"


def prose(text):
    return " ".join(text.split()).replace("|", r"\|")


def table(head, pairs):
    return "\n".join([f"| {head} | Meaning |", "|---|---|", *(f"| {a} | {prose(b)} |" for a, b in pairs)])


def rows(doc, kind):
    """Of its parameters or its attributes. Several names may share a row."""
    chosen = (each for each in doc.params if each.args[0] == kind)
    return [(re.sub(r"\w+", r"`\g<0>`", each.arg_name), each.description) for each in chosen]


def entry(name, item, level="###"):
    doc, example = parsed(item)
    listed = rows(doc, "param")
    yield f"{level} `{name}`"
    if listed or not inspect.isclass(item):
        yield f"`{name}{inspect.Signature(parameters(item))}`"
    yield from (prose(part) for part in (doc.short_description, doc.long_description) if part)
    if listed:
        yield table("Parameter", listed)
    if doc.returns:
        yield f"**Returns:** {prose(doc.returns.description)}"
    if example:
        yield f"```pycon\n{example}\n```"


def class_entry(name, cls, seen):
    """`seen` holds the name under which each method has been shown, since classes share some."""
    yield from entry(name, cls)
    docs = [parsed(base)[0] for base in cls.__mro__ if "Attributes:" in (base.__doc__ or "")]
    if attributes := [row for doc in docs for row in rows(doc, "attribute")]:
        yield table("Attribute", attributes)
    if shared := [link(seen[method]) for method in methods(cls).values() if method in seen]:
        yield f"It shares {', '.join(shared)}."
    for key, method in methods(cls).items():
        if method not in seen:
            seen[method] = f"{name}.{key}"
            yield from entry(seen[method], method, "####")


def blocks():
    functions, classes, errors = public()
    yield HEAD.strip()
    yield table("Call", [(link(name), parsed(each)[0].short_description) for name, each in functions.items()])
    yield f"The classes are {', '.join(map(link, classes))}, and [the errors](#errors)."
    yield "## Functions"
    for name, function in functions.items():
        yield from entry(name, function)
    yield "## Classes"
    seen = {}
    for name, cls in classes.items():
        yield from class_entry(name, cls, seen)
    yield "## Errors"
    yield "Each is a `pf.Error`, whose message names the cause and the remedy."
    yield table("Error", [(f"`{name}`", error.__doc__) for name, error in errors.items()])


def page():
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
