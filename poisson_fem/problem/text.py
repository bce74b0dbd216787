"""Text as people save and paste it: its encoding, and the characters that pass for others or for nothing."""

import re
import unicodedata

# Unicode, and what Excel writes on Windows. Each reads digits, signs and separators as ASCII does, so a wrong
# guess garbles names and no number. With cp1250 among them, a Spanish header of a few letters passes for it.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949", "big5hkscs"),
)
_NO_WIDTH = "\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_SPACES = "\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_CURLY = {"‘": "'", "’": "'", "‚": "'", "“": '"', "”": '"', "„": '"'}
_INVISIBLE = re.compile(f"[{_NO_WIDTH}{_SPACES}]")
DECEPTIVE = re.compile(f"[{_NO_WIDTH}{_SPACES}{''.join(_CURLY)}]")


def encoding_of(sample: bytes) -> str | None:
    """None if the bytes are no text."""
    import chardet

    found = chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=2**20, compat_names=False)
    return found["encoding"]


def visible(text: str) -> str:
    """The text as it shows: without what has no width, and with ordinary spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub(lambda found: _typed(found[0]), text))
    return text.strip()


def plain(text: str) -> str:
    """The text as one would type it from the screen."""
    return text if text.isascii() else visible(text).translate(str.maketrans(_CURLY))


def _typed(character: str) -> str:
    return _CURLY.get(character, " " if character.isspace() else "")


def named(character: str) -> str:
    kind = "a curly quote" if character in _CURLY else "an invisible character"
    return f"{kind}, U+{ord(character):04X} {unicodedata.name(character)}"


def retype(character: str) -> str:
    """The remedy for a deceptive character."""
    typed = _typed(character)
    return f"Replace it with {'an ordinary space' if typed == ' ' else typed}" if typed else "Delete it"


def garbles(name: str, other: str) -> bool:
    """Whether `other` may be the name, read in the wrong encoding."""
    outlines = {re.sub(r"[^\0-\x7f]+", "\x80", each) for each in (name, other)}
    return len(outlines) == 1 and min(len(name), len(other)) > 1 and plain(name) != plain(other)
