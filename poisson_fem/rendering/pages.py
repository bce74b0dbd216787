"""A report as HTML: a page that needs no other file, or the tables alone for a notebook."""

import base64
from functools import cache
from importlib.metadata import version

import jinja2

from poisson_fem import progress
from poisson_fem.rendering.description import Report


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


def page(report: Report) -> str:
    from poisson_fem.rendering.figures import png

    pictures = []
    for index, plot in enumerate(report.plots):
        progress.report("Drawing the plots", index / len(report.plots))
        pictures.append((plot, base64.b64encode(png(plot)).decode()))
    template = _templates().get_template("page.html")
    return template.render(report=report, pictures=pictures, version=version("poisson-fem"))
