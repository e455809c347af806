"""The examples in the manual and in the docstrings run."""

import doctest
import re
from pathlib import Path

import pytest

from napari_segscope import catalog, metrics

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
FUNCTIONS = [entry.function for entry in catalog.ENTRIES if isinstance(entry, catalog.Operation)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("function", [*FUNCTIONS, metrics.match_labels], ids=lambda f: f.__name__)
def test_a_functions_example_gives_what_it_says(function):
    names = dict(function.__wrapped__.__globals__)
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__name__, "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
