"""`python -m benchmarks --save` keeps each table once, on its subject's page."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BENCHMARK = '''
from benchmarks.harness import table

@table(timed=False)
def heads():
    """New title.

    New method.
    """
    yield {"Scan": "a", "Dice": 0.91234}
    yield {"Scan": "b", "mL": 1234.5}

@table(timed=True)
def speed():
    """Speed."""
    yield {"Seconds": 12.34}
'''
INTRODUCTION = "# Brain\n\nAn introduction.\n\n"
OLD_HEADS = "## Old title\n\n| Dice |\n|---|\n| 0.5 |\n\n`python -m benchmarks tissue.heads`\n\n"
# The name of this table starts with the name of the one that is saved.
NEIGHBOUR = "## Neighbour\n\n| x |\n|---|\n| 1 |\n\n`python -m benchmarks tissue.heads_again`\n\n"
LAST = "## Last\n\n| y |\n|---|\n| 2 |\n\n`python -m benchmarks lesions.heads`\n"
PAGE = INTRODUCTION + NEIGHBOUR + OLD_HEADS + LAST


@pytest.fixture
def page(tmp_path):
    """The page of the brain's figures, in a checkout that has only the benchmarks above."""
    real_benchmarks = shutil.ignore_patterns("bench_*", "__pycache__")
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks", ignore=real_benchmarks)
    shutil.copytree(ROOT / "support", tmp_path / "support", ignore=real_benchmarks)
    for module in ("tissue", "unlisted"):
        (tmp_path / "benchmarks" / f"bench_{module}.py").write_text(BENCHMARK, encoding="utf-8")
    path = tmp_path / "docs" / "figures" / "brain.md"
    path.parent.mkdir(parents=True)
    path.write_text(PAGE, encoding="utf-8")
    return path


def save(page, name):
    command = [sys.executable, "-m", "benchmarks", "--save", name]
    return subprocess.run(command, cwd=page.parents[2], capture_output=True, text=True)


def test_a_table_is_replaced_in_place_and_a_new_one_is_added_with_its_machine(page):
    assert save(page, "tissue").returncode == 0
    new_heads = (
        "## New title\n\nNew method.\n\n"
        "| Scan | Dice | mL |\n|---|---|---|\n| a | 0.912 |  |\n| b |  | 1,234 |\n\n"
        "`python -m benchmarks tissue.heads`\n\n"
    )
    earlier, _, added = page.read_text(encoding="utf-8").partition("\n## Speed\n\n")
    assert earlier == INTRODUCTION + NEIGHBOUR + new_heads + LAST
    table, origin = added.split("\n\n")
    assert table == "| Seconds |\n|---|\n| 12.3 |"
    assert re.fullmatch(r"`python -m benchmarks tissue.speed` on .+, \d+ cores, .+\n", origin)


def test_a_module_without_a_page_is_refused_before_it_runs(page):
    result = save(page, "unlisted")
    assert result.returncode == 1
    assert 'Add "unlisted" to PAGES' in result.stderr
    assert not result.stdout


def test_each_saved_table_appears_once_and_still_has_its_benchmark():
    pages = [path.read_text(encoding="utf-8") for path in (ROOT / "docs/figures").glob("*.md")]
    names = re.findall(r"^`python -m benchmarks (\w+)\.(\w+)`", "\n".join(pages), re.MULTILINE)
    assert names
    assert len(set(names)) == len(names)
    for module, function in names:
        source = (ROOT / "benchmarks" / f"bench_{module}.py").read_text(encoding="utf-8")
        assert f"\ndef {function}(" in source
