"""One loss of each family, dimension and batching, and those on which a bar once came closest to failing."""

from tests.gallery.cases import BLOCK
from tests.gallery.trial import bars, median_slack


def test_no_true_error_exceeds_its_bar_and_the_bars_are_tight():
    found = [bars(index) for index in (*range(BLOCK), 31, 47, 207)]
    for kind in zip(*found, strict=True):
        every = [bar for case in kind for bar in case]
        assert [bar for bar in every if not bar.holds] == []
        assert median_slack(every) < 100
