"""The names of things in the store. No path is ever made from a client's text but through these."""

import re
import secrets
from pathlib import Path

ID = re.compile(r"[0-9a-f]{32}")
_NAME_BYTES = 200
JOBS, UPLOADS = Path("jobs"), Path("uploads")
RESULT, SOLUTION, REPORT, CHECKPOINT = "result.json", "solution.pfem", "report.html", "checkpoint"
VIEW, PICTURES = "view.json", "pictures.json"


def new_id() -> str:
    return secrets.token_hex(16)


def file_name(given: str) -> str:
    """The last part of a client's name for a file, as it was written but for what cannot be printed."""
    last = "".join(each if each.isprintable() else "_" for each in re.split(r"[/\\]", given)[-1])
    return last.encode()[-_NAME_BYTES:].decode(errors="ignore").lstrip(".") or "upload"
