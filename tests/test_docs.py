"""The manual as a reader follows it: its code runs, page by page, and its links lead somewhere."""

import doctest
import re
import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot

import poisson_fem as pf
from docs.tools import make_reference as reference
from tests.cli import running

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
OTHER_PAGES = [
    ROOT / "CHANGELOG.md",
    *(ROOT / each / "README.md" for each in ("examples", "meshes")),
]
ONLY_SHOWN = {"text", "toml", "json", "sh"}
FUNCTIONS, CLASSES, _ = reference.public()
CALLS = FUNCTIONS | {"Problem": pf.Problem}
METHODS = {
    f"{name}.{key}": each for name in CLASSES for key, each in reference.methods(CLASSES[name]).items()
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def run_command(line):
    """One line of a console block: `$ poisson-fem ARGUMENTS`, which may end with `> FILE`."""
    prompt, program, *arguments = shlex.split(line, comments=True)
    assert (prompt, program) == ("$", "poisson-fem"), f"Cannot run: {line}"
    target = None
    if arguments[-2:-1] == [">"]:
        *arguments, _, target = arguments
    ran = running.run(*arguments)
    assert ran.code == 0, f"{line}\n{ran.err}"
    if target:
        Path(target).write_text(ran.out, encoding="utf-8")


def run_session(text, namespace, page, line):
    """A pycon block, which must print what it shows."""
    test, report = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), line), []
    test.globs = namespace  # and not a copy, since later blocks go on from here
    ran = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
    assert ran.attempted and not ran.failed, "".join(report)


def follow(page):
    namespace = {"__name__": "__main__"} | ({"pf": pf} if page == reference.PAGE else {})
    for block in tokens_of(page):
        if block.type != "fence":
            continue
        if block.info == "python":
            # The blank lines make a traceback point at the page's own line.
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
        elif block.info == "pycon":
            run_session(block.content, namespace, page, block.map[0] + 1)
        elif block.info == "console":
            for line in block.content.replace("\\\n", "").splitlines():
                run_command(line)
        else:
            assert block.info in ONLY_SHOWN, f"{page.name}:{block.map[0] + 1} has the language {block.info!r}"


def anchors_of(page):
    """GitHub's names for the headings."""
    tokens = tokens_of(page)
    titles = (tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    parts = (part for token in tokens_of(page) for part in token.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        scheme, _, path, _, anchor = map(unquote, urlsplit(link))
        target = page.parent / path if path else page
        if not scheme and (not target.exists() or (anchor and anchor not in anchors_of(target))):
            yield link


def missing_paths(page):
    """Paths from the repository's root that the page names, in its text or its code."""
    folders = "poisson_fem|sgld_kernels|tests|benchmarks|examples|meshes|docs"
    named = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.-]*", page.read_text(encoding="utf-8"))
    return [path for path in named if not (ROOT / path.rstrip(".")).exists()]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    for folder in ("examples", "meshes"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    pyplot.close("all")
    if jax := sys.modules.get("jax"):  # the printed code for BlackJAX sets this for the whole process
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_code_runs(page, scratch):
    follow(page)


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=name_of)
def test_the_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("language", "code", "complaint"),
    [
        ("python", "assert 1 > 2, 'untrue'", "untrue"),
        ("console", "$ poisson-fem solve missing.toml", "missing.toml"),
        ("pycon", ">>> 1 + 1\n3", "Expected"),
        ("console", "$ ls examples", "Cannot run"),
        ("console", "some output", "Cannot run"),
        ("py", "print(1)", "has the language 'py'"),
    ],
)
def test_a_block_that_fails_or_cannot_be_run_fails_its_page(scratch, language, code, complaint):
    page = scratch / "page.md"
    page.write_text(f"```{language}\n{code}\n```\n")
    with pytest.raises(AssertionError, match=complaint):
        follow(page)


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `tol`, again\n[a](#the-tol-again) [b](page.md#other) ![c](gone.png)")
    assert list(broken_links(page)) == ["page.md#other", "gone.png"]


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=name_of)
def test_the_paths_that_a_page_names_exist(page):
    assert missing_paths(page) == []


def test_a_moved_module_is_a_missing_path(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("`poisson_fem/errors.py`, `poisson_fem/gone.py` and `pytest tests/gone`, in tests/.")
    assert missing_paths(page) == ["poisson_fem/gone.py", "tests/gone"]


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run `make reference`."


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_its_parameters_its_result_and_an_example(name):
    doc, example = reference.parsed(CALLS[name])
    listed = [word for each in doc.params for word in each.arg_name.split(", ")]
    assert sorted(listed) == sorted(each.name for each in reference.parameters(CALLS[name]))
    assert doc.returns or name in CLASSES
    assert f"pf.{name}(" in example


@pytest.mark.parametrize("name", METHODS)
def test_a_method_names_its_parameters(name):
    doc, _ = reference.parsed(METHODS[name])
    named = re.findall(r"`(\w+)", doc.description) + [each.arg_name for each in doc.params]
    assert {each.name for each in reference.parameters(METHODS[name])} <= set(named)
