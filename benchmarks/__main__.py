"""Print the benchmark tables: python -m benchmarks [--save] [--timed] [MODULE[.TABLE] ...]."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import figures
from support.datasets import NoData


def tables(wanted):
    modules = {name.partition(".")[0] for name in wanted}
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        module = path.stem.removeprefix("bench_")
        if wanted and module not in modules:
            continue
        for name, function in vars(import_module(f"benchmarks.{path.stem}")).items():
            if hasattr(function, "timed") and (not wanted or {module, f"{module}.{name}"} & wanted):
                yield f"{module}.{name}", function


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--save", action="store_true", help="update the tables in docs/figures")
    parser.add_argument(
        "--timed", action="store_true", help="only tables that need a quiet machine"
    )
    options = parser.parse_args()
    for name, function in tables(set(options.names)):
        if options.timed and not function.timed:
            continue
        # The page is looked up first, so that a long run is not wasted for lack of one.
        page = figures.page_of(name) if options.save else None
        text = figures.section(name, function)
        print(text, end="\n\n", flush=True)
        if page:
            figures.save(page, name, text)


if __name__ == "__main__":
    try:
        main()
    except NoData as error:
        sys.exit(f"This benchmark {error}.")
    except figures.NoPage as error:
        sys.exit(str(error))
