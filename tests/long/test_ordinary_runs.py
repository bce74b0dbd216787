"""Runs that have mixed are not held back by the few points that stand for ρ on a long table."""

import poisson_fem as pf
from benchmarks.peers.chains import logistic


def test_two_stray_points_are_no_region_behind_a_barrier():
    """The posterior is log-concave, and relaxes in some fifty steps. Two of its first points lie far out."""
    problem = logistic("W4", 20, 10_000, 32, 0.1).problem.changed(reshuffle=True, drop_last=True)
    assert pf.sample(problem, 0.1, chains=512).mixed
