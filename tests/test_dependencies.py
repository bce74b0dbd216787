"""pyproject.toml declares what the packages import, and nothing else."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OWN = {"poisson_fem", "sgld_kernels"}
SOURCES = {path: path.read_text(encoding="utf-8") for name in OWN for path in (ROOT / name).rglob("*.py")}
PROVIDERS = {"flint": "python-flint", "lazy_loader": "lazy-loader", "skfem": "scikit-fem"}
FOR_DEVELOPERS = {"examples", "bench", "dev"}
INDIRECT = {"python-multipart"}  # Starlette reads forms with it, and does not require it


def imported():
    """With the modules that the mesh readers load by `optional`."""
    for node in (node for text in SOURCES.values() for node in ast.walk(ast.parse(text))):
        match node:
            case ast.Import(names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module, level=0) | ast.Call(ast.Name("optional"), [ast.Constant(module), *_]):
                yield module


def declared():
    extras = [each for name, each in PROJECT["optional-dependencies"].items() if name not in FOR_DEVELOPERS]
    return {re.match(r"[\w-]+", line)[0] for lines in [PROJECT["dependencies"], *extras] for line in lines}


def test_what_is_imported_is_what_is_declared():
    modules = {name.partition(".")[0] for name in imported()} - OWN - sys.stdlib_module_names
    assert {PROVIDERS.get(name, name) for name in modules} | INDIRECT == declared()


def test_hints_name_packages_that_an_index_has():
    """This project is on none, so its own name would find nothing, or a stranger's package."""
    hints = [hint for text in SOURCES.values() for hint in re.findall(r"pip install ([^{\n]+)\"", text)]
    assert hints and {name for hint in hints for name in hint.split('"')[0].split()} <= declared()
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        assert not re.search(r"pip install \W?poisson-fem", page.read_text(encoding="utf-8")), page
