import pytest

from poisson_fem.cli.wording import reworded
from tests.cli.running import EXAMPLES, run


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use burn_in=500 or more, or pf.sample.", "Use --burn-in 500 or more, or poisson-fem sample."),
        ("Raise tol or memory_limit.", "Raise tol or --memory-limit."),
        ("Solve with adapt=True.", "Solve without --no-adapt."),
        ("No column 'burn_in' in a/burn_in, nor log_prior.\n    x*burn_in", None),
    ],
)
def test_remedies_become_flags_and_the_users_text_stays(message, expected):
    assert reworded(message, ["burn_in", "memory_limit", "tol", "adapt"]) == (expected or message)


def test_a_refusal_names_the_command(tmp_path):
    (path := tmp_path / "four.toml").write_text(
        'parameters = ["a","b","c","d"]\nloss = "a^2+b^2+c^2+d^2"\nbeta = 1'
    )
    ran = run("solve", path)
    assert ran.code == 2
    assert "poisson-fem sample" in ran.err


def test_a_note_names_the_flag():
    ran = run("sample", EXAMPLES / "double_well.toml", "--eta", 0.01, "--chains", 2, "--steps", 100)
    assert "--steps" in ran.out
    assert "steps=" not in ran.out


def test_a_step_may_be_given_as_eta():
    documents = [
        run("advise", EXAMPLES / "double_well.toml", flag, 0.02, "--json").document
        for flag in ("--eta", "--step")
    ]
    assert documents[0] == documents[1]
