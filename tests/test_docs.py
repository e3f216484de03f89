"""The examples in the docstrings and the docs run as shown, and nothing public is left out."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import tangens

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = re.findall(r"reference/([\w.]+)\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))


def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(tangens.__path__, "tangens.")]
    modules, runner = map(importlib.import_module, names), doctest.DocTestRunner()
    tests = [test for module in modules for test in doctest.DocTestFinder().find(module)]
    results = [runner.run(test) for test in tests if test.examples]
    assert sum(result.attempted for result in results) > 30
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text("utf-8")
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists()
    sessions = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    if "from distributed import" in sessions:
        pytest.importorskip("distributed")
    test = doctest.DocTestParser().get_doctest(
        sessions, {"__name__": "page"}, page.name, str(page), 0
    )
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


@pytest.mark.parametrize("module", PUBLIC)
def test_each_public_name_has_a_docstring_or_a_page(module):
    module = importlib.import_module(module)
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            assert value.__name__ in PUBLIC or ROOT / "docs" / f"{name}.md" in PAGES
        else:
            assert value.__doc__, name


def test_the_table_of_functions_is_current():
    script = runpy.run_path(str(ROOT / "scripts/list_functions.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/list_functions.py"
