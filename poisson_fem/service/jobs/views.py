"""A report as the web page shows it: its words and its pictures in JSON, and the same as a file."""

import json
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from poisson_fem import progress
from poisson_fem.problem.problem import Problem
from poisson_fem.rendering.description import Note, Plot, Report
from poisson_fem.rendering.pages import page
from poisson_fem.rendering.text import problem_facts

_UNDRAWN = "The plots could not be drawn. The server's log has the details."


def view(report: Report, problem: Problem, quoted: Iterable[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """Without the facts of the problem, which the page states once. `quoted` are refusals in the notes."""
    known, quoted = problem_facts(problem), list(quoted)

    def note(each: Note) -> dict[str, Any]:
        text, remedies = each.text, []
        for refusal in quoted:
            if refusal["remedies"] and refusal["error"] in text:
                text = text.replace(refusal["error"], refusal["cause"])
                remedies += refusal["remedies"]
        return {"text": text, "warning": each.warning, "remedies": remedies}

    return {
        "title": report.title,
        "lead": report.lead,
        "facts": [fact for fact in report.facts if fact not in known],
        "tables": list(map(asdict, report.tables)),
        "notes": list(map(note, report.notes)),
        "code": report.code,
        "plots": [plot.title for plot in report.plots],
        "sequels": [view(each, problem, quoted) for each in report.sequels],
    }


def pictures(plots: Sequence[Plot], *layouts: str) -> dict[str, Any]:
    """A plot that cannot be drawn must not cost the tables, so `failure` stands in for it."""
    from poisson_fem.rendering.pictures import LAYOUTS, picture

    drawn, failure = [], None
    for index, plot in enumerate(plots):
        progress.report("Drawing the plots", index / len(plots))
        try:
            drawn.append(picture(plot, layouts or LAYOUTS))
        except OSError:
            raise
        except Exception:
            traceback.print_exc()
            drawn, failure = [], _UNDRAWN
            break
    return {"pictures": drawn, "failure": failure}


def page_of(report: Report, drawn: Mapping[str, Any]) -> bytes:
    """With the `pictures` that were drawn of it."""
    if drawn["failure"]:
        report = replace(report, plots=[], notes=[Note(drawn["failure"], warning=True), *report.notes])
    return page(report, [each["wide"] for each in drawn["pictures"]]).encode(errors="replace")


def preamble(keys: Mapping[str, Any]) -> str:
    """Python that makes a request's problem, with its table under the name that it was sent by."""
    given = {key: repr(value) for key, value in keys.items() if value is not None}
    if (data := keys.get("data")) is not None:
        inline = "table" if isinstance(data, Mapping) and len(json.dumps(data)) > 400 else given["data"]
        given["data"] = inline if isinstance(data, Mapping) else repr(data.name)
    lines = [f"    {key}={value}," for key, value in given.items()]
    remark = "  # a dict of your columns, or a file's path"
    lines = [line + remark * (line == "    data=table,") for line in lines]
    return "\n".join(["import poisson_fem as pf", "problem = pf.Problem(", *lines, ")\n"])
