"""Exponential means at twenty times the advised step, where noise drowns both tails of the exact law."""

import pytest

from tests.gallery.judges import trial


@pytest.mark.parametrize("index", [238, 305])
def test_the_bars_hold_against_nystroms_method(index):
    ledger = trial(71, index)
    assert ledger.bars and not ledger.faults
