"""`python -m benchmarks [NAME ...]`: run the benchmarks, and print their figures as Markdown.

Each module has `run()`, which checks its answers and returns rows. It gets a fresh process, so that one
benchmark's thread pools and memory do not weigh on the next.
"""

import argparse
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.markdown import machine, section

NAMES = (
    "chains",
    "samplers",
    "growth",
    "solves",
    "bias",
    "advice",
    "refusals",
    "startup",
    "scaling",
    "features",
    "service",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; by default all")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}. Choose from {', '.join(NAMES)}.")
    print(machine(), flush=True)
    status = 0
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            try:
                print(f"\n{pool.submit(section, name).result()}", flush=True)
            except Exception:
                traceback.print_exc()
                print(f"\n## {name.capitalize()}\n\nFailed.", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
