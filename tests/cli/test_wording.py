import re

from tests.cli.running import EXAMPLES, run


def test_a_refusal_names_the_command(tmp_path):
    (path := tmp_path / "four.toml").write_text(
        'parameters = ["a","b","c","d"]\nloss = "a^2+b^2+c^2+d^2"\nbeta = 1'
    )
    ran = run("mesh-study", path)
    assert ran.code == 2
    assert "poisson-fem solve" in ran.err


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


def test_the_flags_that_refusals_name_work(tmp_path):
    (path := tmp_path / "rows.toml").write_text(
        'parameters = ["x"]\nloss = "(x - z)^2/2"\nbeta = 1\nbatch_size = 1\ndata = {z = [-1, 1]}'
    )
    for flags, remedy in [
        (["--scheme", "heun"], r"--full-gradient"),
        (["--batch-size", 3, "--no-replace"], r"--replace"),
    ]:
        refused = run("solve", path, *flags)
        assert refused.code == 2
        assert run("solve", path, *flags, *re.search(remedy, refused.err)[0].split()).code == 0


def test_an_option_at_fault_is_spelled_as_its_flag():
    assert "--memory-limit" in run("solve", EXAMPLES / "double_well.toml", "--memory-limit", -1).err
