"""Reading a request's body, up to a limit. It is parsed by a worker, never here."""

import shutil
from typing import IO

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.types import Message

from poisson_fem.errors import InputError
from poisson_fem.service.http.refusals import MalformedError, MediaError, SizeError


def _bounded(request: Request, most: int, remedy: str) -> Request:
    """The same request, refused as soon as its body is declared or found to be longer than `most` bytes."""
    received = 0

    def require(size: int) -> None:
        if size > most:
            raise SizeError(f"The body is past the limit of {most / 1e6:g} MB. {remedy}", "body")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        require(received)
        return message

    require(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def json_body(request: Request, most: int) -> bytes:
    bounded = _bounded(request, most, "Send large data to /v1/uploads.")
    if _media_type(request) not in ("application/json", ""):
        raise MediaError("The body must be JSON. Send it with `Content-Type: application/json`.", "body")
    return await bounded.body()


async def receive_file(request: Request, most: int, draft: IO[bytes]) -> str | None:
    """Write the body, or the `file` of a form, to `draft`. A form also gives the file's name."""
    bounded = _bounded(
        request, most, "Send a smaller file, or start the server with a larger --upload-limit."
    )
    if _media_type(request) != "multipart/form-data":
        async for piece in bounded.stream():
            await run_in_threadpool(draft.write, piece)
        return None
    try:
        async with bounded.form(max_files=1, max_fields=8) as form:
            if not isinstance(file := form.get("file"), UploadFile):
                raise InputError("The form has no file in a field named `file`. Put it there.", "file")
            await run_in_threadpool(shutil.copyfileobj, file.file, draft)
            return file.filename
    except ValueError:
        raise MalformedError("The form is damaged. Send the file as the body itself.", "body") from None
