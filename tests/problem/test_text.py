"""The shortcut for plain UTF-8 is held to chardet, which judges every other file."""

import chardet
import pytest

from poisson_fem.problem.text import ENCODINGS, encoding_of

TEXTS = [
    "",
    "x,y\r\n1,2\r\n",
    "größe\ty\n1\t2\n",
    "# coding: cp1252\nx = 1\n",
    "%PDF-1.4\n",
    "\x01\x02\x03 1\n",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_encoding_is_what_chardet_finds(encoding):
    for sample in (text.encode(encoding) for text in TEXTS):
        found = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)
        assert encoding_of(sample) == found["encoding"], sample
