"""Print the benchmark tables: python -m benchmarks [--save] [--timed] [MODULE[.TABLE] ...]."""

import argparse
import inspect
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.datasets import NoData
from benchmarks.harness import FIGURES


def tables(wanted):
    modules = {name.partition(".")[0] for name in wanted}
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        module = path.stem.removeprefix("bench_")
        if wanted and module not in modules:
            continue
        for name, function in vars(import_module(f"benchmarks.{path.stem}")).items():
            if hasattr(function, "timed") and (not wanted or {module, f"{module}.{name}"} & wanted):
                yield f"{module}.{name}", function


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 3}f}"
    return str(value)


def markdown(name, function):
    title, _, method = inspect.getdoc(function).partition("\n")
    rows = list(function())
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, ["---"] * len(headings)]
    lines += [[cell(row.get(heading, "")) for heading in headings] for row in rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    command = f"(`python -m benchmarks {name}`)"
    return f"### {title.rstrip('.')}\n\n{method.strip()} {command}\n\n{body}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--save", action="store_true", help="update the tables in the docs")
    parser.add_argument(
        "--timed", action="store_true", help="only tables that need a quiet machine"
    )
    options = parser.parse_args()
    for name, function in tables(set(options.names)):
        if function.timed or not options.timed:
            text = markdown(name, function)
            print(text, flush=True)
            if options.save:
                (FIGURES / f"{name}.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except NoData as error:
        sys.exit(f"This benchmark {error}.")
