"""Request bodies as strict JSON: UTF-8, shallow, finite, and with no half of a surrogate pair."""

import json
import re
from typing import Any

import numpy as np

from poisson_fem.service.http.refusals import MalformedError
from poisson_fem.service.settings import NESTING

_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Constant(str):
    """NaN or an infinity, as it was written."""


def depth(body: bytes) -> int:
    """How deep the brackets outside strings go. It takes linear time, whatever the body."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(plain.translate(None, _OTHER_BYTES), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.cumsum(2 * opens.view(np.int8) - 1, dtype=np.int32).max(initial=0))


def parsed(body: bytes) -> dict[str, Any]:
    if depth(body) > NESTING:
        raise MalformedError(f"The body's nesting is past the limit of {NESTING} levels. Flatten it.", "body")
    try:
        value = json.loads(body.decode(), parse_constant=_Constant)
    except ValueError as error:
        raise MalformedError(f"The body is not JSON in UTF-8: {error}. Correct it.", "body") from None
    if not isinstance(value, dict):
        raise MalformedError("The body must be a JSON object. Put it in braces.", "body")
    if b"NaN" in body or b"Infinity" in body or _ESCAPED_SURROGATE.search(body):
        _refuse_strays(value, "body")
    return value


def _refuse_strays(value: Any, field: str) -> None:
    if isinstance(value, _Constant):
        raise MalformedError(f"{field} holds {value}, which JSON does not have. Give a finite number.", field)
    if isinstance(value, str) and _SURROGATE.search(value):
        raise MalformedError(f"{field} holds half of a surrogate pair. Give valid Unicode text.", field)
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_strays(key, field)
            _refuse_strays(item, key[:100] if field in ("body", "problem", "options") else field)
    elif isinstance(value, list):
        for item in value:
            _refuse_strays(item, field)


def encoded(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()
