"""Closing in on the step whose excess is just under 1, by the secant rule on logarithms."""

import math
from collections.abc import Iterator

import numpy as np

LEAP = 4.0  # the most by which one trial's step exceeds the last
_MOST_TRIALS = 25


class Bracket:
    """Iterating gives the steps to try, and each one's excess must be told to `add` before the next.

    It ends once an excess is within `window` below 1, or is below 1 at the `top`. `slope` is
    d log(excess)/d log(η), which is taken to be at least the `flattest`. `low` is the best step so far.
    """

    def __init__(self, eta: float, slope: float, top: float, window: float, flattest: float) -> None:
        self.slope, self.low = slope, 0.0
        self._eta, self._top, self._window, self._flattest = eta, top, window, flattest
        self._high, self._excess = math.inf, math.inf
        self._last: tuple[float, float] | None = None

    def add(self, excess: float) -> None:
        eta, self._excess = self._eta, max(excess, 1e-12)
        if math.isfinite(excess):
            if self._last and abs(stride := math.log(eta / self._last[0])) > 1e-3:
                rise = math.log(self._excess / self._last[1])
                self.slope = float(np.clip(rise / stride, self._flattest, 10))
            self._last = eta, self._excess
        if excess < 1:
            self.low = eta
        else:
            self._high = eta

    def __iter__(self) -> Iterator[float]:
        for _ in range(_MOST_TRIALS):
            yield self._eta
            low, high, window = self.low, self._high, self._window
            if 1 - window < self._excess < 1 or low == self._top or high < (1 + 2 * window / 3) * low:
                return
            factor = np.nan_to_num(((1 - window / 3) / self._excess) ** (1 / self.slope))
            eta = min(self._eta * float(np.clip(factor, 0.2, LEAP)), self._top)
            self._eta = eta if low < eta < high else math.sqrt(low * high)
