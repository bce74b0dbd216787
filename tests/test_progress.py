"""The time that is left, and the line that a library call draws."""

import io
import sys

import pytest

import poisson_fem as pf
from poisson_fem import progress
from poisson_fem.cli.progress import shown_progress
from poisson_fem.service.jobs.queue import _Running


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


def stderr(monkeypatch, is_terminal=False, module=__name__):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal, "__module__": module})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    return stream


def test_the_time_left_follows_the_pace_of_its_stage(clock):
    time_left = progress.TimeLeft()
    for now, stage, fraction, expected in [
        (0, "a", 0.5, None),  # resumed half way
        (0.5, "a", 0.51, None),
        (10, "a", 0.6, 40),
        (11, "b", None, None),
        (15, "a", 0.6, 35),
        (60, "a", 0.6, None),  # overdue
        (70, "a", 0.0, None),  # begun again
        (72, "a", 0.25, 6),
    ]:
        clock[0] = now
        assert time_left(stage, fraction) == pytest.approx(expected)


@pytest.mark.parametrize(("seconds", "words"), [(0.2, "1 s"), (200, "3 min"), (9000.1, "3 h")])
def test_long_times_take_larger_units(seconds, words):
    assert progress.line("sampling", 0.4, seconds) == f"Sampling: 40%, about {words} left"


def a_quarter_in_ten_seconds(clock, report=progress.report):
    report("sampling", 0.0)
    clock[0] += 10
    report("sampling", 0.25)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_command_shows_it(clock, monkeypatch, is_terminal):
    monkeypatch.setattr("poisson_fem.cli.progress._SECONDS_BETWEEN_LINES", 0)
    stream = stderr(monkeypatch, is_terminal)
    with shown_progress():
        a_quarter_in_ten_seconds(clock)
    assert "about 30 s left" in stream.getvalue()


def test_a_job_shows_it(clock):
    job = _Running()
    a_quarter_in_ten_seconds(clock, job.report)
    assert job.progress.model_dump() == {"stage": "sampling", "fraction": 0.25, "seconds_left": 30}


@pytest.mark.parametrize("where", [{"is_terminal": True}, {"module": "ipykernel.iostream"}])
def test_a_library_call_draws_one_line_and_wipes_it(clock, monkeypatch, where):
    stream, text = stderr(monkeypatch, **where), "Sampling: 25%, about 30 s left"
    with progress.progress_shown():
        a_quarter_in_ten_seconds(clock)
    assert stream.getvalue() == f"\r{text}\r{' ' * len(text)}\r"


def test_a_public_call_is_silent_in_a_log_or_on_request(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_UNSEEN", 0)

    def written(is_terminal):
        stream = stderr(monkeypatch, is_terminal)
        pf.check(pf.Problem("a b c d", "a**2 + b**2 + c**2 + d**2", beta=1))
        return stream.getvalue()

    assert "Searching for modes..." in written(True)
    assert not written(False)
    with progress.listening(None):
        assert not written(True)
