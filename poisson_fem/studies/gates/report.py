"""What the gates found, from the document of the result that went through them."""

from collections.abc import Mapping
from typing import Any

from poisson_fem.rendering.description import Note, Report, Table
from poisson_fem.rendering.text import number

_MOST_NAMED = 5
_REMEDY = "Run with the baseline's options, or save a new baseline if the change is meant."


def describe(document: Mapping[str, Any]) -> Report:
    facts, tables = [], []
    if "require_order" in document:
        missed = document["missed_orders"]
        facts.append(("required orders", f"{len(missed)} missed" if missed else "passed"))
    if comparison := document.get("baseline"):
        agreed = f"passed: all {comparison['compared']} numbers that were compared agree"
        facts.append(("baseline", agreed if comparison["passed"] else "failed"))
        tables = [offenders_table(comparison)] if comparison["offenders"] else []
    return Report("", facts, tables, [Note(text, warning=True) for text in warnings(document)])


def warnings(document: Mapping[str, Any]) -> list[str]:
    found = list(document["missed_orders"]) if "require_order" in document else []
    if not (comparison := document.get("baseline")):
        return found
    count, offenders = comparison["compared"], comparison["offenders"]
    lacking = [each for each in offenders if each["difference"] is None]
    if moved := len(offenders) - len(lacking):
        found.append(f"{moved} of {count} numbers have left the baseline's error bars.")
    if lacking:
        found.append(f"Only one side has these with a bar: {_listed(lacking)}. {_REMEDY}")
    elif not count:
        found.append(f"No number could be compared. {_REMEDY}")
    if skipped := comparison.get("skipped"):
        found.append(f"Not compared with the baseline: {_listed(skipped)}.")
    return found


def offenders_table(comparison: Mapping[str, Any]) -> Table:
    digits = {"baseline": 10, "value": 10, "difference": 2, "allowed": 2}
    rows = [
        [_name(each), *("" if each[key] is None else number(each[key], digits[key]) for key in digits)]
        for each in comparison["offenders"]
    ]
    return Table("Against the baseline", ["quantity", "baseline", "now", "difference", "allowed"], rows)


def _name(entry: Mapping[str, Any]) -> str:
    """A job that the first release stored has no `quantity`."""
    return entry.get("quantity") or f"coefficients / {entry['observable']} / {entry['k']}"


def _listed(entries: list[dict[str, Any]]) -> str:
    names = [f"{each['quantity']} ({each['reason']})" for each in entries[:_MOST_NAMED]]
    return "; ".join(names) + f"; and {len(entries) - len(names)} more" * (len(entries) > len(names))
