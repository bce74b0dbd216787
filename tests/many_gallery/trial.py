"""The product against models with 4 to 50 parameters: `python -m tests.many_gallery.trial --seed S`."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: the workers fill the cores

import argparse
import re
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from tests.gallery.ledger import CRASHED, REFUSED
from tests.many_gallery import draws
from tests.many_gallery.judge import Verdict, judge

MOST_REFUSED = 0.03
SHOWN_FAULTS = 5  # of one case


def main(arguments=None):
    options = _parser().parse_args(arguments)
    indices = (index for index in count() if draws.family_of(index).startswith(tuple(options.family)))
    indices = options.only or list(islice(indices, options.size))
    verdicts = []
    with suppress(KeyboardInterrupt):
        for verdict in _run(partial(trial, options), indices, options.workers):
            verdicts.append(verdict)
            print(line(verdict), flush=True)
    print(summary(verdicts))
    return int(fails(verdicts) or len(verdicts) < len(indices))


def trial(options, index):
    verdict, began = Verdict(index, draws.family_of(index)), time.process_time()
    try:
        case = draws.case(options.seed, index)
        d = len(case.arguments["parameters"])
        sampler = case.arguments.get("batch_size") or case.arguments.get("scheme", "euler")
        verdict.name = f"{verdict.name:17} d={d:<2} rows={case.rows:<4} batch={sampler!s:5.5}"
        verdict.name += f" cond={case.condition:.0e}"
        truths = draws.stored_truths(case, draws.calls_of(index), options.truths, f"{options.seed}-{index}")
        sds = [pair for label, pair in truths["step_bias"].items() if label.startswith("sd")]
        verdict.name += f" bias={max((bias[0] / sd[0] for sd, bias in sds), key=abs):<+6.1%}"
        if options.truths_only:
            doubt = max(bias[1] / sd[0] for sd, bias in sds)
            verdict.name += f" doubt={doubt:.1e} found in {time.process_time() - began:.1f} s"
        else:
            judge(case, truths, verdict)
    except Exception as error:
        verdict.crashed("the gallery", "its own work", error)
    return verdict


def line(verdict):
    """`error/bar` is the worst error over the bar and the truth's doubt together: past 1 is exceeded."""
    text = f"{verdict.index:3} {verdict.name}"
    if verdict.seconds:
        text += f" {verdict.seconds.total():5.1f} s"
    if verdict.bars:
        text += f" error/bar={max(bar.error / (bar.bar + bar.doubt or 1e-300) for bar in verdict.bars):.2f}"
    if widths := _widths(verdict.bars, "sd bias"):
        text += f" sd bar={max(widths):.1e} [{', '.join(sorted(verdict.sources))}]"
    faults = [f"{miss.verdict}: {miss}" for miss in verdict.misses]
    faults += [f"exceeded: {bar}" for bar in verdict.bars if not bar.holds]
    more = [f"and {len(faults) - SHOWN_FAULTS} more"] * (len(faults) > SHOWN_FAULTS)
    return "\n      ".join([text, *faults[:SHOWN_FAULTS], *more])


def fails(verdicts):
    return bool(_exceeded(verdicts) or _having(verdicts, CRASHED)) or (
        len(_having(verdicts, REFUSED)) > MOST_REFUSED * len(verdicts)
    )


def summary(verdicts):
    bars = [bar for verdict in verdicts for bar in verdict.bars]
    heads = "bars", "exceeded", "infinite", "untested", "median bar", "90% bar"
    lines = ["", f"{'':16}" + "".join(f"{head:>12}" for head in heads)]
    for kind in sorted({bar.kind for bar in bars}):
        own = [bar for bar in bars if bar.kind == kind]
        counts = np.sum([[1, not bar.holds, bar.is_needlessly_infinite, bar.is_blind] for bar in own], axis=0)
        widths = np.quantile(_widths(own, kind) or [np.nan], [0.5, 0.9], method="higher")
        lines.append(f"{kind:16}" + "".join([*map("{:12}".format, counts), *map("{:12.1e}".format, widths)]))
    total, refused = max(len(verdicts), 1), _having(verdicts, REFUSED)
    lines += [
        "Bars are in sds of the parameter, or else relative. One is untested if its truth is rougher.",
        "",
        f"{len(verdicts)} cases. Exceeded: {_exceeded(verdicts)}. Crashed: {_having(verdicts, CRASHED)}. "
        f"Refused: {len(refused)} ({len(refused) / total:.1%}).",
    ]
    causes = Counter(
        cause
        for verdict in verdicts
        for cause in {_cause(miss) for miss in verdict.misses if miss.verdict == REFUSED}
    )
    lines += [f"{number / total:7.1%} {cause}" for cause, number in causes.most_common()]
    for call in sorted({call for verdict in verdicts for call in verdict.seconds}):
        seconds = {each.index: each.seconds[call] for each in verdicts if call in each.seconds}
        worst = max(seconds, key=seconds.get)
        median = np.median(list(seconds.values()))
        lines.append(f"CPU seconds of {call}: median {median:.1f}, worst {seconds[worst]:.1f} (case {worst})")
    return "\n".join(lines)


def _widths(bars, kind):
    return [bar.bar / bar.size for bar in bars if bar.kind == kind and bar.size]


def _cause(miss):
    """The call and the message's first words, without the numbers that differ from case to case."""
    return f"{miss.kind}: " + " ".join(re.sub(r"\S*\d\S*", "#", miss.message).split()[:14])


def _exceeded(verdicts):
    return sorted(each.index for each in verdicts if not all(bar.holds for bar in each.bars))


def _having(verdicts, outcome):
    return sorted(each.index for each in verdicts if any(miss.verdict == outcome for miss in each.misses))


def _run(function, indices, workers):
    if workers == 1:
        yield from map(function, indices)
        return
    os.environ.setdefault("NUMBA_NUM_THREADS", "1")
    # Only this process hears an interrupt, and leaving the pool ends the workers.
    with get_context("spawn").Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        yield from pool.imap_unordered(function, indices)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.many_gallery.trial", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="each seed has cases of its own")
    parser.add_argument("--size", type=int, default=draws.SIZE, help="how many cases")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="only these cases")
    choices = [*"ABC", *draws.FAMILIES]
    parser.add_argument("--family", nargs="+", choices=choices, default=choices, help="only these families")
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--truths", type=Path, default=Path("out/truths"), help="the folder that keeps them")
    parser.add_argument("--truths-only", action="store_true", help="find the truths, and judge nothing")
    return parser


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `timeout` gets the summary too
    sys.exit(main())
