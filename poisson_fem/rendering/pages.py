"""A report as HTML: a page that needs no other file, or the tables alone for a notebook."""

import base64
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import version

import jinja2

from poisson_fem import progress
from poisson_fem.rendering.description import Plot, Report


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("poisson_fem.rendering"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def fragment(report: Report) -> str:
    return _templates().get_template("report.html").render(report=report, pictures=[])


def _drawn(plots: Sequence[Plot]) -> Iterator[str]:
    from poisson_fem.rendering.figures import png

    for index, plot in enumerate(plots):
        progress.report("Drawing the plots", index / len(plots))
        yield f"data:image/png;base64,{base64.b64encode(png(plot)).decode()}"


def page(report: Report, images: Sequence[str] | None = None) -> str:
    """`images` are the data URLs of its plots, if those have been drawn already."""
    pictures = list(zip(report.plots, _drawn(report.plots) if images is None else images, strict=True))
    template = _templates().get_template("page.html")
    return template.render(report=report, pictures=pictures, version=version("poisson-fem"))
