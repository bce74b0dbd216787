"""The web page: its one document, its modules and styles, and the example problems."""

import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, RedirectResponse

router = APIRouter()

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# A request picks from this table, so its text never becomes a path.
_FILES = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.suffix in _TYPES}


@router.get("/")
def page() -> FileResponse:
    """It holds nothing of a job. Its script reads the address and asks the API, with the token."""
    return FileResponse(_STATIC / "index.html")


@router.get("/jobs/{id}")
def job_page(id: str, request: Request) -> RedirectResponse:
    """The page's own addresses are relative, so that it works under any path. So it has just one place."""
    return RedirectResponse(f"../?{urlencode({**request.query_params, 'job': id})}")


@router.get("/static/{name:path}")
def static_file(name: str) -> FileResponse:
    if (path := _FILES.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=_TYPES[path.suffix])


@router.get("/examples")
def examples() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("examples.toml").read_text(encoding="utf-8"))
