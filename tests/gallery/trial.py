"""The product against the gallery: `python -m tests.gallery.trial --seed S`."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: the workers fill the cores

import argparse
import signal
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count, islice
from multiprocessing import active_children, get_context

import numpy as np

from tests.gallery import draws
from tests.gallery.judges import CALLS, trial
from tests.gallery.ledger import CRASHED, REFUSED, RIGHTLY_REFUSED

MOST_REFUSED = 0.01
_REPORT_EVERY = 50  # losses


def main(arguments=None):
    options = _parser().parse_args(arguments)
    indices = (index for index in count() if draws.family_of(index) in options.family)
    indices = list(islice(indices, options.size)) if options.only is None else [options.only]
    if options.only is not None:
        print(reproducer(draws.case(options.seed, options.only)))
    command = f"python -m tests.gallery.trial --seed {options.seed}"
    command += f" --calls {' '.join(options.calls)}" if options.calls else ""
    ledgers, began = [], time.monotonic()
    run = _run(partial(trial, options.seed, calls=options.calls), indices, options.workers)
    try:
        with suppress(KeyboardInterrupt), closing(run):
            for ledger in run:
                ledgers.append(ledger)
                if ledger.faults:
                    heading = f"{command} --only {ledger.index}  # {ledger.name}"
                    print(heading, *ledger.faults, sep="\n    ", flush=True)
                if len(ledgers) % _REPORT_EVERY == 0:
                    print(f"After {time.monotonic() - began:.0f} s: {totals(ledgers)}", flush=True)
    finally:
        print(summary(ledgers), flush=True)  # what has run so far is a fair sample
    return int(fails(ledgers) or len(ledgers) < len(indices))


def fails(ledgers):
    is_exceeded = not all(bar.holds for ledger in ledgers for bar in ledger.bars)
    return (
        is_exceeded
        or bool(_having(ledgers, CRASHED))
        or len(_having(ledgers, REFUSED)) > MOST_REFUSED * len(ledgers)
    )


def median_slack(bars):
    slacks = [bar.slack for bar in bars if not np.isnan(bar.slack)]
    return np.median(slacks) if slacks else np.nan


def totals(ledgers):
    bars, refused = [bar for ledger in ledgers for bar in ledger.bars], _having(ledgers, REFUSED)
    unsolved = sum(
        (miss.kind, miss.verdict) == ("solve", REFUSED) for ledger in refused for miss in ledger.misses
    )
    return (
        f"{len(ledgers)} losses, {len(bars)} bars, {sum(not bar.holds for bar in bars)} exceeded. "
        f"Crashed: {len(_having(ledgers, CRASHED))}. "
        f"Refused in some call: {len(refused)} ({len(refused) / max(len(ledgers), 1):.2%}), "
        f"by solve: {unsolved}."
    )


def summary(ledgers):
    bars = [bar for ledger in ledgers for bar in ledger.bars]
    misses = Counter((miss.kind, miss.verdict) for ledger in ledgers for miss in ledger.misses)
    verdicts = REFUSED, RIGHTLY_REFUSED, CRASHED
    heads = ["bars", "exceeded", "infinite", "untested", *verdicts, "median bar/error"]
    lines = ["", f"{'':20}" + "  ".join(f"{head:>7}" for head in heads)]
    for kind in sorted({bar.kind for bar in bars} | {kind for kind, _ in misses}):
        own = [bar for bar in bars if bar.kind == kind]
        cells = [
            len(own),
            sum(not bar.holds for bar in own),
            sum(bar.is_needlessly_infinite for bar in own),
            sum(bar.is_blind for bar in own),
            *(misses[kind, verdict] for verdict in verdicts),
            f"{median_slack(own):.3g}",
        ]
        lines.append(
            f"{kind:20}"
            + "  ".join(f"{cell:>{max(len(head), 7)}}" for cell, head in zip(cells, heads, strict=True))
        )
    unsettled = [f"Unsettled, on loss {each.index}: {bar}" for each in ledgers for bar in each.unsettled]
    lines += ["", totals(ledgers), *_causes(ledgers), *unsettled, ""]
    by_call, by_family = Counter(), Counter()
    for ledger in ledgers:
        by_call += ledger.seconds
        by_family[draws.family_of(ledger.index)] += ledger.seconds.total()
    for title, seconds in (("call", by_call), ("family", by_family)):
        parts = ", ".join(f"{name} {value:.1f}" for name, value in seconds.most_common())
        lines.append(f"{seconds.total():.0f} CPU seconds by {title}: {parts}")
    return "\n".join(lines)


def reproducer(case):
    """The case as a program that needs only the product."""
    arguments = case.arguments
    counts = case.counts.tolist()
    data = ", ".join(
        f"{name!r}: np.repeat({column.tolist()}, {counts})" for name, column in case.columns.items()
    )
    keywords = ", ".join(f"{key}={value!r}" for key, value in arguments.items() if key != "data")
    formulas = {each.name: formula for each, formula in zip(case.observables, case.formulas, strict=True)}
    return f"# {case.name}\nproblem = pf.Problem({keywords}, data={{{data}}})\nobservables = {formulas}\n"


def _causes(ledgers):
    """A line for each call and cause of refusal, with the losses that it met. The commonest is first."""
    families = defaultdict(dict)
    for ledger in ledgers:
        for miss in (each for each in ledger.misses if each.verdict == REFUSED):
            families[miss.kind, miss.cause][ledger.index] = draws.family_of(ledger.index)
    return [
        f"{len(met):5}  {kind}: {cause} {dict(Counter(met.values()))}"
        for (kind, cause), met in sorted(families.items(), key=lambda item: -len(item[1]))
    ]


def _having(ledgers, verdict):
    return [ledger for ledger in ledgers if any(miss.verdict == verdict for miss in ledger.misses)]


def _run(function, indices, workers):
    if workers == 1:
        yield from map(function, indices)
        return
    os.environ.setdefault("NUMBA_NUM_THREADS", "1")
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        try:
            yield from pool.map(function, indices)
        except BaseException:
            for worker in active_children():  # or else the pool would wait for their losses
                worker.kill()
            raise


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.gallery.trial", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="each seed has losses of its own")
    parser.add_argument("--size", type=int, default=draws.SIZE, help="how many losses")
    parser.add_argument("--family", nargs="+", choices=draws.SHARES, default=draws.SHARES, help="only these")
    parser.add_argument("--only", type=int, metavar="INDEX", help="one loss, which is printed as a program")
    parser.add_argument(
        "--calls", nargs="+", choices=list(CALLS), help="these calls on every loss, and no others"
    )
    parser.add_argument("--workers", type=int, default=1, help="processes")
    return parser


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
