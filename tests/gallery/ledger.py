"""What one loss's trial found: its bars, the calls that gave no answer, and where the time went."""

import re
import signal
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import poisson_fem as pf

# Of the natural size of a quantity. Sums of a million terms are seldom better.
ROUNDING = 1e-13
PATIENCE = 90  # CPU seconds for one call
REFUSED, RIGHTLY_REFUSED, CRASHED = "refused", "rightly refused", "crashed"


class Bar(NamedTuple):
    kind: str
    what: str
    value: float
    bar: float
    truth: float
    doubt: float  # the truth's own accuracy
    size: float

    @property
    def error(self):
        return np.inf if np.isinf(self.truth) else abs(self.value - self.truth)

    @property
    def holds(self):
        return self.bar == np.inf or self.error <= self.bar + self.doubt

    @property
    def is_needlessly_infinite(self):
        return self.bar == np.inf and np.isfinite(self.truth)

    @property
    def is_blind(self):
        """Whether the truth is too rough to test the bar."""
        return self.doubt > max(self.bar, self.error)

    @property
    def slack(self):
        """Bar over error, or NaN where the error is not measured."""
        error = max(self.error, ROUNDING * self.size)
        return (
            self.bar / error
            if self.doubt <= error and error > 0 and np.isfinite(self.bar + error)
            else np.nan
        )

    def __str__(self):
        return (
            f"{self.kind}, {self.what}: {self.value:.12g} ± {self.bar:.3g}, "
            f"but the truth is {self.truth:.12g} ± {self.doubt:.2g}"
        )


class Miss(NamedTuple):
    kind: str
    what: str
    verdict: str
    message: str

    @property
    def cause(self):
        """The message's first words, without the names and numbers that differ from loss to loss."""
        words = [each for each in self.message.split()[1:] if re.fullmatch(r"[A-Za-z'-]{2,}[.,:]?|a", each)]
        return " ".join(words[:12])

    def __str__(self):
        return f"{self.kind}, {self.what}: {self.message}"


class _OutOfTime(BaseException):
    """No `except Exception` on the way up may swallow it."""


def _give_up(*_):
    raise _OutOfTime(f"no answer after {PATIENCE} CPU seconds")


@dataclass
class Ledger:
    index: int
    name: str = ""
    bars: list = field(default_factory=list)
    misses: list = field(default_factory=list)
    unsettled: list = field(default_factory=list)  # bars that a first answer, since refuted, had failed
    seconds: Counter = field(default_factory=Counter)

    def ask(self, kind, what, call, may_refuse=lambda refusal: False):
        """The result of a call on the product, or None once its refusal or crash is noted."""
        try:
            with self._timed(kind):
                return call()
        except pf.Error as refusal:
            verdict = RIGHTLY_REFUSED if may_refuse(refusal) else REFUSED
            self.misses.append(Miss(kind, what, verdict, f"{type(refusal).__name__}: {refusal}"))
        except (Exception, _OutOfTime) as error:
            self.crashed(kind, what, error)
        return None

    def crashed(self, kind, what, error):
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.misses.append(Miss(kind, what, CRASHED, f"{error!r} at {place.filename}:{place.lineno}"))

    def judge(self, kind, what, value, bar, truth, size=0.0):
        """Note a number with its bar, unless the truth is not known."""
        if not np.isnan(truth.value + truth.doubt):
            self.bars.append(Bar(kind, what, *map(float, (value, bar, *truth, size))))

    def sharpen(self, bars):
        """Take finer lattices' truths where they have less doubt, or show that the first had not settled."""
        others = {bar[:3]: bar for bar in bars}
        for place, bar in enumerate(self.bars):
            other = others.get(bar[:3], bar)
            if other.doubt < bar.doubt:
                self.bars[place] = other
            elif not bar.holds and abs(other.truth - bar.truth) > bar.doubt:
                self.bars[place] = other
                self.unsettled.append(bar)

    @property
    def faults(self):
        """A line for each exceeded bar, wrong refusal and crash."""
        exceeded = [f"exceeded: {bar}" for bar in self.bars if not bar.holds]
        return exceeded + [
            f"{miss.verdict}: {miss}" for miss in self.misses if miss.verdict != RIGHTLY_REFUSED
        ]

    @contextmanager
    def _timed(self, kind):
        began, previous = time.process_time(), signal.signal(signal.SIGPROF, _give_up)
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
            self.seconds[kind] += time.process_time() - began
