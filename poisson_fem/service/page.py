"""The web page: one document for every address, its modules and styles, and the example problems."""

import tomllib
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter()

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# A request picks from this table, so its text never becomes a path.
_FILES = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.suffix in _TYPES}


@router.get("/")
@router.get("/jobs/{id}")
def page() -> FileResponse:
    """It holds nothing of a job. Its script reads the address and asks the API, with the token."""
    return FileResponse(_STATIC / "index.html")


@router.get("/static/{name:path}")
def static_file(name: str) -> FileResponse:
    if (path := _FILES.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=_TYPES[path.suffix])


@router.get("/examples")
def examples() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("examples.toml").read_text(encoding="utf-8"))
