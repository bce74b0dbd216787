"""Tables from CSV files."""

import csv

from poisson_fem.problem.table import Columns


def read_table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        names, *rows = csv.reader(file)
    return Columns(dict(zip(names, zip(*rows, strict=True), strict=True)))
