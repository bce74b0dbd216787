"""The service's own refusals. Any other `Error` is a 422."""

import json
from typing import Any

from poisson_fem.errors import Error, LimitError, Wording


class MalformedError(Error):
    """The body is not strict JSON."""


class TokenError(Error):
    """The token is missing or wrong."""


class ForeignError(Error):
    """The request was addressed to another host, or sent by another site."""


class NotFoundError(Error):
    """There is no such job or upload."""


class StateError(Error):
    """The job or upload is not in a state that allows this."""


class SizeError(LimitError):
    """The body is too large."""


class MediaError(Error):
    """The body is of the wrong type."""


class BusyError(LimitError):
    """Too much work is waiting."""


class StorageError(Error):
    """The store cannot be written."""


class CrashError(Error):
    """A worker died, or met a fault in this program."""


STATUSES = {
    MalformedError: 400,
    TokenError: 401,
    ForeignError: 403,
    NotFoundError: 404,
    StateError: 409,
    SizeError: 413,
    MediaError: 415,
    BusyError: 429,
    StorageError: 507,
}


WORDING = Wording(json.dumps, lambda name, value: json.dumps({name: value})[1:-1], 'the task "{}"'.format)


def refusal_document(error: Error) -> dict[str, Any]:
    return {
        "error": WORDING.message(error),
        "field": error.field,
        "kind": type(error).__name__,
        "cause": error.cause,
        "remedies": [
            {"text": WORDING.clause(each), "options": dict(each.options), "task": each.task}
            for each in error.remedies
        ],
    }
