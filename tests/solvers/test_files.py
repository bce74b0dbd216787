"""A file is replaced whole or not at all."""

import errno
import os

import pytest

from poisson_fem.errors import InputError
from poisson_fem.solvers.files.writing import replacing


def write(path, text="new"):
    with replacing(path) as draft:
        draft.write_text(text)


def test_it_keeps_the_name_the_mode_and_a_link(tmp_path):
    target, link = tmp_path / ("n" * 250), tmp_path / "link"
    write(target, "old")
    target.chmod(0o600)
    link.symlink_to(target)
    write(link)
    assert (target.read_text(), target.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)
    assert set(tmp_path.iterdir()) == {target, link}


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, fault, raised):
    target = tmp_path / "result"
    target.write_text("old")
    with pytest.raises(raised), replacing(target) as draft:
        draft.write_text("half")
        raise fault
    assert (target.read_text(), list(tmp_path.iterdir())) == ("old", [target])


def test_what_is_not_a_file_is_left_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path / "missing" / "file", tmp_path, None, 3, "", "a\0b"):
        with pytest.raises(InputError) as refusal:
            write(path)
        assert refusal.value.field == "path"
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]
